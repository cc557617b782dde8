"""Reduces every kind of PyTorch tensor to a global shape and the local tensors that it holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.tensor import DTensor
from torch.nn.parameter import is_lazy

from shardkeep import _native
from shardkeep._state import subclasses
from shardkeep._state.dtensor_layout import Dims, boxes_of
from shardkeep._state.value_codec import dtype_name

Shard = tuple[Dims, torch.Tensor]
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_BOX_ATTRIBUTES = ("global_offsets", "local_offsets", "local_sizes")


@dataclass(slots=True)
class Sharded:
    dtype: torch.dtype
    shape: Dims
    # Each local tensor comes with its offsets in the global tensor.
    shards: list[Shard]

    def to_native(self, steady: bool = False) -> _native.Tensor:
        """Returns the native tensor. All shards must be addressable, and must outlive its use."""
        shards = [
            (offsets, local.shape, local.stride(), local.data_ptr(), _stream_of(local))
            for offsets, local in self.shards
        ]
        return _native.Tensor(dtype_name(self.dtype), self.shape, shards, steady)


def _stream_of(local: torch.Tensor) -> int | None:
    # The public call builds a Stream object, which costs more than the rest of a tensor's encoding.
    return torch._C._cuda_getCurrentRawStream(local.get_device()) if local.is_cuda else None


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) or hasattr(type(value), "__create_write_items__")


def is_plain(value: Any) -> bool:
    """Tests quickly for the commonest tensors: unsharded, addressable and without attributes."""
    return type(value) in _PLAIN_TYPES and not value.__dict__ and is_addressable(value)


def whole(local: torch.Tensor) -> Sharded:
    return Sharded(local.dtype, local.shape, [((0,) * local.ndim, local)])


def is_dense(local: torch.Tensor) -> bool:
    """Returns whether the tensor is one strided array, and not sparse, quantized or a wrapper."""
    wraps = type(local).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return local.layout == torch.strided and not (wraps or local.is_quantized or local.is_nested)


def is_addressable(local: torch.Tensor) -> bool:
    """Returns whether the C++ library can use the tensor's memory directly."""
    reachable = local.is_cpu or (local.is_cuda and torch.version.hip is None)
    return reachable and is_dense(local) and not (local.is_conj() or local.is_neg())


def is_whole(tensor: Any) -> bool:
    """Returns false for an object that stands for a tensor that is spread over ranks."""
    hooked = hasattr(tensor, "__create_write_items__")
    return not (hooked or isinstance(tensor, ShardedTensor) or _has_boxes(tensor))


def _has_boxes(tensor: object) -> bool:
    return hasattr(tensor, "global_shape") and all(hasattr(tensor, one) for one in _BOX_ATTRIBUTES)


def unwrap(local: torch.Tensor) -> torch.Tensor:
    """Looks through subclasses that only wrap one tensor, as float8 training's weights do."""
    if isinstance(local, AsyncCollectiveTensor):
        return unwrap(local.wait())
    if hasattr(local, "__tensor_flatten__") and not is_dense(local):
        inner = [getattr(local, name) for name in local.__tensor_flatten__()[0]]
        if len(inner) == 1 and (inner[0].shape, inner[0].dtype) == (local.shape, local.dtype):
            return unwrap(inner[0])
    return local


def local_of(tensor: Any) -> Any:
    """Returns this rank's local tensor of a DTensor, or any other tensor itself, unwrapped."""
    local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return local if type(local) in _PLAIN_TYPES or not is_whole(local) else unwrap(local)


def identity(tensor: Any) -> object:
    """Returns a value that is equal for tied tensors, even on the meta device."""
    local = local_of(tensor)
    if subclasses.is_composite(local):
        return tuple(map(identity, subclasses.leaves(local).values()))
    if is_lazy(local) or not (is_whole(local) and is_dense(local)):
        return id(tensor)
    memory = local.untyped_storage()._cdata, local.storage_offset()
    return memory, local.dtype, local.shape, local.stride()


def region(tensor: torch.Tensor, offsets: Sequence[int], sizes: Sequence[int]) -> torch.Tensor:
    return tensor[tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))]


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
        dense = tensor.detach().cpu().contiguous()
        return dense.as_strided((tensor.numel(),), (1,)).view(torch.uint8)

    return torch.equal(bytes_of(first), bytes_of(second))


def sharded_of(name: str, tensor: Any, loading: bool) -> Sharded:
    """Returns this rank's shards of `tensor`. They share their memory with it."""
    if is_plain(tensor):
        return whole(tensor)
    if type(tensor) is DTensor and is_plain(local := tensor._local_tensor):
        return Sharded(local.dtype, tensor.shape, _views(local, boxes_of(tensor)))
    if is_whole(tensor):
        return whole(unwrap(tensor))
    if isinstance(tensor, ShardedTensor):
        shards = [
            (_shift(offsets, outer.metadata.shard_offsets), local)
            for outer in tensor.local_shards()
            for offsets, local in sharded_of(name, outer.tensor, loading).shards
        ]
        return Sharded(tensor.dtype, tuple(tensor.size()), shards)
    if isinstance(tensor, DTensor) and is_whole(tensor._local_tensor):
        shards = _views(unwrap(tensor._local_tensor), boxes_of(tensor))
        return Sharded(tensor.dtype, tuple(tensor.shape), shards)
    if _has_boxes(tensor):
        boxes = zip(tensor.global_offsets, tensor.local_offsets, tensor.local_sizes, strict=True)
        return Sharded(tensor.dtype, tuple(tensor.global_shape), _views(unwrap(tensor), boxes))
    return _from_hooks(name, tensor, loading)


def _shift(offsets: Dims, by: Sequence[int]) -> Dims:
    return tuple(one + other for one, other in zip(offsets, by, strict=True))


def _views(local: torch.Tensor, boxes: Iterable[tuple[Dims, Dims, Dims]]) -> list[Shard]:
    shards = []
    for offsets, starts, sizes in boxes:
        view = local
        if sizes != local.shape:
            view = local.detach()
            for dimension, (start, size) in enumerate(zip(starts, sizes, strict=True)):
                if size != view.shape[dimension]:
                    view = view.narrow(dimension, start, size)
        shards.append((tuple(offsets), view))
    return shards


def _from_hooks(name: str, tensor: Any, loading: bool) -> Sharded:
    items = tensor.__create_write_items__(name, tensor)
    if any(item.tensor_data is None for item in items):
        raise ValueError("its __create_write_items__ gave an item that is not a tensor's")
    if loading:
        chunks = tensor.__create_chunk_list__()
        indexes = [MetadataIndex(name, chunk.offsets, i) for i, chunk in enumerate(chunks)]
    else:
        chunks = [item.tensor_data.chunk for item in items]
        indexes = [item.index for item in items]
    shards = []
    for chunk, index in zip(chunks, indexes, strict=True):
        local = unwrap(tensor.__get_tensor_shard__(index))
        if tuple(local.shape) != tuple(chunk.sizes):
            raise ValueError(
                f"its chunk at {list(chunk.offsets)} has sizes {list(chunk.sizes)}, but "
                f"__get_tensor_shard__ gave a tensor of shape {list(local.shape)}"
            )
        shards.append((tuple(chunk.offsets), local))
    if not items:
        return Sharded(tensor.dtype, tuple(tensor.size()), shards)
    return Sharded(items[0].tensor_data.properties.dtype, tuple(items[0].tensor_data.size), shards)
