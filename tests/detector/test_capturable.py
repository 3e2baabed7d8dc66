"""What a CUDA graph needs of a step, checked without a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rvae_mri.training.step import Step

PAPER = {"preset": "paper", "spacing_mm": (4, 4, 4), "field_of_view": 48, "slices": 4, "hidden": 8}
HOST_BOUND = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal", "is_nonzero"}


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if name in ("index", "index_put_") and any(i is not None and i.dtype == torch.bool for i in args[1]):
            name = "nonzero"
        shapes = [
            a.shape if isinstance(a, torch.Tensor) else a
            for a in args
            if isinstance(a, torch.Tensor | int | float)
        ]
        self.calls.append((name, shapes))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "changes", [{}, {"polarity": "both", "likelihood": "student_t", "beta": 0.1}, PAPER | {"kinds": "blobs"}]
)
def test_every_step_makes_the_same_calls_and_none_involves_the_host(quickly, study, monkeypatch, changes):
    traces, differentiate = [], Step._differentiate

    def traced(self):
        with Trace() as trace:
            differentiate(self)
        traces.append(trace.calls)

    monkeypatch.setattr(Step, "_differentiate", traced)
    quickly(study[:2], **changes)
    assert len(traces[0]) > 100
    assert not HOST_BOUND & {name for name, _ in traces[0]}
    assert all(trace == traces[0] for trace in traces)
