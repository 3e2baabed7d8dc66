from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rvae_mri.training.pool import Pool


class Rows(NamedTuple):
    image: Tensor
    number: Tensor


def rows(*numbers):
    return Rows(torch.tensor(numbers)[:, None, None].expand(-1, 2, 3) / 4, torch.tensor(numbers))


def test_every_example_is_drawn_whole_and_the_spare_room_never():
    pool = Pool(100)
    pool.add(rows(1, 2))
    pool.add(rows(3))
    drawn = pool.draw(300, Generator().manual_seed(0))
    assert len(pool) == 3 and drawn.image.dtype == torch.float32
    assert drawn.image.equal(rows(*drawn.number.tolist()).image)
    numbers, counts = drawn.number.unique(return_counts=True)
    assert numbers.tolist() == [1, 2, 3] and counts.min() > 80


def test_changing_what_was_added_or_drawn_leaves_the_pool_alone():
    pool, given = Pool(1), rows(2)
    pool.add(given)
    given.image.zero_()
    pool.draw(1, Generator()).image.zero_()
    assert (pool.draw(1, Generator()).image == 0.5).all()
