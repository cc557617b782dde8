"""Which boxes of the global tensor a DTensor's local tensor holds.

A `_StridedShard` has two readings, which differ for some uneven sizes. In the *nested* reading,
FSDP2 cuts the shard that tensor parallelism left it. In the *left-to-right* reading,
`distribute_tensor` applies each placement in turn. The local shape tells them apart on nearly every
rank. Where it does not, the nested reading is taken for tensors that FSDP2 has laid out.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.distributed._composable_state import _module_state_mapping
from torch.distributed.tensor import DTensor

Dims = tuple[int, ...]
# These ranges are the global indexes that a rank has along one dimension, in local order.
_Runs = list[range]


class LocalBox(NamedTuple):
    offsets: Dims
    local_offsets: Dims
    sizes: Dims


class _Cut(NamedTuple):
    """Describes how one mesh dimension splits a tensor dimension, and which part a rank gets."""

    dimension: int
    ranks: int
    place: int
    split_factor: int


def boxes_of(tensor: DTensor) -> Sequence[LocalBox]:
    """Returns the boxes of the global tensor that this rank holds."""
    readings = _readings(tensor)
    return readings[0] if len(readings) == 1 or follows_fsdp(tensor) else readings[1]


def layout_of(tensor: DTensor) -> object:
    """Returns a value that is equal for DTensors that are sharded alike."""
    return tensor.device_mesh, tensor.placements, tensor.shape


def is_ambiguous(tensor: DTensor) -> bool:
    """Returns whether both readings fit this rank's local shape, but give it different elements."""
    strided = any(hasattr(one, "split_factor") for one in tensor.placements)
    return strided and len(_readings(tensor)) > 1


def is_padded_by_fsdp(tensor: DTensor) -> bool:
    """Returns whether the shard's memory is padded to the first shard's size, as FSDP2 does."""
    local, cuts = tensor._local_tensor, _cuts(tensor, tensor.device_mesh.get_coordinate() or ())
    first = [cut._replace(place=0) if cut.split_factor > 1 else cut for cut in cuts]
    padded = math.prod(_lengths(_runs(tensor.shape, _nest(tuple(first)))))
    held = local.untyped_storage().nbytes() // local.element_size()
    return local.numel() < held == padded


def follows_fsdp(tensor: DTensor) -> bool:
    """Returns whether the tensor is a parameter of FSDP2, or has the same layout as one."""
    if is_padded_by_fsdp(tensor):
        return True
    parameters = (one for module in list(_module_state_mapping) for one in module.parameters())
    layout = layout_of(tensor)
    return any(isinstance(one, DTensor) and layout_of(one) == layout for one in parameters)


def is_uneven(tensor: DTensor) -> bool:
    cuts = _cuts(tensor, [0] * tensor.device_mesh.ndim)
    ranks = (math.prod(cut.ranks for cut in cuts if cut.dimension == d) for d in range(tensor.ndim))
    return any(extent % count for extent, count in zip(tensor.shape, ranks, strict=True))


def shard_lengths(tensor: DTensor) -> tuple[Dims, ...]:
    """Returns, for each dimension, the lengths of all ranks' non-empty boxes in global order."""
    return _shard_lengths(tensor.shape, _nest(_cuts(tensor, [0] * tensor.device_mesh.ndim)))


@functools.lru_cache(maxsize=1024)
def _shard_lengths(shape: Dims, cuts: tuple[_Cut, ...]) -> tuple[Dims, ...]:
    lengths = []
    for dimension, extent in enumerate(shape):
        along = (cut for cut in cuts if cut.dimension == dimension)
        each = ([cut._replace(place=i) for i in range(cut.ranks)] for cut in along)
        runs = [run for one in itertools.product(*each) for run in _select(extent, list(one))]
        lengths.append(tuple(map(len, sorted(runs, key=lambda run: run.start))))
    return tuple(lengths)


def extents_along(like: DTensor, dimension: int, extent: int) -> list[int]:
    """Returns the lengths of the shards into which the placements of `like` cut `extent`."""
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


def _readings(tensor: DTensor) -> Sequence[Sequence[LocalBox]]:
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return [()]
    cuts = _cuts(tensor, coordinate, must_hold_value=True)
    # PyTorch clears this flag where a view made the stride, which then stands for no nesting.
    may_nest = getattr(tensor._spec, "use_strided_shard_as_shard_order", True) is not False
    return _fitting(tensor.shape, cuts, tensor._local_tensor.shape, may_nest)


@functools.lru_cache(maxsize=4096)
def _fitting(
    shape: Dims, cuts: tuple[_Cut, ...], local_shape: Dims, may_nest: bool
) -> Sequence[Sequence[LocalBox]]:
    """Returns the boxes under each reading that gives the local shape, the nested one first."""
    nested, in_turn = _runs(shape, _nest(cuts)), _runs(shape, cuts)
    readings = [nested, in_turn] if may_nest and nested != in_turn else [in_turn]
    if math.prod(local_shape) == 0 and any(0 in _lengths(runs) for runs in readings):
        return [()]
    if fitting := [_product(runs) for runs in readings if _lengths(runs) == local_shape]:
        return fitting
    raise ValueError(
        f"the DTensor's local tensor has shape {list(local_shape)}, but its placements give this "
        f"rank {list(_lengths(readings[0]))} of {list(shape)}"
    )


def _runs(shape: Dims, cuts: tuple[_Cut, ...]) -> list[_Runs]:
    return [
        _select(extent, [cut for cut in cuts if cut.dimension == dimension])
        for dimension, extent in enumerate(shape)
    ]


def _lengths(runs: list[_Runs]) -> Dims:
    return tuple(sum(map(len, one)) for one in runs)


def _nest(cuts: tuple[_Cut, ...]) -> tuple[_Cut, ...]:
    dimensions = sorted({cut.dimension for cut in cuts})
    each = (_nested([cut for cut in cuts if cut.dimension == d]) for d in dimensions)
    return tuple(itertools.chain.from_iterable(each))


def _nested(cuts: list[_Cut]) -> list[_Cut]:
    """Turns strided cuts into plain cuts, in the order that their split factors imply, if any."""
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
    return _joined(runs)


def _joined(runs: _Runs) -> _Runs:
    joined: _Runs = []
    for run in runs:
        if joined and joined[-1].stop == run.start:
            run = range(joined.pop().start, run.stop)
        joined.append(run)
    return joined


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
