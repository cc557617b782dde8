"""Lets DCP, with any load planner, read what Shardkeep can."""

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

from shardkeep import _allocate, _dcp_checkpoint, _native, _pending, _routing, _selection
from shardkeep._errors import failure
from shardkeep._load import Load
from shardkeep._metadata import Describer
from shardkeep._routing import PathLike
from shardkeep._saved import Kind, Node
from shardkeep._shards import Sharded
from shardkeep._target import Finish, Target
from shardkeep._values import dtype_named
from shardkeep._wants import Want

_BATCH_BYTES = 256 << 20


class ShardkeepReader(StorageReader):
    """A StorageReader for Shardkeep's folders. Each rank reads alone, and checks the checksums."""

    def __init__(self, path: PathLike, *, weights_only: bool | None = None) -> None:
        self.path = path
        self.weights_only = weights_only

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        self.path = checkpoint_id or self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return not _routing.local_path(checkpoint_id).foreign

    def _load(self, plan: Any) -> Any:
        def checked(target: Target) -> Finish:
            if target.saved.id != self._id:
                raise failure("ABORTED", f"{self.path} was saved to again during the load")
            finish: Finish = plan(target)
            return finish

        path = _routing.only_local(self.path)
        # A lease from each of thousands of ranks would swamp the folder.
        protect = self._rank == 0
        return Load(
            path, checked, None, self._rank, weights_only=self.weights_only, protect=protect
        ).run()[0]

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        self._rank = dist.get_rank() if dist.is_initialized() else 0
        path = _routing.only_local(self.path)
        _pending.await_saves(path)
        tree, layouts = _native.read_metadata(path, self._rank)
        self._id = tree.id
        nodes: dict[int, Node] = {}

        def stand_in(target: Target, node: Node) -> torch.Tensor:
            # To DCP a tuple is one value, and so is any tensor in it.
            if any(one.kind is Kind.TUPLE or one.tag.startswith("deque") for one in node.lineage()):
                return target.allocate_whole(node)
            tensor = _allocate.whole(node, "meta")
            nodes[id(tensor)] = node
            return tensor

        def plan(target: Target) -> Finish:
            inner = _selection.plan(None, False, stand_in)(target)

            def finish() -> object:
                for want in target.wants.all:
                    want.decode = functools.partial(_or_refusal, dataclasses.replace(want))
                return inner()

            return finish

        # DCP names the parts of some values, such as param_groups, so all values are read here.
        self._leaves, paths = flatten_state_dict(self._load(plan))
        self._nodes = {name: nodes[id(v)] for name, v in self._leaves.items() if id(v) in nodes}
        describer = Describer(layouts)
        tables = {
            name: describer.describe(self._nodes[name])
            if name in self._nodes
            else BytesStorageMetadata()
            for name in self._leaves
        }
        return Metadata(tables, paths, storage_meta=StorageMeta(os.fspath(self.path), self._id))

    def set_up_storage_reader(self, metadata: Metadata, *args: Any, **kwargs: Any) -> None:
        """read_metadata has left nothing to do."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        for item in (item for item in plan.items if item.type is LoadItemType.BYTE_IO):
            file, value = io.BytesIO(), self._leaves[item.storage_index.fqn]
            if isinstance(value, pickle.UnpicklingError):
                raise value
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

        def plan(target: Target) -> Finish:
            for node, sharded in tensors.items():
                target.wants.add_shards(node.path, node, sharded)
            return lambda: None

        self._load(plan)
        return pieces


def _or_refusal(want: Want) -> object:
    """A value that may not be unpickled fails only the load that asks for it."""
    try:
        return want.value()
    except pickle.UnpicklingError as error:
        return error


def _is_ours(path: PathLike) -> bool:
    folder = _routing.local_path(path).path
    has_manifest = folder and os.path.exists(os.path.join(folder, b".metadata"))
    return bool(has_manifest) and not _dcp_checkpoint.is_at(folder)


class FileSystemReader(dcp.FileSystemReader):
    """DCP's class, which here opens Shardkeep's folders too."""

    _ours: ShardkeepReader | None = None
    _weights_only: bool | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        _pending.await_saves(os.fsencode(self.path))
        ours = ShardkeepReader(self.path, weights_only=self._weights_only)
        self._ours = ours if _is_ours(self.path) else None
        return ours.read_metadata() if self._ours else super().read_metadata(*args, **kwargs)

    def set_up_storage_reader(self, metadata: Metadata, *args: Any, **kwargs: Any) -> None:
        if self._ours is None:
            super().set_up_storage_reader(metadata, *args, **kwargs)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        read = self._ours.read_data if self._ours else super().read_data
        return read(plan, planner)


def reader_for(
    route: _routing.Route, checkpoint_id: PathLike | None, reader: Any, weights_only: bool | None
) -> tuple[Any, bool]:
    """The reader for a load that DCP makes, and whether the checkpoint is not DCP's own."""
    if route.path:
        _pending.await_saves(route.path)
    if isinstance(reader, ShardkeepReader):
        return reader, True
    if route.path and not route.foreign_storage and not _dcp_checkpoint.is_at(route.path):
        return ShardkeepReader(os.fsdecode(route.path), weights_only=weights_only), True
    is_ours = isinstance(reader, dcp.FileSystemReader) and _is_ours(checkpoint_id or reader.path)
    if isinstance(reader, FileSystemReader):
        reader._weights_only = weights_only
    elif is_ours:
        raise TypeError(
            f"a {type(reader).__qualname__} cannot read Shardkeep's checkpoints; derive it from "
            "shardkeep.FileSystemReader"
        )
    if weights_only and not is_ours:
        raise ValueError(
            f"weights_only=True cannot be kept with {route.foreign}: DCP would make the load, and "
            "it unpickles any object"
        )
    return reader, is_ours
