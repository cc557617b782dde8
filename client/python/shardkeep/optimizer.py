"""Loads an optimizer's state without an optimizer, and shards it over the ranks."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed._shard.metadata import ShardMetadata
from torch.distributed._shard.sharded_tensor import (
    Shard,
    ShardedTensor,
    ShardedTensorMetadata,
    TensorProperties,
)
from torch.distributed.checkpoint import optimizer as _torch_dcp
from torch.distributed.checkpoint._storage_utils import _storage_setup
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader
from torch.distributed.tensor import DTensor

from shardkeep import _native
from shardkeep._dcp import routing
from shardkeep._dcp.dcp_format import AnyFormatLoad
from shardkeep._dcp.reader import reader_for
from shardkeep._dcp.routing import PathLike
from shardkeep._restore import allocation
from shardkeep._restore.assembly import Deferred
from shardkeep._restore.saved_tree import Node
from shardkeep._restore.target import Target
from shardkeep._runtime.calls import Call, collective
from shardkeep._state.dtensor_layout import Dims
from shardkeep._state.sharding import Sharded
from shardkeep._state.value_codec import dtype_named

__all__ = ["load_sharded_optimizer_state_dict"]


class _Slice(NamedTuple):
    """Describes the part of a parameter that tensor parallelism gives to this rank."""

    shape: Dims
    offsets: Dims
    sizes: Dims


@collective("load")
def load_sharded_optimizer_state_dict(
    model_state_dict: Mapping[str, Any],
    optimizer_key: str,
    storage_reader: StorageReader | PathLike,
    planner: LoadPlanner | None = None,
    *,
    weights_only: bool | None = None,
) -> dict[str, Any]:
    """Loads an optimizer's state as ShardedTensors. Every rank must call it.

    Values and tensors of one element are loaded whole. Other tensors are sharded along dimension 0.
    With no process group, everything is loaded whole.

    Args:
        model_state_dict: The model's state dict. If it has nested ShardedTensors (FSDP inside
            tensor parallelism), each result is this rank's slice, sharded over its data-parallel
            group.
        optimizer_key: The top-level key under which the optimizer was saved.
        storage_reader: A reader, or the checkpoint's folder.
        planner: With a planner other than `DefaultLoadPlanner`, DCP makes the load.
        weights_only: The same as for `load`.

    Returns:
        `{optimizer_key: state}`, or an empty dict if the checkpoint has no such key.
    """
    reader: Any = storage_reader
    is_path = isinstance(storage_reader, str | os.PathLike)
    route = routing.for_load(reader if is_path else None, None if is_path else reader, planner)
    call = Call.current()
    if route.needs_dcp:
        call.delegated_to_dcp = True
        routing.warn_of_fallback("load", route)
        reader = _storage_setup(None, reader, reader=True) if is_path else reader
        reader, _ = reader_for(route, None, reader, weights_only)
        state: Any = model_state_dict
        return _torch_dcp.load_sharded_optimizer_state_dict(state, optimizer_key, reader, planner)

    def plan(target: Target) -> Deferred:
        slices, group = _slices_of(model_state_dict)
        node = target.saved.root.children.get(optimizer_key)
        if node is None:
            return dict
        inner = target.rebuild(node, _Sharder(target, slices, group).allocate, own_only=False)
        return lambda: {optimizer_key: inner()}

    job = AnyFormatLoad(route.path, plan, call, weights_only=weights_only)
    loaded: dict[str, Any] = job.conclude(lambda state, _: state)
    return loaded


def _slices_of(model_state_dict: Mapping[str, Any]) -> tuple[dict[str, _Slice], Any]:
    """Returns the slices by parameter name, and their data-parallel group or None."""
    slices, group = {}, None
    for name, value in model_state_dict.items():
        shards = value.local_shards() if isinstance(value, ShardedTensor) else []
        if any(isinstance(shard.tensor, DTensor) for shard in shards):
            raise ValueError(f"'{name}' is a ShardedTensor of DTensors; use load for its optimizer")
        if any(isinstance(shard.tensor, ShardedTensor) for shard in shards):
            if len(shards) > 1:
                raise ValueError(f"this rank has {len(shards)} slices of '{name}', and needs one")
            box, inner = shards[0].metadata, shards[0].tensor
            slices[name] = _Slice(tuple(value.size()), (*box.shard_offsets,), (*box.shard_sizes,))
            group = inner._process_group  # type: ignore[attr-defined]
    return slices, group


class _Sharder:
    def __init__(self, target: Target, slices: dict[str, _Slice], group: Any) -> None:
        self._target = target
        self._slices = slices
        self._group = group or dist.group.WORLD
        self._device = torch.device(allocation.group_device())
        self._cuts: dict[object, Any] = {}

    def allocate(self, node: Node) -> Any:
        if self._group is None or any(one.per_rank for one in node.lineage()):
            return self._target.allocate_whole(node)
        parameter = self._slices.get(str(node.path[2])) if len(node.path) > 2 else None
        parameter = parameter or _Slice(node.shape, (0,) * len(node.shape), node.shape)
        if (node.shape, parameter) not in self._cuts:
            self._cuts[node.shape, parameter] = self._cut(node.shape, parameter)
        corner, sizes, shards, own = self._cuts[node.shape, parameter]
        if not shards:
            return self._target.allocate_whole(node)
        dtype = dtype_named(node.dtype)
        local = [
            Shard(torch.empty(box.shard_sizes, dtype=dtype, device=self._device), box)
            for box in own
        ]
        placed = [
            (tuple(map(sum, zip(corner, one.metadata.shard_offsets, strict=True))), one.tensor)
            for one in local
        ]
        self._target.reads.add_shards(node.path, node, Sharded(dtype, node.shape, placed))
        metadata = ShardedTensorMetadata(shards, torch.Size(sizes), TensorProperties(dtype))
        return ShardedTensor._init_from_local_shards_and_global_metadata(
            local, metadata, process_group=self._group
        )

    def _cut(self, shape: Dims, parameter: _Slice) -> tuple[Any, ...]:
        """Returns the slice's offsets and sizes, all shards within it, and this rank's shards."""
        ranks = dist.get_process_group_ranks(self._group)
        (corner, sizes), boxes = _native.cut_optimizer_tensor(shape, *parameter, len(ranks))
        shards = {
            rank: ShardMetadata(
                [one - start for one, start in zip(offsets, corner, strict=True)],
                list(lengths),
                f"rank:{rank}/{self._device_of(rank)}",
            )
            for rank, (offsets, lengths) in zip(ranks, boxes, strict=False)
            if lengths[0]
        }
        own = [shards[dist.get_rank()]] if dist.get_rank() in shards else []
        return corner, sizes, list(shards.values()), own

    def _device_of(self, rank: int) -> str:
        if self._device.type == "cpu":
            return "cpu"
        own = rank == dist.get_rank()
        return f"cuda:{torch.cuda.current_device() if own else rank % torch.cuda.device_count()}"


def __getattr__(name: str) -> Any:
    return getattr(_torch_dcp, name)
