"""The process that is timed: a command or its Python call, which leaves its stage times in a JSON file.

Usage: python -m pipelines.speed.probe RESULT.json command|call ARGUMENT...
"""

import json
import logging
import re
import resource
import sys
from collections import defaultdict
from pathlib import Path


class Stages(logging.Handler):
    """Seconds in each stage, summed over the threads, and the time at which the first began."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)
        self.began = float("inf")

    def emit(self, record: logging.LogRecord) -> None:
        if stage := vars(record).get("stage"):
            self.seconds[stage] += vars(record)["seconds"]
            self.began = min(self.began, record.created - vars(record)["seconds"])


def call(command: str, *words: str) -> None:
    """The Python call that does what the command line does with these arguments."""
    import rvae_mri

    first_option = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
    paths, options = (
        words[:first_option],
        dict(zip(words[first_option::2], words[first_option + 1 :: 2], strict=True)),
    )
    machine = rvae_mri.Machine(options.get("--device", "auto"))
    recipe = rvae_mri.Recipe(
        overrides={"training.steps": int(options["--steps"])} if "--steps" in options else {}
    )
    match command:
        case "run":
            rvae_mri.run(paths[0], paths[1], recipe, machine=machine)
        case "train":
            rvae_mri.train_model(paths[0], paths[1], recipe, machine=machine)
        case "detect":
            rvae_mri.detect_cohort(paths[0], paths[1], options["--model"], machine=machine)
        case "evaluate":
            rvae_mri.evaluate_cohort(*paths)
        case "report":
            rvae_mri.rebuild_report(*paths)
        case "demo":
            from rvae_mri.workflows.demo import demo

            demo(paths[0], recipe, machine=machine)
        case "inspect":
            from rvae_mri.workflows.inspect import inspect

            inspect(*paths)
        case "simulate":
            from rvae_mri.workflows.simulate import simulate

            simulate(paths[0], paths[1])


def main(result: str, entry: str, *words: str) -> None:
    stages = Stages()
    log = logging.getLogger("rvae_mri")
    log.addHandler(stages)
    log.setLevel(logging.DEBUG)
    try:
        if entry == "call":
            call(*words)
        else:
            from rvae_mri import cli

            sys.argv[1:] = words
            cli.main()
    finally:
        child_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        memory = {"peak MB": peak_mb(), "largest child MB": child_mb}
        Path(result).write_text(
            json.dumps({"stages": stages.seconds, "began": stages.began, "memory": memory})
        )


def peak_mb() -> float:
    """From /proc, because getrusage reports the parent's peak too if that was higher."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


if __name__ == "__main__":
    main(*sys.argv[1:])
