"""Provides storage readers through which DCP, with any load planner, reads Shardkeep's folders."""

import contextlib
import dataclasses
import functools
import io
import math
import os
import pickle
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.metadata import BytesStorageMetadata, Metadata, StorageMeta
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader

from shardkeep import _native
from shardkeep._dcp import buckets, dcp_format, routing, stored_files
from shardkeep._dcp.dcp_format import AnyFormatLoad
from shardkeep._dcp.metadata import MetadataBuilder
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import CheckpointError, failure
from shardkeep._restore import allocation, selection
from shardkeep._restore.assembly import Deferred
from shardkeep._restore.read_request import ReadRequest
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._restore.target import Target
from shardkeep._runtime import pending_saves
from shardkeep._state.sharding import Sharded
from shardkeep._state.value_codec import PlannerBytes, dtype_named

_BATCH_BYTES = 256 << 20
# This much of a manifest holds the checkpoint's id.
_COMMIT_BYTES = 4096


class ShardkeepReader(routing.LocalFolder, StorageReader):
    """A `StorageReader` with which DCP's own `load` can read a checkpoint of Shardkeep's.

    Each rank reads by itself, with no coordinator, and verifies the checksums. `weights_only` means
    the same as for `shardkeep.load`.
    """

    def __init__(self, path: PathLike, *, weights_only: bool | None = None) -> None:
        self.path = path
        self.weights_only = weights_only

    def _load(self, plan: Any) -> Any:
        def checked(target: Target) -> Deferred:
            if target.saved.id != self._id:
                raise failure("ABORTED", f"{self.path} was saved to again during the load")
            finish: Deferred = plan(target)
            return finish

        path = routing.native_path(self.path)
        # A lease from each of thousands of ranks would swamp the folder.
        protect = self._rank == 0
        return AnyFormatLoad(
            path, checked, None, self._rank, weights_only=self.weights_only, protect=protect
        ).run()[0]

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        self._rank = dist.get_rank() if dist.is_initialized() else 0
        path = routing.native_path(self.path)
        pending_saves.await_saves(path)
        tree, layouts = _native.read_metadata(path, self._rank)
        self._id = tree.id
        nodes: dict[int, Node] = {}

        def placeholder(target: Target, node: Node) -> torch.Tensor:
            # To DCP a tuple is one value, and so is any tensor in it.
            if any(one.kind is Kind.TUPLE or one.tag.startswith("deque") for one in node.lineage()):
                return target.allocate_whole(node)
            tensor = allocation.whole(node, "meta")
            nodes[id(tensor)] = node
            return tensor

        def plan(target: Target) -> Deferred:
            inner = selection.plan(None, False, placeholder)(target)

            def finish() -> object:
                for request in target.reads.requests:
                    request.decode = functools.partial(_or_refusal, dataclasses.replace(request))
                return inner()

            return finish

        # DCP names the parts of some values, such as param_groups, so all values are read here.
        self._leaves, paths = flatten_state_dict(self._load(plan))
        self._nodes = {name: nodes[id(v)] for name, v in self._leaves.items() if id(v) in nodes}
        builder = MetadataBuilder(layouts)
        tables = {
            name: builder.describe(self._nodes[name])
            if name in self._nodes
            else BytesStorageMetadata()
            for name in self._leaves
        }
        return Metadata(tables, paths, storage_meta=StorageMeta(os.fspath(self.path), self._id))

    def set_up_storage_reader(self, metadata: Metadata, *args: Any, **kwargs: Any) -> None:
        """Does nothing, because `read_metadata` has already prepared the reader."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        for item in (item for item in plan.items if item.type is LoadItemType.BYTE_IO):
            file, value = io.BytesIO(), self._leaves[item.storage_index.fqn]
            if isinstance(value, pickle.UnpicklingError):
                raise value
            if isinstance(value, PlannerBytes):
                file.write(value.data)
            else:
                torch.save(value, file)
            file.seek(0)
            planner.load_bytes(item, file)
        for batch in self._batches(plan):
            # A planner may hand out one buffer again and again, so it gets the pieces one by one.
            for item, piece in zip(batch, self._read(batch), strict=True):
                destination = planner.resolve_tensor(item).detach()
                if destination.shape != piece.shape:
                    raise ValueError(
                        f"the planner gave shape {list(destination.shape)} for a piece of "
                        f"'{item.storage_index.fqn}' that has {list(piece.shape)}"
                    )
                planner.commit_tensor(item, destination.copy_(piece))
        done: torch.futures.Future[None] = torch.futures.Future()
        done.set_result(None)
        return done

    def _batches(self, plan: LoadPlan) -> Iterator[list[ReadItem]]:
        batch: list[ReadItem] = []
        size = 0
        for item in (item for item in plan.items if item.type is not LoadItemType.BYTE_IO):
            batch.append(item)
            dtype = dtype_named(self._nodes[item.storage_index.fqn].dtype)
            size += math.prod(item.lengths) * dtype.itemsize
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _read(self, batch: list[ReadItem]) -> list[torch.Tensor]:
        tensors: dict[Node, Sharded] = {}
        pieces = []
        for item in batch:
            node = self._nodes[item.storage_index.fqn]
            sharded = tensors.setdefault(node, Sharded(dtype_named(node.dtype), node.shape, []))
            corner = zip(item.storage_index.offset or (), item.storage_offsets, strict=True)
            pieces.append(torch.empty(item.lengths, dtype=sharded.dtype, device="cpu"))
            sharded.shards.append((tuple(map(sum, corner)), pieces[-1]))

        def plan(target: Target) -> Deferred:
            for node, sharded in tensors.items():
                target.reads.add_shards(node.path, node, sharded)
            return lambda: None

        self._load(plan)
        return pieces


def _or_refusal(request: ReadRequest) -> object:
    """Returns the value or its UnpicklingError, which then fails only a load that asks for it."""
    try:
        return request.value()
    except pickle.UnpicklingError as error:
        return error


def _is_shardkeep_checkpoint(path: PathLike) -> bool:
    folder = routing.route_of(path).path
    return bool(folder) and dcp_format.format_of(folder) == "shardkeep"


def _is_ours_behind_fsspec(route: routing.Route) -> bool:
    """Returns whether fsspec finds a checkpoint of Shardkeep's, which Shardkeep finds as well."""
    start = buckets.read_as_dcp_would(route.url, route.storage, ".metadata", _COMMIT_BYTES)
    if not start or not _native.is_own_manifest(start):
        return False
    with contextlib.suppress(CheckpointError):
        own = _native.StoredFile(routing.native_path(route.url) + b"/.metadata")
        if own.size >= len(start) and own.read(0, len(start)) == start:
            return True
    raise ValueError(
        f"{route.url} is in Shardkeep's format, which cannot be read with {route.needs_dcp}; give "
        "the server and the credentials in the environment"
    )


class FileSystemReader(dcp.FileSystemReader):
    """DCP's `FileSystemReader`, extended to open Shardkeep's checkpoints as well as DCP's."""

    _ours: ShardkeepReader | None = None
    _weights_only: bool | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        pending_saves.await_saves(os.fsencode(self.path))
        ours = ShardkeepReader(self.path, weights_only=self._weights_only)
        self._ours = ours if _is_shardkeep_checkpoint(self.path) else None
        if _native.is_object_url(os.fsencode(self.path)):
            self.fs = stored_files.Bucket()
        return ours.read_metadata() if self._ours else super().read_metadata(*args, **kwargs)

    def set_up_storage_reader(self, metadata: Metadata, *args: Any, **kwargs: Any) -> None:
        if self._ours is None:
            super().set_up_storage_reader(metadata, *args, **kwargs)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        read = self._ours.read_data if self._ours else super().read_data
        return read(plan, planner)


def reader_for(
    route: routing.Route, checkpoint_id: PathLike | None, reader: Any, weights_only: bool | None
) -> tuple[Any, bool]:
    """Returns the reader for a load that DCP makes, and whether the checkpoint is Shardkeep's."""
    if route.path:
        pending_saves.await_saves(route.path)
    if isinstance(reader, ShardkeepReader):
        return reader, True
    if route.path and not route.custom_storage and not dcp_format.is_dcp_checkpoint(route.path):
        return ShardkeepReader(os.fsdecode(route.path), weights_only=weights_only), True
    if route.url and not route.custom_storage and _is_ours_behind_fsspec(route):
        return ShardkeepReader(route.url, weights_only=weights_only), True
    is_ours = (
        isinstance(reader, dcp.FileSystemReader)
        and not route.url
        and _is_shardkeep_checkpoint(checkpoint_id or reader.path)
    )
    if isinstance(reader, FileSystemReader):
        reader._weights_only = weights_only
    elif is_ours:
        raise TypeError(
            f"a {type(reader).__qualname__} cannot read Shardkeep's checkpoints; derive it from "
            "shardkeep.FileSystemReader"
        )
    if weights_only and not is_ours:
        raise ValueError(
            f"weights_only=True cannot be kept with {route.needs_dcp}: DCP would make the load, "
            "and it unpickles any object"
        )
    return reader, is_ours
