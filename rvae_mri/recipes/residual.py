"""How far a scan departs from its reconstruction in the direction of a lesion."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from rvae_mri.contrasts import signatures


def excess(residual: Tensor, contrasts: Sequence[str], polarity: str) -> tuple[Tensor, Tensor]:
    """The departure, which is 0 where it goes the other way, and how much more it is dark than bright.

    Contrasts that cannot show the kind that is sought, as SWI alone, are searched for the other.
    """
    shown = signatures(contrasts, polarity) or signatures(contrasts, "both")
    return either_kind({kind: _project(residual, change) for kind, change in shown.items()})


def either_kind(scores: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The highest of the kinds' scores, from 0 up, and by how much the dark one leads."""
    highest = torch.stack(list(scores.values())).amax(0).clamp_(min=0)
    if len(scores) == 1:
        return highest, torch.full_like(highest, 1 if "dark" in scores else -1)
    return highest, scores["dark"] - scores["bright"]


def _project(residual: Tensor, signature: Sequence[float]) -> Tensor:
    """Sum over the contrasts, each counting by the square of its change, as weak ones are mostly noise."""
    weights = torch.tensor([change * abs(change) for change in signature], device=residual.device)
    return torch.tensordot(weights, residual.float(), 1)
