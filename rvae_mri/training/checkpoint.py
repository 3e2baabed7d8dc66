"""The state of an unfinished training run, in one safetensors file."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rvae_mri.errors import RvaeError
from rvae_mri.files import atomic


@dataclass(frozen=True)
class Checkpoint:
    """`key` names the data and the settings: a file saved under another key is never resumed."""

    path: Path
    key: str

    def save(self, network: nn.Module, optimiser: torch.optim.Optimizer, losses: Tensor) -> None:
        tensors = {"losses": losses} | {f"network/{k}": v for k, v in network.state_dict().items()}
        for name, parameter in network.named_parameters():
            tensors |= {f"optimiser/{name}/{k}": v for k, v in optimiser.state[parameter].items()}
        write_tensors(self.path, tensors, {"key": self.key})

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> Tensor:
        """Load the state, and return the loss of each step taken: none if there is nothing to resume."""
        if not self._is_current():
            return torch.empty(0)
        tensors = load_file(self.path)
        network.load_state_dict(_under("network/", tensors))
        for name, parameter in network.named_parameters():
            for slot, saved in _under(f"optimiser/{name}/", tensors).items():
                # The fused optimiser needs its moments in the parameter's own memory layout.
                like = parameter.new_empty(()) if slot == "step" else torch.empty_like(parameter)
                optimiser.state[parameter][slot] = like.copy_(saved)
        return tensors["losses"].clone()  # or the file stays mapped, and Windows cannot replace it

    def _is_current(self) -> bool:
        try:
            with safe_open(self.path, "pt") as file:
                return file.metadata() == {"key": self.key}
        except (FileNotFoundError, SafetensorError):
            return False


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    try:
        with atomic(path) as partial:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial, metadata)
    except (OSError, SafetensorError) as error:
        raise RvaeError(f"Cannot write {path}: {error}. Make room on its disk, and run again.") from None


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
