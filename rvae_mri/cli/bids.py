"""The BIDS App's command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from rvae_mri.cli import options as o
from rvae_mri.errors import SettingsError


class Level(StrEnum):
    participant = "participant"
    group = "group"


Labels = Annotated[
    list[str] | None,
    Option(
        "--participant-label",
        "--participant_label",
        metavar="LABEL ...",
        help="Only these participants, with or without sub-.",
    ),
]


def bids(
    context: Context,
    bids_dir: Annotated[Path, Argument(metavar="BIDS_DIR", help="A BIDS data set.")],
    out: o.Out,
    level: Annotated[Level, Argument(metavar="participant|group", help="Maps, or the cohort's report.")],
    labels: Labels = None,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Use this model instead of training one.")
    ] = None,
    config: o.Config = None,
    set_: o.Set = None,
    contrasts: o.Contrasts = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    holdout: o.Holdout = None,
    start_from: o.From = None,
    masks: o.Masks = None,
    threshold: o.Threshold = None,
    space: o.Space = None,
    atlas: o.Atlas = None,
    overwrite: o.Overwrite = False,
    device: o.Device = "auto",
    workers: o.Workers = None,
    cache: o.Cache = None,
) -> None:
    """Run as a BIDS App, and write a derivatives data set.

    Without --model, the first participant job trains one model on the whole data set, and the others use it.
    """
    from rvae_mri.cli import show
    from rvae_mri.outputs.derivatives import RESULTS
    from rvae_mri.workflows.bids import group_level, participant_level
    from rvae_mri.workflows.options import Machine, Recipe

    with show.session() as progress:
        # An option takes one word, so the labels after the first arrive as extra arguments.
        if context.args and not labels:
            raise SettingsError(f"Unexpected argument {context.args[0]}. Put --participant-label before it.")
        recipe = Recipe(config, o.overrides(set_, contrasts, steps, seed, holdout), start_from)
        if model and recipe != Recipe(overrides={}):
            raise SettingsError("--model is used as it is. Leave out the training options, or use --from.")
        if level is Level.group:
            outcome = group_level(bids_dir, out, masks=masks, workers=workers, progress=progress)
        else:
            outcome = participant_level(
                bids_dir,
                out,
                model or recipe,
                o.outputs(threshold, space, atlas),
                labels=[*(labels or ()), *context.args],
                overwrite=overwrite,
                machine=Machine(device, workers, cache),
                progress=progress,
            )
    show.finish(outcome, out / RESULTS / "report.html" if level is Level.group else out)
