"""Which boxes of the global tensor a DTensor's local tensor holds."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.distributed.tensor import DTensor

Dims = tuple[int, ...]
# The global indexes that a rank has along one dimension, in local order.
_Runs = list[range]


class LocalBox(NamedTuple):
    offsets: Dims
    local_offsets: Dims
    sizes: Dims


class _Cut(NamedTuple):
    """One mesh dimension's share of a tensor dimension."""

    dimension: int
    ranks: int
    place: int
    split_factor: int


def boxes_of(tensor: DTensor) -> Sequence[LocalBox]:
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return ()
    cuts = _cuts(tensor, coordinate, must_hold_value=True)
    return _boxes(tensor.shape, cuts, tensor._local_tensor.shape)


def extents_along(like: DTensor, dimension: int, extent: int) -> list[int]:
    """The lengths of the shards into which the placements of `like` cut `extent`."""
    origin = [0] * like.device_mesh.ndim
    cuts = [cut for cut in _cuts(like, origin) if cut.dimension == dimension]
    return list(_extents(extent, tuple(cuts)))


@functools.lru_cache(maxsize=1024)
def _extents(extent: int, cuts: tuple[_Cut, ...]) -> Dims:
    each = ([cut._replace(place=i) for i in range(cut.ranks)] for cut in _nested(list(cuts)))
    return tuple(sum(map(len, _select(extent, list(one)))) for one in itertools.product(*each))


def _cuts(
    tensor: DTensor, coordinate: Sequence[int], must_hold_value: bool = False
) -> tuple[_Cut, ...]:
    mesh = tensor.device_mesh
    cuts: dict[int, _Cut] = {}
    placement: Any
    for axis, placement in enumerate(tensor.placements):
        ranks = mesh.size(axis)
        if ranks == 1:
            continue
        if hasattr(placement, "dim") and not placement.is_partial():
            factor = int(getattr(placement, "split_factor", 1))
            cuts[axis] = _Cut(placement.dim % tensor.ndim, ranks, coordinate[axis], factor)
        elif must_hold_value and not placement.is_replicate():
            raise ValueError(
                f"a DTensor that is {placement!r} holds no part of its value; "
                "redistribute it to Shard or Replicate first"
            )
    ordered = list(cuts.values())
    order = getattr(tensor._spec, "shard_order", None)
    if order and len(cuts) > 1 and all(cut.split_factor == 1 for cut in ordered):
        axes = [axis for entry in order for axis in entry.mesh_dims]
        ordered = [cuts[axis] for axis in axes if axis in cuts]
    return tuple(ordered)


@functools.lru_cache(maxsize=4096)
def _boxes(shape: Dims, cuts: tuple[_Cut, ...], local_shape: Dims) -> Sequence[LocalBox]:
    # Uneven strided layouts have two readings. FSDP2 cuts what tensor parallelism left it, and
    # distribute_tensor goes from left to right.
    by_dimension = [[cut for cut in cuts if cut.dimension == d] for d in range(len(shape))]
    expected = []
    for reading in ([_nested(one) for one in by_dimension], by_dimension):
        runs = [_select(extent, one) for extent, one in zip(shape, reading, strict=True)]
        expected.append(tuple(sum(map(len, one)) for one in runs))
        if expected[-1] == local_shape or math.prod(expected[-1]) == 0 == math.prod(local_shape):
            return _product(runs)
    raise ValueError(
        f"the DTensor's local tensor has shape {list(local_shape)}, but its placements give this "
        f"rank {list(expected[0])} of {list(shape)}"
    )


def _nested(cuts: list[_Cut]) -> list[_Cut]:
    """Plain cuts in the order that the split factors stand for, if they stand for one."""
    order: list[_Cut] = []
    for cut in reversed(cuts):
        earlier = [math.prod(one.ranks for one in order[:end]) for end in range(len(order) + 1)]
        if cut.split_factor not in earlier:
            return cuts
        order.insert(earlier.index(cut.split_factor), cut._replace(split_factor=1))
    return order


def _select(extent: int, cuts: list[_Cut]) -> _Runs:
    runs = [range(extent)] if extent else []
    for cut in cuts:
        whole = range(sum(map(len, runs)))
        parts = (_piece(whole, part, cut.split_factor) for part in range(cut.split_factor))
        runs = [run for part in parts for run in _take(runs, _piece(part, cut.place, cut.ranks))]
    return runs


def _piece(whole: range, index: int, count: int) -> range:
    length = -(-len(whole) // count)
    return whole[index * length : (index + 1) * length]


def _take(runs: _Runs, positions: range) -> _Runs:
    starts = itertools.accumulate(map(len, runs), initial=0)
    taken = (
        run[max(positions.start - start, 0) : max(positions.stop - start, 0)]
        for run, start in zip(runs, starts, strict=False)
    )
    return [run for run in taken if run]


def _product(runs: list[_Runs]) -> list[LocalBox]:
    placed = [
        list(zip(one, itertools.accumulate(map(len, one), initial=0), strict=False)) for one in runs
    ]
    return [
        LocalBox(
            tuple(run.start for run, _ in corner),
            tuple(start for _, start in corner),
            tuple(len(run) for run, _ in corner),
        )
        for corner in itertools.product(*placed)
    ]
