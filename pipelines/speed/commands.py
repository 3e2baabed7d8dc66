"""Each command and its Python call as a whole process, by stage and with peak memory."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from pipelines.speed.bench import Bench, Row
from rvae_mri.errors import RvaeError
from rvae_mri.parallel import default_workers

COMMANDS = ("inspect", "train", "detect", "evaluate", "report", "simulate", "run")
STAGES = (
    "start-up",
    "discovery",
    "reading",
    "preparation",
    "training",
    "inference",
    "filtering",
    "writing",
    "metrics",
    "report",
)
ROOT = Path(__file__).resolve().parents[2]
REPEATS = 5


def time_commands(
    bench: Bench, kind: str, count: int, commands: Sequence[str], entries: Sequence[str]
) -> Iterator[Row]:
    """Each starts cold: no cache, and no output but what it takes as its input."""
    for command in commands:
        for entry in entries:
            words = _arguments(bench, command, kind, count)
            case = {"command": command, "entry": entry, "study": kind, "subjects": count}
            timing = timed(bench, words, entry)
            yield case | {"s/subject": timing["seconds"] / count} | timing


def time_demo(bench: Bench) -> Iterator[Row]:
    yield {"command": "demo"} | timed(bench, ["demo", _fresh(bench.work / "demo"), "--device", bench.device])


def time_beside_others(bench: Bench, kind: str, count: int) -> Iterator[Row]:
    """`run` alone, and then beside a busy process for each core, as on a shared workstation."""
    alone = timed(bench, _arguments(bench, "run", kind, count))["seconds"]
    with ExitStack() as others:
        for _ in range(default_workers()):
            others.callback(others.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"])).kill)
        beside = timed(bench, _arguments(bench, "run", kind, count))["seconds"]
    yield {"study": kind, "subjects": count, "alone s": alone, "beside s": beside, "× alone": beside / alone}


def time_start_up(bench: Bench, count: int) -> Iterator[Row]:
    """The median of several runs, taken in turn so that a busy moment slows all three alike."""
    programs: dict[str, list[object]] = {
        "import torch": ["-c", "import torch"],
        "--help": ["-m", "rvae_mri", "--help"],
        f"inspect, {count} subjects": ["-m", "rvae_mri", "inspect", bench.study("thick", count)],
    }
    rounds = [[_run(words) for words in programs.values()] for _ in range(REPEATS)]
    medians = [median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(programs, medians, strict=True):
        yield {"process": name, "seconds": seconds, "× import torch": seconds / medians[0]}


def timed(bench: Bench, words: Sequence[object], entry: str = "command") -> Row:
    """Wall seconds, peak memory, and the stages, which overlap and so can add up to more."""
    result = bench.work / "probe.json"
    started = time.time()
    seconds = _run(["-m", "pipelines.speed.probe", result, entry, *words])
    probe = json.loads(result.read_text())
    stages = dict.fromkeys(STAGES, 0.0) | probe["stages"]
    stages["start-up"] += probe["began"] - started
    return {"seconds": seconds} | probe["memory"] | stages


def model_for(bench: Bench, kind: str) -> Path:
    model = bench.work / f"model-{kind}"
    if not model.exists():
        timed(bench, ["train", bench.study(kind, 1), model, *training_options(bench)])
    return model


def results_for(bench: Bench, kind: str, count: int) -> Path:
    """What an earlier part detected, or else new results."""
    out = _out(bench, kind, count)
    if not out.exists():
        timed(bench, _arguments(bench, "detect", kind, count))
    return out


def _arguments(bench: Bench, command: str, kind: str, count: int) -> list[object]:
    study, out = bench.study(kind, count), _out(bench, kind, count)
    match command:
        case "train":
            return [command, study, _fresh(bench.work / "model"), *training_options(bench)]
        case "detect":
            return [command, study, _fresh(out), "--model", model_for(bench, kind), "--device", bench.device]
        case "evaluate":
            return [command, study, results_for(bench, kind, count)]
        case "report":
            return [command, results_for(bench, kind, count)]
        case "simulate":
            return [command, study, _fresh(bench.work / "simulated")]
        case "run":
            return [command, study, _fresh(out), *training_options(bench)]
    return [command, study]


def _out(bench: Bench, kind: str, count: int) -> Path:
    return bench.work / f"out-{kind}-{count}"


def training_options(bench: Bench) -> list[object]:
    return ["--device", bench.device, *(["--steps", bench.steps] if bench.steps else [])]


def _fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def _run(words: Sequence[object]) -> float:
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, words)], cwd=ROOT, capture_output=True, text=True)
    if process.returncode:
        raise RvaeError(f"python {' '.join(map(str, words))} failed:\n{process.stderr}")
    return time.perf_counter() - start
