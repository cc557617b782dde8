"""Where the inner tensors of a subclass go when the tensor is cut in another way.

`__tensor_flatten__` does not say how an inner tensor relates to the outer one. That is learned from
two instances whose shapes differ in one dimension. An inner tensor that differs in proportion
*follows* that dimension, as codes and per-block scales do. One that keeps its shape is *shared* by
all pieces, as a lookup table is.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from shardkeep._state import subclasses
from shardkeep._state.dtensor_layout import Dims

SHARED = -1
# A rule gives, for each outer dimension, the inner dimension that follows it. The entry is SHARED
# if none follows it, and None if that is unknown.
Rule = Sequence[int | None]
Shapes = Mapping[str, Dims]

_known: dict[object, dict[str, Rule]] = {}
_MAX_KNOWN = 4096


class Piece(NamedTuple):
    """A box of the outer tensor, and the shapes and rules of the inner tensors that hold it."""

    offsets: Dims
    sizes: Dims
    shapes: Shapes
    rules: Mapping[str, Rule]


class Move(NamedTuple):
    """A box of a piece's inner tensor, and where it goes in the new inner tensor."""

    source: Dims
    destination: Dims
    sizes: Dims


def shapes_of(tensor: torch.Tensor) -> dict[str, Dims]:
    return {name: tuple(one.shape) for name, one in subclasses.leaves(tensor).items()}


def rules_of(tensor: torch.Tensor) -> dict[str, Rule]:
    """Learns the rule of each inner tensor, by cutting or joining a copy on the meta device."""
    shape, shapes = tuple(tensor.shape), shapes_of(tensor)
    key = type(tensor), shape, tuple(shapes.items())
    if key not in _known:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        along = [_probe(tensor, dimension) for dimension in range(len(shape))]
        _known[key] = {name: [one.get(name) for one in along] for name in shapes}
    return _known[key]


def _probe(tensor: torch.Tensor, dimension: int) -> Mapping[str, int | None]:
    shape, shapes = tuple(tensor.shape), shapes_of(tensor)
    parts = next((n for n in range(2, shape[dimension] + 1) if shape[dimension] % n == 0), 1)
    length = shape[dimension] // parts
    changes: list[Callable[[torch.Tensor], torch.Tensor]]
    changes = [functools.partial(torch.narrow, dim=dimension, start=0, length=length)]
    if dimension == 0:
        # On the meta device this only works out shapes, and looks up no process group.
        changes.append(lambda one: torch.ops._c10d_functional.all_gather_into_tensor(one, 2, ""))
    for change in changes:
        # A class refuses an operation with any type of exception.
        with contextlib.suppress(Exception), torch.no_grad():
            plain = subclasses.leaves(tensor).items()
            hollow = {name: torch.empty_like(one, device="meta") for name, one in plain}
            other = change(subclasses.build(subclasses.recipe_of(tensor), hollow, shape))
            if type(other) is type(tensor) and other.shape[dimension] != shape[dimension]:
                extents, others = (shape[dimension], other.shape[dimension]), shapes_of(other)
                return {name: _compare(shapes[name], others[name], *extents) for name in shapes}
    return {}


def _compare(inner: Dims, other: Dims, extent: int, other_extent: int) -> int | None:
    if len(inner) != len(other):
        return None
    differing = [d for d in range(len(inner)) if inner[d] != other[d]]
    if len(differing) == 1 and inner[differing[0]] * other_extent == other[differing[0]] * extent:
        return differing[0]
    return None if differing else SHARED


def _follower(piece: Piece, name: str, dimension: int, sizes: Dims, wanted: Shapes) -> int | None:
    """Returns the inner dimension that follows `dimension`. Without a rule, it goes by shapes."""
    if (rule := piece.rules[name][dimension]) is not None:
        return rule
    inner, extent = piece.shapes[name], piece.sizes[dimension]
    differing = [d for d in range(len(sizes)) if sizes[d] != piece.sizes[d]]
    if name in wanted and differing == [dimension]:
        return _compare(inner, wanted[name], extent, sizes[dimension])
    if len(inner) == len(sizes) and extent > 1:
        return {extent: dimension, 1: SHARED}.get(inner[dimension])
    return None if inner else SHARED


def move(piece: Piece, name: str, offsets: Dims, sizes: Dims, wanted: Shapes) -> tuple[Dims, Move]:
    """Returns the shape of the inner tensor `name` in a new box, and the part that `piece` gives.

    `wanted` has the shapes of the target's inner tensors, if there is a target.
    """
    shape, lengths = list(piece.shapes[name]), list(piece.shapes[name])
    source, destination = [0] * len(shape), [0] * len(shape)
    taken = set()
    for dimension, (at, size) in enumerate(zip(offsets, sizes, strict=True)):
        start, extent = piece.offsets[dimension], piece.sizes[dimension]
        if (at, size) == (start, extent):
            continue
        inner = _follower(piece, name, dimension, sizes, wanted)
        if inner == SHARED:
            continue
        if inner is None or inner in taken:
            raise ValueError(f"its class cannot cut or join '{name}' along dimension {dimension}")
        taken.add(inner)
        first, end = max(at, start), min(at + size, start + extent)
        scaled = [n * shape[inner] for n in (first - start, first - at, end - first, size)]
        if any(n % extent for n in scaled):
            raise ValueError(
                f"indexes {first} to {end} of dimension {dimension} end within a block of '{name}'"
            )
        source[inner], destination[inner], lengths[inner], shape[inner] = (
            n // extent for n in scaled
        )
    return tuple(shape), Move(tuple(source), tuple(destination), tuple(lengths))
