"""Training examples that stay on the device, in memory that does not grow with the data."""

import torch
from torch import Generator, Tensor


class Pool[Rows: tuple[Tensor, ...]]:
    """Up to `capacity` examples in float16. Its tensors never move, so a CUDA graph can draw from it.

    `Rows` is a named tuple of tensors whose first axes count the same examples.
    """

    def __init__(self, capacity: int):
        self._capacity, self._count = capacity, 0
        self._tables: list[Tensor] = []

    def __len__(self) -> int:
        return self._count

    def add(self, rows: Rows) -> None:
        if not self._tables:
            self._make = type(rows)._make  # type: ignore[attr-defined]
            self._tables = [
                part.new_empty(self._capacity, *part.shape[1:], dtype=torch.float16) for part in rows
            ]
        stop = self._count + len(rows[0])
        for table, part in zip(self._tables, rows, strict=True):
            table[self._count : stop] = part
        self._count = stop

    def draw(self, count: int, generator: Generator) -> Rows:
        """Random examples, as float32."""
        chosen = torch.randint(self._count, (count,), generator=generator, device=generator.device)
        return self._make(table.index_select(0, chosen).float() for table in self._tables)
