"""Cuts and joins one leaf of a batch with PyTorch's operations, so that gradients flow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor
from torch.nn.attention.flex_attention import BlockMask

from shardkeep import _native
from shardkeep._state.dtensor_layout import extents_along
from shardkeep._state.value_codec import dtype_name


def outline(tensor: torch.Tensor) -> _native.Tensor:
    """Describes a tensor to the planner. A DTensor gives its smallest shard, so all ranks agree."""
    sizes = list(tensor.shape)
    if isinstance(tensor, DTensor):
        sizes = [min(extents_along(tensor, d, extent)) for d, extent in enumerate(sizes)]
    zeros = [0] * len(sizes)
    return _native.Tensor(dtype_name(tensor.dtype), sizes, [(zeros, sizes, zeros, 0, None)])


def split(leaf: Any, dimension: Any, count: int, masked: bool) -> list[Any]:
    if isinstance(leaf, BlockMask):
        return [_part_of_mask(leaf, index, count) for index in range(count)]
    local = leaf.to_local() if isinstance(leaf, DTensor) else leaf
    pieces = []
    for index in range(count):
        piece = _chunk(local, dimension, index, count)
        if masked:
            whole = torch.zeros_like(local)
            _chunk(whole, dimension, index, count).copy_(piece)
            piece = whole
        if isinstance(leaf, DTensor):
            extents = extents_along(leaf, dimension, leaf.shape[dimension])
            if not masked:
                extents = [_native.chunk_range(extent, index, count)[1] for extent in extents]
            piece = _spread(piece, leaf, dimension, extents)
        if piece.requires_grad and leaf.is_leaf:
            piece.retain_grad()
        pieces.append(piece)
    return pieces


def join(chunks: Sequence[Any], dimension: Any, masked: bool) -> torch.Tensor:
    first = chunks[0]
    for index, chunk in enumerate(chunks):
        if _home(chunk) != _home(first):
            raise ValueError(f"chunk 0 is {_home(first)}, but chunk {index} is {_home(chunk)}")
    parts = [chunk.to_local() if isinstance(chunk, DTensor) else chunk for chunk in chunks]
    if masked:
        parts = [_chunk(part, dimension, i, len(parts)) for i, part in enumerate(parts)]
    joined = torch.cat(parts, dimension)
    if not isinstance(first, DTensor):
        return joined
    each = [
        extents_along(c, dimension, c.shape[dimension]) for c in ([first] if masked else chunks)
    ]
    return _spread(joined, first, dimension, list(map(sum, zip(*each, strict=True))))


def common(values: Sequence[Any]) -> Any:
    for index, value in enumerate(values):
        if value is not values[0] and not _same(value, values[0]):
            raise ValueError(f"it is replicated, but chunk {index} differs from chunk 0")
    return values[0]


def _same(one: Any, other: Any) -> bool:
    """Compares two leaves, and takes NaN to be equal to NaN."""
    if isinstance(one, torch.Tensor) != isinstance(other, torch.Tensor):
        return False
    if isinstance(one, torch.Tensor):
        if (_home(one), one.dtype, one.shape) != (_home(other), other.dtype, other.shape):
            return False
    elif isinstance(one, np.ndarray) and one.shape != np.shape(other):
        return False
    equal = (one == other) | ((one != one) & (other != other))
    if isinstance(equal, DTensor):
        return bool(equal.full_tensor().all())
    return bool(equal.all() if hasattr(equal, "all") else equal)


def _home(tensor: torch.Tensor) -> str:
    if isinstance(tensor, DTensor):
        return f"a DTensor that is {list(tensor.placements)} on {tensor.device_mesh}"
    return f"a tensor on {tensor.device}"


def _chunk(tensor: torch.Tensor, dimension: int, index: int, count: int) -> torch.Tensor:
    return tensor.narrow(dimension, *_native.chunk_range(tensor.shape[dimension], index, count))


def _spread(local: torch.Tensor, like: DTensor, dimension: int, extents: list[int]) -> DTensor:
    """Wraps `local` as a DTensor. `extents` has the lengths of all shards along `dimension`."""
    shape = list(like.shape)
    shape[dimension] = sum(extents)
    expected = extents_along(like, dimension, shape[dimension])
    if expected != extents:
        raise ValueError(
            f"the ranks would hold {extents} along dimension {dimension}, where a DTensor's hold "
            f"{expected}; choose sizes that divide evenly"
        )
    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(
        local, like.device_mesh, like.placements, shape=torch.Size(shape), stride=stride
    )


def _part_of_mask(mask: BlockMask, index: int, count: int) -> BlockMask:
    offset, _ = _native.chunk_range(mask.kv_num_blocks.shape[0], index, count)
    tables: list[Any] = [
        None if table is None else _chunk(table, 0, index, count)
        for table in (
            mask.kv_num_blocks,
            mask.kv_indices,
            mask.full_kv_num_blocks,
            mask.full_kv_indices,
        )
    ]
    # Older releases of PyTorch lack the option, and their masks always have those tables.
    options: Any = {"compute_q_blocks": False} if mask.q_indices is None else {}
    return BlockMask.from_kv_blocks(
        tables[0],
        tables[1],
        tables[2],
        tables[3],
        BLOCK_SIZE=mask.BLOCK_SIZE,
        mask_mod=_shifted(mask.mask_mod, offset),
        seq_lengths=mask.seq_lengths,
        **options,
    )


def _shifted(mask_mod: Callable[..., Any], offset: int) -> Callable[..., Any]:
    # FlexAttention counts the function's parameters, so it cannot be a partial.
    def shifted(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return mask_mod(batch + offset, head, query, key)

    return shifted
