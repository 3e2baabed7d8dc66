"""Time the training step and every command, each beside its reference. See docs/speed.md."""

import argparse
import json
import re
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from rvae_mri.config import parse_override
from rvae_mri.errors import RvaeError
from rvae_mri.memory import reusing_memory
from rvae_mri.parallel import default_workers
from rvae_mri.training.devices import resolve_device

if TYPE_CHECKING:
    from pipelines.speed.bench import Bench, Row

# What `all` runs. Two cores cannot time every command on every study in a quarter of an hour.
PLANS = {
    "cpu": (
        "start-up",
        "step --preset paper --batch 8 --timed 6",
        "step --preset paper --batch 128 --timed 2",
        "step --preset cpu --timed 100",
        "monai --batch 8 --timed 4",
        "commands --study thick --subjects 1 --entry command call",
        "commands --study thick --subjects 28 280 --command run",
        "commands --study 1mm --subjects 1 28 --command run",
        "commands --study raw --subjects 1 --command run",
        "busy",
        "detect",
        "evaluate",
        "demo",
    ),
    "cuda": (
        "start-up",
        "step --preset paper --batch 8 128 --timed 200",
        "step --preset paper --batch 128 --timed 200 --set training.compile=true",
        "step --preset default --timed 300",
        "monai --batch 8 128 --timed 100",
        "commands --study thick 1mm raw --subjects 1 28 --entry command call",
        "commands --study thick 1mm --subjects 280 --command run",
        "detect --subjects 280",
        "evaluate",
        "demo",
    ),
}


def main(arguments: list[str] | None = None) -> int:
    from pipelines.speed.bench import Bench

    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        device = resolve_device(options.device)
        plan = [line for line in PLANS[device.type] if options.data or "--study raw" not in line]
        parts = (
            [parser.parse_args(shlex.split(line)) for line in plan] if options.part == "all" else [options]
        )
        results: dict[str, Any] = {"machine": describe_machine(device)}
        print(results["machine"])
        with tempfile.TemporaryDirectory(dir=options.scratch) as work:
            data = options.data.resolve() if options.data else None
            bench = Bench(Path(work).resolve(), data, str(device), options.steps, options.synthetic_mm)
            for part in parts:
                results.setdefault(part.part, []).extend(_printed(part.part, _rows(bench, part)))
                if options.json:
                    options.json.write_text(json.dumps(results, indent=1))
    except (RvaeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _rows(bench: "Bench", part: argparse.Namespace) -> Iterator["Row"]:
    from pipelines.speed import commands, references, steps

    match part.part:
        case "step" | "monai":
            compare = steps.compare_plain if part.part == "step" else steps.compare_monai
            for batch in part.batch:
                changes = dict(map(parse_override, part.set)) | ({"batch_size": batch} if batch else {})
                yield from compare(steps.Trial.of(bench, part.preset, changes, part.timed))
        case "commands":
            for kind in part.study:
                # Raw heads come without lesion masks.
                names = [name for name in part.command if (name, kind) != ("evaluate", "raw")]
                for count in part.subjects:
                    yield from commands.time_commands(bench, kind, count, names, part.entry)
        case "busy":
            yield from commands.time_beside_others(bench, part.study, part.subjects)
        case "start-up":
            yield from commands.time_start_up(bench, part.subjects)
        case "demo":
            yield from commands.time_demo(bench)
        case "detect":
            yield from references.compare_detection(bench, part.subjects)
        case "evaluate":
            yield from references.compare_evaluation(bench, part.subjects)


def _printed(title: str, rows: Iterable["Row"]) -> Iterator["Row"]:
    """Print each row of a Markdown table as soon as it is measured."""
    columns: list[str] = []
    for row in rows:
        if not columns:
            columns = [name for name, value in row.items() if not isinstance(value, dict)]
            print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        print(f"| {' | '.join(_cell(row.get(name, '')) for name in columns)} |", flush=True)
        yield row


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def describe_machine(device: torch.device) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    card = [torch.cuda.get_device_name(device)] if device.type == "cuda" else []
    threads = f"{default_workers()} cores, {torch.get_num_threads()} torch threads"
    return ", ".join([*card, *processor, threads, f"torch {version('torch')}"])


def _parser() -> argparse.ArgumentParser:
    from pipelines.speed.bench import KINDS
    from pipelines.speed.commands import COMMANDS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds glioma_1mm and raw_heads; else scans are synthetic")
    parser.add_argument("--synthetic-mm", type=float, default=1.0, help="voxel size of the synthetic scans")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, help="how long commands train; by default as their preset says")
    parser.add_argument("--scratch", type=Path, help="where to work; 280 subjects at 1 mm take about 8 GB")
    parser.add_argument("--json", type=Path, help="also write the rows, and the loss curves, to this file")
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("all", help="a selection of the parts below that suits the device")
    parts.add_parser("demo", help="the demo, as a whole process")
    step = parts.add_parser("step", help="the tuned step against a plain float32 loop")
    step.add_argument("--preset", default="paper")
    monai = parts.add_parser("monai", help="the paper's step against MONAI's VarAutoEncoder")
    monai.set_defaults(preset="paper")
    for part in (step, monai):
        part.add_argument("--batch", type=int, nargs="+", default=[None])
        part.add_argument("--timed", type=int, default=20, help="steps that are timed")
        part.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    commands = parts.add_parser("commands", help="whole processes, by stage and with peak memory")
    commands.add_argument("--study", nargs="+", choices=KINDS, default=["thick"])
    commands.add_argument("--subjects", nargs="+", type=int, default=[1, 28, 280])
    commands.add_argument("--command", nargs="+", choices=COMMANDS, default=COMMANDS)
    commands.add_argument("--entry", nargs="+", choices=("command", "call"), default=["command"])
    busy = parts.add_parser("busy", help="run beside a busy process for each core, against run alone")
    busy.add_argument("--study", choices=KINDS, default="thick")
    busy.add_argument("--subjects", type=int, default=8)
    for name, subjects, text in (
        ("start-up", 500, "--help and inspect against `import torch`"),
        ("detect", 8, "detection on 1 mm scans against nibabel's reading of them"),
        ("evaluate", 280, "evaluation against scikit-learn on the pooled voxels"),
    ):
        parts.add_parser(name, help=text).add_argument("--subjects", type=int, default=subjects)
    return parser


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    with reusing_memory():  # from the start, or threads leave arenas that ignore its settings
        sys.exit(main())
