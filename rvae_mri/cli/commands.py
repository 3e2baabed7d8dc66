"""The commands. Each imports its workflow when it is called, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rvae_mri.cli import options as o

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"rvae-mri {version('rvae-mri')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find lesions in brain MRI with no labels and no healthy controls. For research, not for diagnosis.

    Exit status: 0 all done; 1 some subjects failed and the rest are done; 2 nothing could be done.
    """


@app.command()
def demo(
    out: o.Out,
    config: o.Config = None,
    set_: o.Set = None,
    contrasts: o.Contrasts = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    holdout: o.Holdout = None,
    threshold: o.Threshold = None,
    space: o.Space = None,
    overwrite: o.Overwrite = False,
    device: o.Device = "auto",
    workers: o.Workers = None,
    cache: o.Cache = None,
) -> None:
    """Make a small synthetic cohort and run on it."""
    from rvae_mri.cli import show
    from rvae_mri.workflows.demo import demo
    from rvae_mri.workflows.options import Machine, Recipe

    with show.session() as progress:
        changes = o.overrides(set_, contrasts, steps, seed, holdout)
        outputs, machine = o.outputs(threshold, space), Machine(device, workers, cache)
        outcome = demo(
            out, Recipe(config, changes), outputs, overwrite=overwrite, machine=machine, progress=progress
        )
    show.finish(outcome, out / "report.html")


@app.command()
def run(
    study: o.Study,
    out: o.Out,
    config: o.Config = None,
    set_: o.Set = None,
    contrasts: o.Contrasts = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    holdout: o.Holdout = None,
    start_from: o.From = None,
    subjects: o.Subjects = None,
    masks: o.Masks = None,
    threshold: o.Threshold = None,
    space: o.Space = None,
    atlas: o.Atlas = None,
    overwrite: o.Overwrite = False,
    device: o.Device = "auto",
    workers: o.Workers = None,
    cache: o.Cache = None,
) -> None:
    """Train, detect, evaluate where there are masks, and report.

    Run it again to resume, or after a change: only what is missing or stale is done.
    """
    from rvae_mri.cli import show
    from rvae_mri.workflows.options import Machine, Recipe
    from rvae_mri.workflows.run import run

    with show.session() as progress:
        recipe = Recipe(config, o.overrides(set_, contrasts, steps, seed, holdout), start_from)
        outputs, machine = o.outputs(threshold, space, atlas), Machine(device, workers, cache)
        outcome = run(
            study,
            out,
            recipe,
            outputs,
            subjects=o.names(subjects),
            masks=masks,
            overwrite=overwrite,
            machine=machine,
            progress=progress,
        )
    show.finish(outcome, out / "report.html")


@app.command()
def inspect(
    study: o.Study,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write what was found as a manifest that you can edit.")
    ] = None,
    contrasts: o.Contrasts = None,
    subjects: o.Subjects = None,
    masks: o.Masks = None,
    plan: Annotated[bool, Option("--plan", help="Also show the settings that run would train with.")] = False,
    config: o.Config = None,
    set_: o.Set = None,
    device: o.Device = "auto",
) -> None:
    """Show what a study holds and what is wrong with it."""
    from rvae_mri.cli import listing, show
    from rvae_mri.workflows.inspect import inspect, planned
    from rvae_mri.workflows.options import Recipe

    with show.session(messages=False):
        recipe = Recipe(config, o.overrides(set_, contrasts))
        cohort, checks = inspect(
            study, contrasts=recipe.contrasts(), subjects=o.names(subjects), masks=masks, csv=csv
        )
        listing.show_study(cohort, checks, csv)
        if plan:
            listing.show_plan(planned(cohort, recipe, device))
    failing = sum(bool(check.problems) for check in checks)
    show.leave(any_done=failing < len(checks), any_failed=bool(failing))


@app.command()
def train(
    study: o.Study,
    model: Annotated[Path, Argument(metavar="MODEL", help="The folder for the model.")],
    config: o.Config = None,
    set_: o.Set = None,
    contrasts: o.Contrasts = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    holdout: o.Holdout = None,
    start_from: o.From = None,
    subjects: o.Subjects = None,
    overwrite: o.Overwrite = False,
    device: o.Device = "auto",
    workers: o.Workers = None,
    cache: o.Cache = None,
) -> None:
    """Train on a study and write a model folder."""
    from rvae_mri.cli import show
    from rvae_mri.workflows.options import Machine, Recipe
    from rvae_mri.workflows.train import train_model

    with show.session() as progress:
        recipe = Recipe(config, o.overrides(set_, contrasts, steps, seed, holdout), start_from)
        machine = Machine(device, workers, cache)
        outcome = train_model(
            study,
            model,
            recipe,
            subjects=o.names(subjects),
            overwrite=overwrite,
            machine=machine,
            progress=progress,
        )
    show.finish(outcome, model)


@app.command()
def detect(
    study: o.Study,
    out: o.Out,
    model: Annotated[Path, Option("--model", metavar="MODEL", help="The folder that train or run wrote.")],
    subjects: o.Subjects = None,
    shard: o.Shard = None,
    threshold: o.Threshold = None,
    space: o.Space = None,
    atlas: o.Atlas = None,
    overwrite: o.Overwrite = False,
    device: o.Device = "auto",
    workers: o.Workers = None,
    cache: o.Cache = None,
) -> None:
    """Write maps and tables with a trained model.

    The contrasts and the preparation are the model's.
    """
    from rvae_mri.cli import show
    from rvae_mri.workflows.detect import detect_cohort
    from rvae_mri.workflows.options import Machine

    with show.session() as progress:
        outcome = detect_cohort(
            study,
            out,
            model,
            o.outputs(threshold, space, atlas),
            subjects=o.names(subjects),
            shard=shard,
            overwrite=overwrite,
            machine=Machine(device, workers, cache),
            progress=progress,
        )
    show.finish(outcome, out / "report.html")


@app.command()
def evaluate(
    study: o.Study, out: o.Out, subjects: o.Subjects = None, masks: o.Masks = None, workers: o.Workers = None
) -> None:
    """Score the maps in OUT against the study's lesion masks."""
    from rvae_mri.cli import show
    from rvae_mri.cli.live import live_display
    from rvae_mri.cli.processes import forked
    from rvae_mri.workflows.evaluate import evaluate_cohort

    with show.session(messages=False), forked(workers) as pool, live_display() as progress:
        outcome = evaluate_cohort(
            study, out, subjects=o.names(subjects), masks=masks, workers=workers, pool=pool, progress=progress
        )
    show.finish(outcome, out / "metrics.json")


@app.command()
def simulate(
    study: o.Study,
    out: o.Out,
    config: Annotated[str, Option(metavar="NAME|FILE", help="A preset or a TOML file.")] = "default",
    set_: o.Set = None,
    contrasts: o.Contrasts = None,
    seed: o.Seed = None,
    subjects: o.Subjects = None,
    masks: o.Masks = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier copy.")] = False,
    workers: o.Workers = None,
) -> None:
    """Copy a study, adding simulated lesions and dropouts.

    The settings outliers.kinds and outliers.fraction say which, and in what share of the slices.
    """
    from rvae_mri.cli import show
    from rvae_mri.workflows.simulate import MANIFEST, simulate

    with show.session() as progress:
        changes = o.overrides(set_, contrasts, seed=seed)
        outcome = simulate(
            study,
            out,
            config,
            changes,
            subjects=o.names(subjects),
            masks=masks,
            overwrite=overwrite,
            workers=workers,
            progress=progress,
        )
    show.finish(outcome, out / MANIFEST)


@app.command()
def report(
    out: o.Out,
    split: Annotated[
        str | None,
        Option(metavar="COLUMN|none", help="Frequency maps for each value of a column. OUT remembers it."),
    ] = None,
    workers: o.Workers = None,
) -> None:
    """Bring in corrected masks and review.csv, and rebuild the tables and the report from OUT alone."""
    from rvae_mri.cli import show
    from rvae_mri.workflows.report import rebuild_report

    with show.session():
        outcome = rebuild_report(out, split=split, workers=workers)
    show.finish(outcome, out / "report.html")
