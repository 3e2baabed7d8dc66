"""The MRI contrasts that the tool knows. Adding one is adding a row."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Contrast:
    """One contrast, and how lesions look in it.

    `bright` and `dark` are the typical change of intensity in each kind of lesion, relative to its change
    in the contrast that shows it best. Bright lesions hold extra water (oedema, demyelination, acute
    stroke); dark ones have lost tissue or hold blood (cavities, old strokes, bleeds).
    """

    name: str
    tokens: tuple[str, ...]
    bright: float
    dark: float


# In order of preference for the reference contrast, on whose grid the maps are written.
CONTRASTS = {
    contrast.name: contrast
    for contrast in (
        Contrast("flair", ("flair", "t2f"), bright=1.0, dark=-0.8),
        Contrast("t1", ("t1", "t1w", "t1n", "mprage", "spgr", "fspgr", "bravo"), bright=-0.3, dark=-1.0),
        Contrast("t2", ("t2", "t2w"), bright=0.8, dark=1.0),
        Contrast("dwi", ("dwi", "trace", "tracew", "b1000"), bright=1.0, dark=-0.8),
        Contrast("adc", ("adc",), bright=-0.3, dark=1.0),
        Contrast("swi", ("swi", "swan"), bright=0.0, dark=-1.0),
        Contrast("pd", ("pd", "pdw"), bright=0.4, dark=0.2),
    )
}


def signatures(contrasts: Sequence[str], polarity: str) -> dict[str, list[float]]:
    """Each sought kind of lesion that shows at all: its change in each contrast, scaled to peak at 1."""
    kinds = ("bright", "dark") if polarity == "both" else (polarity,)
    changes = {kind: [getattr(CONTRASTS[name], kind) for name in contrasts] for kind in kinds}
    return {kind: [v / max(map(abs, row)) for v in row] for kind, row in changes.items() if any(row)}
