"""Describes how a tensor that is stored in pieces was cut. See docs/reference/format.md."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from shardkeep._native import SUBCLASS_TAG_PREFIX
from shardkeep._state.dtensor_layout import Dims

# A stack keeps its recipe under this key, which cannot be the name of an inner tensor.
RECIPE = "<recipe>"


class Cell(NamedTuple):
    """One piece of the tensor.

    Pieces of equal sizes form a *stack*, and `place` is this piece's index in its stack.
    """

    offsets: Dims
    sizes: Dims
    place: int
    stack_size: int

    @property
    def stack(self) -> str:
        return "x".join(map(str, self.sizes)) or "scalar"


class Grid:
    def __init__(self, lengths: tuple[Dims, ...]) -> None:
        """`lengths` has the pieces' lengths along each dimension."""
        self.shape = tuple(map(sum, lengths))
        self._lengths = lengths
        self._starts = [list(itertools.accumulate(one, initial=0))[:-1] for one in lengths]

    def tag(self, dtype: str) -> str:
        runs = (itertools.groupby(one) for one in self._lengths)
        words = (",".join(f"{n}*{len(list(same))}" for n, same in one) for one in runs)
        return SUBCLASS_TAG_PREFIX + " ".join([dtype, *words])

    def cells(self, offsets: Dims, sizes: Dims) -> Iterator[Cell]:
        """Yields the pieces that hold a part of the given box."""
        spans = [
            range(bisect.bisect_right(starts, at) - 1, bisect.bisect_left(starts, at + (size or 1)))
            for starts, at, size in zip(self._starts, offsets, sizes, strict=True)
        ]
        return map(self._cell, itertools.product(*spans))

    def _cell(self, position: Dims) -> Cell:
        along = list(zip(self._lengths, position, strict=True))
        counts = [lengths.count(lengths[i]) for lengths, i in along]
        place = 0
        for (lengths, i), count in zip(along, counts, strict=True):
            place = place * count + lengths[:i].count(lengths[i])
        offsets = tuple(starts[i] for starts, i in zip(self._starts, position, strict=True))
        return Cell(offsets, tuple(lengths[i] for lengths, i in along), place, math.prod(counts))


grid_of = functools.lru_cache(maxsize=1024)(Grid)


def is_grid_tag(tag: str) -> bool:
    return tag.startswith(SUBCLASS_TAG_PREFIX)


@functools.lru_cache(maxsize=1024)
def parse_tag(tag: str) -> tuple[str, Grid]:
    """Returns the dtype that the tensor presents, and its grid."""
    _, dtype, *words = tag.split(" ")
    lengths = []
    for word in words:
        runs = [run.split("*") for run in word.split(",")]
        lengths.append(tuple(int(n) for n, count in runs for _ in range(int(count))))
    return dtype, grid_of(tuple(lengths))
