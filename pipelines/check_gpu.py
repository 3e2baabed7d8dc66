"""Every check that needs a GPU, each with its figure and whether it passes.

    python pipelines/check_gpu.py --data DATA

The limits on speed are an H100's. No check begins after --minutes; one that was not run counts as failed.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from pipelines.benchmark_speed import describe_machine
from pipelines.gpu.checks import Checks, Figure
from pipelines.speed.bench import Bench
from rvae_mri.errors import RvaeError
from rvae_mri.memory import reusing_memory
from rvae_mri.training.devices import resolve_device

CHECKS = ("capture", "resume", "memory", "step", "run", "detect", "blobs", "accuracy")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="holds glioma, glioma_1mm and the other cohorts")
    parser.add_argument("--cohorts", nargs="+", default=[], help="for accuracy; default: all in DATA")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try this script on a CPU")
    options, start = parser.parse_args(arguments), time.monotonic()
    try:
        device = resolve_device(options.device)
    except RvaeError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    print(describe_machine(device))
    with tempfile.TemporaryDirectory() as work:
        steps, synthetic_mm = (2, 6) if options.small else (None, 1)
        bench = Bench(Path(work), options.data and options.data.resolve(), str(device), steps, synthetic_mm)
        checks, deadline = Checks(bench, options.cohorts, options.small), start + 60 * options.minutes
        failed = [name for name in options.only if not passes(name, getattr(checks, name), deadline)]
    print(f"Failed: {', '.join(failed)}." if failed else "All passed.", f"{time.monotonic() - start:.0f} s.")
    return bool(failed)


def passes(name: str, check: Callable[[], Iterator[Figure]], deadline: float) -> bool:
    """A check that crashes fails alone, since time on a GPU is dear."""
    results = []
    try:
        if time.monotonic() >= deadline:
            raise TimeoutError("The time ran out before it began.")
        for figure in check():
            limit = (
                f"at least {figure.least:.3g}"
                if figure.most == float("inf")
                else f"at most {figure.most:.3g}"
            )
            print(
                "pass" if figure.passes else "FAIL",
                f"{figure.name}: {figure.value:.3g} ({limit})",
                flush=True,
            )
            results.append(figure.passes)
    except Exception as error:
        traceback.print_exc()
        print(f"FAIL {name}: {error}", flush=True)
        return False
    return all(results)


if __name__ == "__main__":
    with reusing_memory():  # from the start, or threads leave arenas that ignore its settings
        sys.exit(main())
