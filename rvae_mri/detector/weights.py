"""The safetensors half of a model folder. No pickle is ever read."""

import hashlib
from pathlib import Path

import safetensors.torch
from torch import nn

from rvae_mri.errors import ModelError
from rvae_mri.files import atomic
from rvae_mri.model_card import ModelCard


def serialise(network: nn.Module) -> bytes:
    return safetensors.torch.save({name: value.contiguous() for name, value in network.state_dict().items()})


def checksum(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def write_model(folder: Path, card: ModelCard, network: nn.Module) -> None:
    """A model that was in the folder stays whole until the new one is."""
    try:
        replaced = ModelCard.read(folder).weights_name
    except ModelError:
        replaced = card.weights_name
    with atomic(folder / card.weights_name) as partial:
        partial.write_bytes(serialise(network))
    card.write(folder)
    if replaced != card.weights_name:
        (folder / replaced).unlink(missing_ok=True)


def read_weights(folder: Path, card: ModelCard, network: nn.Module) -> None:
    path = folder / card.weights_name
    try:
        weights = path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Copy the model's whole folder.") from None
    if checksum(weights) != card.weights_sha256:
        raise ModelError(
            f"{path} is damaged: its checksum has changed. Restore it from a copy, or train again."
        )
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError:
        raise ModelError(
            f"The settings in {folder} do not describe its weights. Undo any edit to them."
        ) from None
