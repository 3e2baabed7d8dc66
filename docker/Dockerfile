# One file for both images. PyTorch's wheels carry their own CUDA libraries, so only the wheel differs.
# Build from the repository's root; docs/docker.md has the commands.
ARG BASE=python:3.14-slim-bookworm

# hadolint ignore=DL3006
FROM ${BASE} AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS build
# CUDA 12.6 runs on drivers from 525, and on cards up to the H100. Later cards need cu130.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cu126
# The highest to take. The builds for CUDA 12.6 end with 2.14.
ARG TORCH_VERSION=2.15.0
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --index-url "${TORCH_INDEX}" "torch<=${TORCH_VERSION}"
COPY pyproject.toml README.md /source/
COPY configs /source/configs
COPY rvae_mri /source/rvae_mri
RUN pip install --no-cache-dir "/source[heads,dicom]"

FROM base
LABEL org.opencontainers.image.title="rvae-mri" \
      org.opencontainers.image.description="Find lesions in brain MRI with no labels and no healthy controls"
# `training.compile` needs a compiler at run time.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/venv /opt/venv
COPY docker/entrypoint.sh /usr/local/bin/entrypoint.sh
# Libraries keep caches under HOME, so it is a folder that any uid can write to.
ENV HOME=/tmp \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["/usr/local/bin/entrypoint.sh"]
CMD ["--help"]
