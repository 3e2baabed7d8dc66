"""The arguments and options that commands share."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from rvae_mri.workflows.options import Outputs


Study = Annotated[
    Path,
    Argument(metavar="STUDY", help="A folder in any known layout, one subject's folder, or a CSV manifest."),
]
Out = Annotated[Path, Argument(metavar="OUT", help="The folder for the results.")]

Config = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="A preset (default, cpu, paper) or a TOML file. Without a GPU: cpu."),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
Contrasts = Annotated[
    str | None, Option(metavar="NAME,NAME", help="Such as flair,t1,t2. By default those that the cohort has.")
]
Steps = Annotated[int | None, Option(metavar="N", help="Training steps.")]
Seed = Annotated[int | None, Option(metavar="N", min=0, max=2**32 - 1, help="Seed of every random choice.")]
Holdout = Annotated[
    float | None, Option(metavar="FRACTION", help="Share of the people to keep out of training.")
]
From = Annotated[
    Path | None, Option("--from", metavar="MODEL", help="Fine-tune this model instead of starting afresh.")
]

Subjects = Annotated[str | None, Option(metavar="ID,ID", help="Only these subjects.")]
Masks = Annotated[
    str | None, Option(metavar="PATTERN", help="The names of the study's lesion masks, such as '*_mask1'.")
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Only every Nth subject, starting at number I (from 0).")
]

Threshold = Annotated[
    str | None,
    Option(metavar="X|auto", help="The heatmap's threshold; auto is the model's. OUT remembers it."),
]
Space = Annotated[
    str | None,
    Option(
        metavar="native|mni|t1|mni,t1",
        help="Also maps on the template's grid, or the T1's with a filled T1. OUT remembers it.",
    ),
]
Atlas = Annotated[
    str | None,
    Option(metavar="FILE|none", help="A label image in MNI space, to name regions. OUT remembers it."),
]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace another study's or model's results, and delete those of subjects that are gone.",
    ),
]

Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where the network runs.")]
Workers = Annotated[
    int | None, Option(metavar="N", min=1, help="Subjects handled at once. By default one for each core.")
]
Cache = Annotated[
    Path | None,
    Option(metavar="DIR", help="Where prepared scans are kept. By default inside the output folder."),
]


def names(text: str | None) -> tuple[str, ...]:
    """The items of a comma-separated list."""
    return tuple(name.strip() for name in (text or "").split(",") if name.strip())


def outputs(threshold: str | None, space: str | None, atlas: str | None = None) -> "Outputs":
    from rvae_mri.workflows.options import Outputs

    value: Any = threshold
    with suppress(TypeError, ValueError):  # `Outputs` explains any other word than auto.
        value = float(value)
    return Outputs(value, space, atlas)


def overrides(
    assignments: list[str] | None,
    contrasts: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    holdout: float | None = None,
) -> dict[str, Any]:
    """The `--set` assignments, then the options that stand for a setting."""
    from rvae_mri.config import parse_override

    named = {
        "preparation.contrasts": contrasts,
        "training.steps": steps,
        "training.seed": seed,
        "holdout": holdout,
    }
    given = {key: value for key, value in named.items() if value is not None}
    return dict(map(parse_override, assignments or ())) | given
