"""Describes parts of a tensor that no PyTorch class describes, such as a ZeRO partition."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import torch
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from shardkeep import _native

K = TypeVar("K")


class LocalShards:
    """Stands in a state dict for a tensor of which this rank holds some rectangular parts.

    A save reads the parts, and a load fills them in place.

    Args:
        shape: The shape of the whole tensor.
        dtype: The dtype of the tensor and of each part.
        shards: Pairs of a part's offsets in the whole tensor and the local tensor that holds it.
            A rank may have no parts.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        shards: Iterable[tuple[Sequence[int], torch.Tensor]],
    ) -> None:
        self.shape = torch.Size(shape)
        self.dtype = dtype
        self.shards = [(torch.Size(offsets), local) for offsets, local in shards]
        for _, local in self.shards:
            if local.dtype != dtype:
                raise ValueError(f"a shard has the dtype {local.dtype}, and the tensor has {dtype}")

    def size(self) -> torch.Size:
        """Returns the shape of the whole tensor."""
        return self.shape

    # DCP defines these three methods for custom tensors, and Shardkeep reads them too.

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        return [ChunkStorageMetadata(offsets, local.shape) for offsets, local in self.shards]

    def __create_write_items__(self, name: str, _: object) -> list[WriteItem]:
        properties = TensorProperties(self.dtype)
        return [
            WriteItem(
                MetadataIndex(name, chunk.offsets, position),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for position, chunk in enumerate(self.__create_chunk_list__())
        ]

    def __get_tensor_shard__(self, index: MetadataIndex) -> torch.Tensor:
        # The position is only a hint, which DCP's planner may have changed.
        for offsets, local in (*self.shards[index.index or 0 :][:1], *self.shards):
            if offsets == index.offset:
                return local
        raise ValueError(f"'{index.fqn}' has no shard at {index.offset}")


class FlatShard(LocalShards):
    """Stands in a state dict for a tensor of which this rank holds one flat range.

    The checkpoint has the tensor in its own shape, so it loads into any other cut.

    Args:
        local: A tensor of one dimension with the elements of the range. It may be empty.
        shape: The shape of the whole tensor.
        start: The position of the range's first element in the flattened whole tensor.
    """

    def __init__(self, local: torch.Tensor, shape: Sequence[int], start: int) -> None:
        start, count = operator.index(start), local.numel()
        if local.ndim != 1:
            raise ValueError(f"a flat shard has one dimension, not the shape {list(local.shape)}")
        if count and not 0 <= start <= math.prod(shape) - count:
            raise ValueError(
                f"the elements {start} to {start + count} lie outside a tensor of shape "
                f"{list(shape)}; leave out any padding"
            )
        boxes = _native.boxes_of_range(tuple(shape), start, start + count) if count else []
        shards = [
            (offsets, local.detach().narrow(0, first - start, math.prod(sizes)).view(sizes))
            for offsets, sizes, first in boxes
        ]
        super().__init__(shape, local.dtype, shards)


def flat_shards(
    partition: torch.Tensor, shapes: Mapping[K, Sequence[int]], start: int
) -> dict[K, FlatShard]:
    """Describes this rank's partition of a flat buffer in which tensors lie back to back.

    Args:
        partition: A tensor of one dimension with this rank's elements of the buffer. Any elements
            beyond the last tensor are padding, which is neither saved nor loaded.
        shapes: The shape of each tensor by its name, in the order of the buffer.
        start: The position of the partition's first element in the buffer.

    Returns:
        A `FlatShard` for each name. It is empty if this rank holds nothing of that tensor.
    """
    if start < 0:
        raise ValueError(f"start is {start}, and cannot be negative")
    shards = {}
    # This is where the next tensor begins, counted from the start of the partition.
    begin = -operator.index(start)
    for name, shape in shapes.items():
        end = begin + math.prod(shape)
        shards[name] = FlatShard(partition[max(begin, 0) : max(end, 0)], shape, max(-begin, 0))
        begin = end
    return shards
