"""Each check yields figures with their limits."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from pipelines import benchmark_accuracy
from pipelines.experiments import brain
from pipelines.speed import commands, references, steps
from pipelines.speed.bench import Bench
from rvae_mri import Detector, load_settings, load_study, train
from rvae_mri.scoring.overlap import dice
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.training.checkpoint import Checkpoint

DICE = {
    **{"stroke_acute": 0.74, "stroke_chronic": 0.62, "ms_clinical": 0.66, "ms": 0.68},
    **{"glioma_clinical": 0.76, "glioma": 0.84, "isles2022": 0.66},
}
PAPERS_AUROC = 0.85
SMALL: dict[str, dict[str, Any]] = {
    "default": {"width": 4, "batch_size": 2, "patch_size": 32, "steps": 6},
    "paper": {"width": 4, "hidden": 8, "field_of_view": 32, "spacing_mm": (6, 6, 6), "steps": 6},
}


class Figure(NamedTuple):
    name: str
    value: float
    least: float = -float("inf")
    most: float = float("inf")

    @property
    def passes(self) -> bool:
        return self.least <= self.value <= self.most


@dataclass(frozen=True)
class Checks:
    """`small` shrinks every network and schedule, to try the checks themselves."""

    bench: Bench
    cohorts: list[str]
    small: bool

    def capture(self) -> Iterator[Figure]:
        """A graph that missed a tensor or a random draw would stray as far as another seed does."""
        for preset in ("default", "paper"):
            trial = self._trial(preset, 30)
            captured, eager = (trial.run_tuned(trial.task(), capture)[1] for capture in (True, False))
            yield Figure(f"{preset}: captured against eager, loss gap %", steps.gap(captured, eager), most=2)

    def resume(self) -> Iterator[Figure]:
        trial, taken = self._trial("default", 55), []
        checkpoint = Checkpoint(self.bench.work / "checkpoint", "resume")

        def interrupt(label: str, done: int, total: int) -> None:
            if checkpoint.path.exists():
                raise InterruptedError

        whole = trial.task().fit().losses
        with suppress(InterruptedError):
            trial.task().fit(checkpoint, interrupt)
        resumed = trial.task().fit(checkpoint, lambda _, done, total: taken.append(done)).losses
        yield Figure("first step reported after resuming", taken[0], least=len(whole) // 6 + 1)
        yield Figure("resumed against whole, loss gap %", steps.gap(resumed, whole), most=2)

    def memory(self) -> Iterator[Figure]:
        """With steps enough to fill the pool. The same model then gives its maps on the CPU."""
        study, folder = load_study(self.bench.study("1mm", 3)), self.bench.work / "memory-model"
        device, on_gpu = self.bench.device, self.bench.device != "cpu"
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        detector = train(study, "default", overrides=self._changes("default", steps=400), device=device)
        mask = detector.detect(study[0]).volumes["mask"].data
        if on_gpu:
            yield Figure(
                "default at 1 mm, peak GiB", torch.cuda.max_memory_reserved(device) / 2**30, most=7.5
            )
        detector.save(folder)
        expected = Detector.load(folder, "cpu").detect(study[0]).volumes["mask"].data
        yield Figure("mask against the CPU's, Dice", dice(mask, expected) if mask.any() else 0, least=0.97)

    def step(self) -> Iterator[Figure]:
        for preset in ("default", "paper"):
            (row,) = steps.compare_plain(trial := self._trial(preset, 100))
            yield Figure(f"{preset}: step, times a plain loop", row["speed-up"], least=3)
        *_, ours = steps.compare_monai(trial)
        yield Figure("paper: step, times MONAI's", ours["× MONAI"], least=2)

    def blobs(self) -> Iterator[Figure]:
        """The paper's network at its full size. The filtered FLAIR alone does well, and must be beaten."""
        folder, cache = self.bench.work / "healthy", self.bench.work / "cache"
        count, spacing_mm = (2, 6.0) if self.small else (40, 1.5)
        write_cohort(folder, subjects=count, spacing_mm=spacing_mm, lesions="none")
        settings = load_settings("paper", brain.DATASETS["blobs"] | self._changes("paper", steps=3000))
        detector = train(study := load_study(folder), settings, device=self.bench.device, cache=cache)
        scans = brain.held_out_scans(study, detector, cache)
        healthy = detector.method.predictor(scans.images.to(detector.device), brain.AXIAL).healthy.cpu()
        ours, flair = (brain.curve_of(scans, each, detector.settings) for each in (healthy, 0 * healthy))
        yield Figure("paper on blobs, AUROC", float(ours.auroc), least=max(PAPERS_AUROC, float(flair.auroc)))

    def run(self) -> Iterator[Figure]:
        study = self.bench.data / "glioma" if self.bench.data else self.bench.study("thick", 1)
        words = ["run", study, self.bench.work / "cold", *commands.training_options(self.bench)]
        name = "glioma" if self.bench.data else "one synthetic subject"
        yield Figure(f"run on {name}, cold, seconds", commands.timed(self.bench, words)["seconds"], most=60)

    def detect(self) -> Iterator[Figure]:
        (row,) = references.compare_detection(self.bench, 1 if self.small else 48)
        yield Figure("detect at 1 mm, subjects a second", row["subjects/s"], least=8)

    def accuracy(self) -> Iterator[Figure]:
        if not self.bench.data:
            raise FileNotFoundError("Accuracy needs the real cohorts: give --data.")
        words = [str(self.bench.data), str(self.bench.work / "accuracy"), "--methods=default", "--seeds=0"]
        words += [
            f"--device={self.bench.device}",
            *(f"--set={k}={v}" for k, v in self._changes("default").items()),
        ]
        options = benchmark_accuracy.parse(words)
        options.cohorts = self.cohorts
        for row in benchmark_accuracy.Benchmark(options).run():
            if "dice" in row:
                least = DICE.get(row["cohort"], row.get("baseline_dice", 0))
                yield Figure(f"{row['cohort']}, Dice", row["dice"], least=least)
            else:
                yield Figure(f"{row['cohort']}, flagged ml", row["flagged_ml"], most=1)

    def _changes(self, preset: str, **full: int) -> dict[str, Any]:
        return SMALL[preset] if self.small else full

    def _trial(self, preset: str, count: int) -> steps.Trial:
        changes = {key: value for key, value in self._changes(preset).items() if key != "steps"}
        return steps.Trial.of(self.bench, preset, changes, 4 if self.small else count)
