"""One run of one experiment: its options, and the results that it collects."""

import csv
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from matplotlib.figure import Figure

from rvae_mri.errors import SettingsError
from rvae_mri.files import atomic
from rvae_mri.geometry import Array
from rvae_mri.scoring.metrics import Curve, VoxelScores


class Case(NamedTuple):
    dataset: str
    model: str
    likelihood: str
    beta: float
    outlier_fraction: float


COLUMNS = ("experiment", *Case._fields, "metric", "seed", "value")


@dataclass
class Run:
    experiment: str
    data: Path
    out: Path
    length: Literal["quick", "short", "full"]
    seeds: range
    device: str
    results: list[tuple[Case, str, int, float]] = field(default_factory=list)

    @property
    def quick(self) -> bool:
        return self.length == "quick"

    def pick[T](self, *, quick: T, short: T, full: T) -> T:
        return {"quick": quick, "short": short, "full": full}[self.length]

    def path(self, name: str) -> Path:
        if not (self.data / name).exists():
            raise SettingsError(f"{self.data / name} is missing. docs/papers.md lists what --data must hold.")
        return self.data / name

    def record(self, case: Case, seed: int, **metrics: float) -> None:
        self.results += [(case, name, seed, float(value)) for name, value in metrics.items()]
        print(*case, f"seed {seed}:", *(f"{name} {value:.4g}" for name, value in metrics.items()), flush=True)

    def values(self, metric: str, **wanted: object) -> list[float]:
        """The recorded values whose case has the `wanted` fields."""
        return [
            value
            for case, name, _, value in self.results
            if name == metric and wanted.items() <= case._asdict().items()
        ]

    def save(self, figure: Figure, name: str) -> None:
        with atomic(self.out / f"{self.experiment}_{name}.png") as partial:
            figure.savefig(partial, dpi=110)

    def write_results(self) -> None:
        """Replace this experiment's rows in results.csv, and keep those of the others."""
        path, others = self.out / "results.csv", []
        if path.exists():
            with path.open(newline="", encoding="utf-8") as file:
                others = [row for row in list(csv.reader(file))[1:] if row[:1] != [self.experiment]]
        ours = [(self.experiment, *case, *rest) for case, *rest in self.results]
        with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([COLUMNS, *others, *ours])

    def summary(self) -> str:
        """Mean ± deviation over the seeds. A β that was searched for may differ between them."""
        groups = defaultdict(list)
        for case, metric, _, value in self.results:
            beta = "auto" if case.model.endswith("_auto") else f"{case.beta:g}"
            label = f"{case.dataset} {case.likelihood} {case.model} beta={beta} {case.outlier_fraction:.0%}"
            groups[metric, label].append(value)
        lines = []
        for (metric, label), values in sorted(groups.items(), key=lambda item: item[0][0]):
            spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
            lines.append(f"{metric:<22} {label:<68} {statistics.fmean(values):.3f}{spread}")
        return "\n".join(["", *lines])


def roc(scores: Array, truth: Array) -> Curve:
    pooled = VoxelScores()
    pooled.add(scores, truth)
    return pooled.curve()
