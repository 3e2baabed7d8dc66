"""The methods: each with its network, batches, loss and heatmap. A new one is a file, and a row here."""

from typing import Any

from rvae_mri.recipes.default import DefaultMethod
from rvae_mri.recipes.method import Maps, Method
from rvae_mri.recipes.paper import PaperMethod

METHODS: dict[str, type[Method[Any, Any]]] = {"multiscale": DefaultMethod, "larsen": PaperMethod}
"""By `network.kind`."""

__all__ = ["METHODS", "Maps", "Method"]
