"""Reproduce an experiment of the Robust VAE paper or the Student-t VAE paper. See docs/papers.md."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from rvae_mri.errors import RvaeError

EXPERIMENTS = {
    "toy": ("toy", "toy"),
    "mnist-noise": ("latent_spaces", "mnist_noise"),
    "mnist-emnist": ("outlier_images", "mnist_emnist"),
    "fashion": ("outlier_images", "fashion"),
    "brain": ("brain", "brain"),
    "student-t": ("student_t", "student_t"),
    "smtp": ("student_t", "smtp"),
}


def main(arguments: list[str] | None = None) -> int:
    from pipelines.experiments.run import Run

    options = _parser().parse_args(arguments)
    seeds = range(options.seeds or {"quick": 1, "short": 3, "full": 10}[options.length])
    run = Run(options.experiment, options.data, options.out, options.length, seeds, options.device)
    module, function = EXPERIMENTS[options.experiment]
    try:
        run.out.mkdir(parents=True, exist_ok=True)
        getattr(import_module(f"pipelines.experiments.{module}"), function)(run)
        run.write_results()
    except (RvaeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    print(run.summary())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--data", type=Path, default=Path(), help="holds digits/, tabular/ and glioma/")
    parser.add_argument("--out", type=Path, required=True, help="gets the figures and results.csv")
    length = parser.add_mutually_exclusive_group()
    for name, meaning in [
        ("quick", "one seed, at the chosen beta and 10%% outliers"),
        ("full", "the papers' networks and schedules, which want a GPU"),
    ]:
        length.add_argument(f"--{name}", dest="length", action="store_const", const=name, help=meaning)
    parser.add_argument("--seeds", type=_count, help="how many (default: 3; 1 if quick; 10 if full)")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda[:N]")
    parser.set_defaults(length="short")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    sys.exit(main())
