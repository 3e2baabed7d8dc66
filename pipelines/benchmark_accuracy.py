"""Train on each cohort with no masks, and score the exported masks against the whole true ones.

    python pipelines/benchmark_accuracy.py DATA OUT                    # every cohort in DATA
    python pipelines/benchmark_accuracy.py STUDY OUT --methods cpu,no-anatomy --holdout 0.32
    python pipelines/benchmark_accuracy.py DATA OUT --cohorts glioma --reuse --given flair,t1 --given t2
    python pipelines/benchmark_accuracy.py DATA OUT --cohorts ms,glioma --together

Rows are added to OUT/accuracy.csv, so processes can share the work, and the table printed at the end covers
that whole file. OUT/subjects.csv has each subject's figures, and OUT/models the models.

    dice, lesion_f1, healthy_r2, flagged_ml    means over the subjects
    baseline_dice   of the filtered scan, at the threshold that the true masks favour
    evidence_dice   of the same model with decision.head_gain = 0,0
    volume_ratio    found over true, of the median subject
    removed         the share of the lesions' change that the reconstruction leaves out
    train_s         includes preparation until OUT/cache has it; score_s is detection and scoring
"""

import argparse
import csv
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from pipelines.accuracy.methods import METHODS
from pipelines.accuracy.scores import Figures, score_cohort
from rvae_mri import Detector, Study, Subject, load_settings, load_study, train
from rvae_mri.config import parse_override
from rvae_mri.contrasts import CONTRASTS
from rvae_mri.detector.plan import split_people
from rvae_mri.memory import reusing_memory
from rvae_mri.study.subjects import safe_id

COHORTS = (
    *("stroke_acute", "stroke_chronic", "ms_clinical", "ms", "glioma_clinical", "glioma"),
    *("isles2022", "healthy_t1"),
)
LABELS = ("cohort", "method", "variant")
FIGURES = (
    *("dice", "baseline_dice", "evidence_dice", "lesion_f1", "volume_ratio", "auprc"),
    *("healthy_r2", "removed", "flagged_ml", "train_s", "score_s"),
)


@dataclass
class Benchmark:
    options: argparse.Namespace
    baselines: dict[Any, Figures] = field(default_factory=dict)

    def run(self) -> Iterator[dict[str, Any]]:
        """Yield each row as it is saved."""
        options, studies = self.options, find_cohorts(self.options.data, self.options.cohorts)
        options.out.mkdir(parents=True, exist_ok=True)
        groups = [studies] if options.together else [{name: study} for name, study in studies.items()]
        for seed, group, method in product(options.seeds, groups, options.methods):
            everyone, variant = joined(group), [*options.set]
            variant += [f"holdout={options.holdout}"] * bool(options.holdout)
            variant += [f"trained={'+'.join(group)}"] * options.together
            folder = safe_id("_".join(["+".join(group), method, *variant, f"seed{seed}"]))
            detector, spent = self._detector(everyone, method, seed, options.out / "models" / folder)
            scored = split_people(everyone, options.holdout, seed)[1] or everyone
            for name, given in product(group, options.given or [[]]):
                own = [subject for subject in scored if subject.site == name]
                shown = " ".join(variant + [f"given={','.join(given)}"] * bool(given))
                labels = {"cohort": name, "method": method, "variant": shown, "seed": seed}
                if subjects := having(own, given):
                    row = labels | spent | self._score(detector, subjects, labels)
                    append(options.out / "accuracy.csv", row)
                    yield row

    def _detector(self, study: Study, method: str, seed: int, folder: Path) -> tuple[Detector, Figures]:
        options, (preset, changes, variant) = self.options, METHODS[method]
        if options.reuse and folder.exists() and not variant:
            return Detector.load(folder, options.device), {}
        changes = changes | dict(map(parse_override, options.set))
        settings = load_settings(preset, changes | {"holdout": options.holdout, "seed": seed})
        start = time.perf_counter()
        detector = train(study, settings, device=options.device, cache=options.cache, method=variant)
        spent = {"train_s": time.perf_counter() - start}
        detector.save(folder)
        return detector, spent

    def _score(self, detector: Detector, subjects: list[Subject], labels: dict[str, Any]) -> Figures:
        start, key = time.perf_counter(), tuple((subject.id, *subject.images) for subject in subjects)
        figures, each = score_cohort(detector, subjects, self.options.cache, key not in self.baselines)
        baseline = self.baselines.setdefault(key, {k: v for k, v in figures.items() if k == "baseline_dice"})
        for subject, own in zip(subjects, each, strict=True):
            append(self.options.out / "subjects.csv", labels | {"cohort": subject.id} | own)
        return figures | baseline | {"score_s": time.perf_counter() - start}


def find_cohorts(data: Path, names: Sequence[str]) -> dict[str, Study]:
    """A folder that holds none of the usual cohorts is itself the study."""
    names = names or [name for name in COHORTS if (data / name).is_dir()]
    return {name: load_study(data / name) for name in names} or {data.resolve().name: load_study(data)}


def joined(studies: dict[str, Study]) -> Study:
    """One study, with each cohort as a site."""
    subjects = tuple(
        replace(subject, id=f"{name}:{subject.id}", person=f"{name}:{subject.person}", site=name)
        for name, study in studies.items()
        for subject in study
    )
    contrasts = tuple(name for name in CONTRASTS if any(name in s.contrasts for s in studies.values()))
    return Study(next(iter(studies.values())).root, contrasts, subjects)


def having(subjects: Sequence[Subject], given: Sequence[str]) -> list[Subject]:
    """The subjects with only these contrasts, or as they are if none is named."""
    kept = (
        replace(s, images={k: v for k, v in s.images.items() if k in given or not given}) for s in subjects
    )
    return [subject for subject in kept if subject.images]


def append(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*LABELS, "seed", *FIGURES])
        if not file.tell():
            writer.writeheader()
        writer.writerow({name: round(v, 4) if isinstance(v, float) else v for name, v in row.items()})


def print_table(path: Path) -> None:
    """Means over the seeds, with the spread of Dice; the latest result of each seed counts."""
    groups: dict[tuple[str, ...], dict[str, dict[str, str]]] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            groups[tuple(row[name] for name in LABELS)][row["seed"]] = row
    header = [*LABELS, "seeds", *FIGURES]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for labels, runs in groups.items():
        values = {name: [float(r[name]) for r in runs.values() if r[name]] for name in FIGURES}
        print("|", " | ".join([*labels, str(len(runs)), *(_cell(*item) for item in values.items())]), "|")


def _cell(name: str, values: list[float]) -> str:
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.3f}" if name == "dice" and len(values) > 1 else ""
    return f"{statistics.mean(values):.{0 if name.endswith('_s') else 3}f}{spread}"


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("data", type=Path, help="a folder of cohorts, or one study")
    add("out", type=Path)
    add("--cohorts", type=names, default=[], help=f"folders in DATA; default: {','.join(COHORTS)}")
    add("--methods", type=names, default=["cpu"], help=f"of {','.join(METHODS)}; default: cpu")
    add("--seeds", type=lambda text: [*map(int, names(text))], default=[0, 1], help="default: 0,1")
    add("--holdout", type=float, default=0.0, help="score only this share, left out of training")
    add("--set", action="append", default=[], metavar="KEY=VALUE")
    add("--given", action="append", type=names, help="score with these contrasts only; may be repeated")
    add("--together", action="store_true", help="train one model on all the cohorts, and score each")
    add("--reuse", action="store_true", help="score the models that OUT has, without training again")
    add("--cache", type=Path, help="for prepared scans; default: OUT/cache")
    add("--device", default="auto")
    options = parser.parse_args(arguments)
    if unknown := set(options.methods) - set(METHODS):
        parser.error(f"unknown methods: {', '.join(sorted(unknown))}")
    options.cache = options.cache or options.out / "cache"
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    for row in Benchmark(options).run():
        shown = (f"{name} {_cell(name, [row[name]])}" for name in FIGURES if name in row)
        print(*(row[name] for name in LABELS), f"seed {row['seed']}:", ", ".join(shown), file=sys.stderr)
    print_table(options.out / "accuracy.csv")


if __name__ == "__main__":
    with reusing_memory():
        main()
