"""Describes how to put a tensor together from parts of saved tensors.

A source never computes anything. It says which box of which saved tensor goes into which view of
the target's memory, so a rank reads only the elements that it holds.
"""

import abc
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch

from shardkeep._state.dtensor_layout import Dims

# Such a function returns the shape of the saved tensor that has the given name.
ShapeOf = Callable[[str], Dims]
# A piece is the name of a saved tensor, the offsets of a box in it, and the view that gets the box.
Piece = tuple[str, Dims, torch.Tensor]


class Source(abc.ABC):
    """A tensor that is described in terms of saved tensors, by `saved`, `cat` and `stack`.

    A source can be indexed like a tensor, with integers and with slices that have no step.
    """

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> "Source":
        indexes = index if isinstance(index, tuple) else (index,)
        for one in indexes:
            if not isinstance(one, int | slice) or getattr(one, "step", None) not in (None, 1):
                raise ValueError(f"a source takes integers and slices without a step, not {one!r}")
        return _Indexed(self, indexes)

    # Without this, Python would iterate by indexing, and never end.
    __iter__ = None

    def transpose(self, first: int = 0, second: int = 1) -> "Source":
        """Returns this source with two of its dimensions swapped."""
        return _Transposed(self, operator.index(first), operator.index(second))

    @abc.abstractmethod
    def _shape(self, shape_of: ShapeOf) -> Dims:
        """Returns the source's shape, or raises ValueError if its parts do not fit together."""

    @abc.abstractmethod
    def _pieces(self, shape_of: ShapeOf, offsets: Dims, view: torch.Tensor) -> Iterator[Piece]:
        """Yields the pieces that fill `view` with the box of this source at `offsets`."""


def _dimension(dimension: int, count: int) -> int:
    if not -count <= dimension < count:
        raise ValueError(f"there is no dimension {dimension} among {count}")
    return dimension % count


def _replaced(dims: Dims, dimension: int, *values: int) -> Dims:
    return (*dims[:dimension], *values, *dims[dimension + 1 :])


@dataclass(frozen=True, repr=False)
class _Saved(Source):
    name: str

    def _shape(self, shape_of: ShapeOf) -> Dims:
        return shape_of(self.name)

    def _pieces(self, shape_of: ShapeOf, offsets: Dims, view: torch.Tensor) -> Iterator[Piece]:
        yield self.name, offsets, view


@dataclass(frozen=True, repr=False)
class _Indexed(Source):
    inner: Source
    indexes: tuple[int | slice, ...]

    def _ranges(self, shape_of: ShapeOf) -> list[int | range]:
        shape = self.inner._shape(shape_of)
        if len(self.indexes) > len(shape):
            raise ValueError(
                f"{len(self.indexes)} indexes are too many for the shape {list(shape)}"
            )
        ranges: list[int | range] = []
        for size, index in zip(shape, (*self.indexes, *[slice(None)] * len(shape)), strict=False):
            # Python would shorten a slice that is too long, which here is always a mistake.
            ends = (index.start, index.stop) if isinstance(index, slice) else (index, index + 1)
            if any(abs(end or 0) > size for end in ends):
                raise ValueError(f"the index {index} lies outside the shape {list(shape)}")
            ranges.append(range(size)[index])
        return ranges

    def _shape(self, shape_of: ShapeOf) -> Dims:
        return tuple(len(one) for one in self._ranges(shape_of) if isinstance(one, range))

    def _pieces(self, shape_of: ShapeOf, offsets: Dims, view: torch.Tensor) -> Iterator[Piece]:
        given, inner = iter(offsets), []
        for dimension, one in enumerate(self._ranges(shape_of)):
            if isinstance(one, range):
                inner.append(one.start + next(given))
            else:
                inner.append(one)
                view = view.unsqueeze(dimension)
        return self.inner._pieces(shape_of, tuple(inner), view)


@dataclass(frozen=True, repr=False)
class _Transposed(Source):
    inner: Source
    first: int
    second: int

    def _swapped(self, dims: Dims) -> Dims:
        first, second = (_dimension(one, len(dims)) for one in (self.first, self.second))
        return _replaced(_replaced(dims, first, dims[second]), second, dims[first])

    def _shape(self, shape_of: ShapeOf) -> Dims:
        return self._swapped(self.inner._shape(shape_of))

    def _pieces(self, shape_of: ShapeOf, offsets: Dims, view: torch.Tensor) -> Iterator[Piece]:
        swapped = view.transpose(self.first, self.second)
        return self.inner._pieces(shape_of, self._swapped(offsets), swapped)


@dataclass(frozen=True, repr=False)
class _Unsqueezed(Source):
    inner: Source
    dimension: int

    def _shape(self, shape_of: ShapeOf) -> Dims:
        shape = self.inner._shape(shape_of)
        at = _dimension(self.dimension, len(shape) + 1)
        return (*shape[:at], 1, *shape[at:])

    def _pieces(self, shape_of: ShapeOf, offsets: Dims, view: torch.Tensor) -> Iterator[Piece]:
        at = _dimension(self.dimension, view.ndim)
        return self.inner._pieces(shape_of, _replaced(offsets, at), view.squeeze(at))


@dataclass(frozen=True, repr=False)
class _Joined(Source):
    parts: tuple[Source, ...]
    dimension: int

    def __post_init__(self) -> None:
        if not self.parts or not all(isinstance(part, Source) for part in self.parts):
            raise TypeError("give one or more sources, such as saved('model.weight')")

    def _shape(self, shape_of: ShapeOf) -> Dims:
        shapes = [part._shape(shape_of) for part in self.parts]
        at = _dimension(self.dimension, len(shapes[0]))
        if len({(len(shape), _replaced(shape, at)) for shape in shapes}) > 1:
            listed = ", ".join(str(list(shape)) for shape in dict.fromkeys(shapes))
            raise ValueError(f"the shapes {listed} cannot be joined along dimension {at}")
        return _replaced(shapes[0], at, sum(shape[at] for shape in shapes))

    def _pieces(self, shape_of: ShapeOf, offsets: Dims, view: torch.Tensor) -> Iterator[Piece]:
        at, begin = _dimension(self.dimension, view.ndim), 0
        for part in self.parts:
            end = begin + part._shape(shape_of)[at]
            first, last = max(begin, offsets[at]), min(end, offsets[at] + view.shape[at])
            if first < last:
                overlap = view.narrow(at, first - offsets[at], last - first)
                yield from part._pieces(shape_of, _replaced(offsets, at, first - begin), overlap)
            begin = end


def saved(name: str) -> Source:
    """Returns the checkpoint's tensor that has this dotted name.

    In a rule of `Surgery.compose`, each `*` stands for the text that the same `*` of the rule's
    pattern has matched.
    """
    if not isinstance(name, str):
        raise TypeError(f"saved() takes a dotted name, not a {type(name).__name__}")
    return _Saved(name)


def cat(sources: Iterable[Source], dim: int = 0) -> Source:
    """Joins sources along one of their dimensions, as `torch.cat` does."""
    return _Joined(tuple(sources), operator.index(dim))


def stack(sources: Iterable[Source], dim: int = 0) -> Source:
    """Joins sources along a new dimension, as `torch.stack` does."""
    parts = _Joined(tuple(sources), 0).parts
    return _Joined(tuple(_Unsqueezed(part, operator.index(dim)) for part in parts), dim)
