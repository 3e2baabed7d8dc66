# STUDY=/path/to/study OUT=/path/to/out docker compose -f docker/compose.yaml run --rm gpu
x-job: &job
  command: [run, /study, /out]
  init: true
  network_mode: none
  volumes:
    - type: bind
      source: ${STUDY:?set STUDY to the absolute path of the study folder}
      target: /study
      read_only: true
      bind: { create_host_path: false }
    # Docker would create a missing folder as root's.
    - type: bind
      source: ${OUT:?set OUT to the absolute path of an existing folder for the results}
      target: /out
      bind: { create_host_path: false }

services:
  gpu:
    <<: *job
    image: rvae-mri:cuda
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  cpu:
    <<: *job
    image: rvae-mri:cpu
    pull_policy: never
    # Kept out of `docker compose up`, which would start both services on one output folder.
    profiles: [cpu]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
