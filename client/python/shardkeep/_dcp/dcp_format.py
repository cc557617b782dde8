"""Loads the checkpoints that DCP wrote. DCP's reader moves the bytes, under Shardkeep's rules."""

import copy
import functools
import io
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.checkpoint import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from shardkeep import _native
from shardkeep._dcp import stored_files
from shardkeep._dcp.unpickler import Unpickler
from shardkeep._errors import CheckpointError, format_list
from shardkeep._restore.key_check import check_keys
from shardkeep._restore.load import Load, PreparedLoad
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.read_request import ReadRequest
from shardkeep._restore.report import LoadReport
from shardkeep._restore.saved_tree import CheckpointTree
from shardkeep._state.keys import dotted
from shardkeep._state.value_codec import dtype_name

if TYPE_CHECKING:
    from shardkeep._native import _Box, _DcpEntry, _Ranks

_EVERYONE = [(0, 2**31 - 1)]
# A save with use_collectives=False writes one metadata file for each rank.
_METADATA_NAME = re.compile(rb"(?:__(\d+))?\.metadata")


def _metadata_files(folder: bytes) -> dict[bytes, int | None]:
    """Returns the paths of DCP's metadata files, each with the rank that it belongs to, if any."""
    found = [
        match for name in _native.list_folder(folder) if (match := _METADATA_NAME.fullmatch(name))
    ]
    common = [match for match in found if match[1] is None]
    return {
        os.path.join(folder, one[0]): int(one[1]) if one[1] else None for one in common or found
    }


def format_of(path: bytes) -> str | None:
    """Returns "dcp" or "shardkeep", or None if `path` holds no committed checkpoint."""
    try:
        if manifest := _native.look_at_manifest(path):
            return "dcp" if manifest[1] else "shardkeep"
        return "dcp" if set(_metadata_files(path).values()) - {None} else None
    except CheckpointError as error:
        # A bucket that cannot be reached must not pass for an empty one.
        if _native.is_object_url(path) or error.code == "CANCELLED":
            raise
        return None


def is_dcp_checkpoint(path: bytes) -> bool:
    """Returns whether DCP wrote the checkpoint. After an error, the load itself reports it."""
    try:
        return format_of(path) == "dcp"
    except CheckpointError:
        return False


def _read_metadata(
    folder: bytes, rank: int, unpickler: Unpickler
) -> "tuple[Metadata, dict[str, _Ranks]]":
    """Returns the merged metadata and, if each rank wrote its own, the ranks that saved each name.

    Where several ranks saved a name, the copy of `rank` is preferred.
    """
    files = sorted(_metadata_files(folder).items(), key=lambda file: file[1] != rank)
    tables: list[Any] = [unpickler.metadata(stored_files.read_file(path)) for path, _ in files]
    savers: dict[str, _Ranks] = defaultdict(list)
    for (_, saver), table in zip(files, tables, strict=True):
        if saver is not None:
            for name in table.state_dict_metadata:
                savers[name].append((saver, saver))
    merged, *others = tables
    for other in others:
        for name, stored in other.state_dict_metadata.items():
            known = merged.state_dict_metadata.setdefault(name, stored)
            if isinstance(known, TensorStorageMetadata) and known.size == getattr(
                stored, "size", 0
            ):
                known.chunks += [chunk for chunk in stored.chunks if chunk not in known.chunks]
        merged.planner_data = (other.planner_data or {}) | (merged.planner_data or {})
        merged.storage_data = other.storage_data | merged.storage_data
    return merged, savers


def _entries(metadata: Metadata, savers: "dict[str, _Ranks]") -> "Iterator[_DcpEntry]":
    paths = metadata.planner_data if isinstance(metadata.planner_data, dict) else {}
    for name, stored in metadata.state_dict_metadata.items():
        path, holders = paths.get(name, [name]), savers.get(name, _EVERYONE)
        if isinstance(stored, TensorStorageMetadata):
            yield name, path, dtype_name(stored.properties.dtype), (*stored.size,), sorted(holders)
        else:
            yield name, path, None, (), sorted(holders)


class _Planner(DefaultLoadPlanner):
    """Tells DCP's reader where each piece goes."""

    def __init__(
        self, metadata: Metadata, requests: list[ReadRequest], unpickler: Unpickler
    ) -> None:
        super().__init__()
        self._unpickler = unpickler
        self._stored = metadata.state_dict_metadata
        self._requests: dict[int, ReadRequest] = {}
        self.items: list[ReadItem] = []
        self.faults: list[str] = []
        for request in requests:
            if request.node is not None:
                items = self._items_for(request, request.node.name)
                self._requests |= {id(item): request for item in items}
                self.items += items

    def _items_for(self, request: ReadRequest, name: str) -> list[ReadItem]:
        stored = self._stored[name]
        if request.tensor is None or not isinstance(stored, TensorStorageMetadata):
            index, zero = MetadataIndex(name), torch.Size([0])
            return [ReadItem(LoadItemType.BYTE_IO, index, zero, index, zero, zero)]
        if request.tensor.shape != tuple(stored.size):
            self.faults.append(
                _native.describe_other_shape(name, stored.size, request.tensor.shape)
            )
            return []
        chunks = [ChunkStorageMetadata(torch.Size(at), t.shape) for at, t in request.tensor.shards]
        items = create_read_items_for_chunk_list(name, stored, chunks)
        pieces: list[list[_Box]] = [[] for _ in chunks]
        for item in items:
            assert item.dest_index.index is not None
            pieces[item.dest_index.index].append((item.dest_offsets, item.lengths))
        if not all(map(_native.covers_exactly, (chunk.sizes for chunk in chunks), pieces)):
            self.faults.append(f"the saved chunks of '{name}' have gaps or overlap")
        return [item for item in items if math.prod(item.lengths)]

    def load_bytes(self, read_item: ReadItem, value: io.BytesIO) -> None:
        decode = functools.partial(self._unpickler.value, read_item.storage_index.fqn, value.read())
        self._requests[id(read_item)].decode = decode

    def resolve_tensor(self, read_item: ReadItem) -> torch.Tensor:
        sharded = self._requests[id(read_item)].tensor
        assert sharded is not None and read_item.dest_index.index is not None
        local = sharded.shards[read_item.dest_index.index][1].detach()
        ranges = zip(read_item.dest_offsets, read_item.lengths, strict=True)
        return local[tuple(slice(start, start + length) for start, length in ranges)]


def _check_keys(report: LoadReport, faults: list[str], job: Load) -> None:
    found = [request for request in job.target.reads.requests if request.node is not None]
    has_tensor = any(request.tensor is not None for request in found)
    report.warnings += check_keys(
        f"cannot load {report.path}",
        report.missing,
        report.unused,
        faults,
        found_tensor=has_tensor,
        found_any=bool(found),
        allow_partial=bool(job.allow_partial),
    )


class AnyFormatLoad(Load):
    """A load that also accepts a checkpoint that DCP wrote."""

    def _start(self, client: _native.Client | None) -> PreparedLoad:
        return _read(client, self) if is_dcp_checkpoint(self.path) else super()._start(client)


def _read(client: _native.Client | None, job: Load) -> PreparedLoad:
    """Reads the tensors and values of DCP's checkpoint, and returns the load's last step."""
    folder = _native.clean_path(job.path)
    reader = stored_files.dcp_reader(folder)
    report = LoadReport(os.fsdecode(folder), _native.step_in_name(folder), [], [], [], [], [])
    unpickler = Unpickler(job.weights_only)
    planners: list[_Planner] = []

    def plan() -> None:
        metadata, savers = _read_metadata(folder, job.rank, unpickler)
        tree = _native.SavedTree.of_dcp(_entries(metadata, savers), job.rank)
        saved, reads = CheckpointTree(tree, job.rank), ReadPlan(uses_dcp_reader=True)
        job.begin(saved, reads)
        report.loaded = [
            request.node.name for request in reads.requests if request.node is not None
        ]
        report.missing = [
            dotted(request.path) for request in reads.requests if request.node is None
        ]
        report.unused = [leaf.name for leaf in saved.root.leaves() if not leaf.claimed]
        planner = _Planner(metadata, reads.requests, unpickler)
        _check_keys(report, planner.faults, job)
        reader.set_up_storage_reader(metadata, False)
        planners.append(planner)
        read_items(values=True)
        reads.check()

    def read_items(values: bool = False) -> None:
        items = [one for one in planners[0].items if (one.type is LoadItemType.BYTE_IO) == values]
        # Under inference_mode, DCP's reader cannot cut a saved tensor subclass.
        with torch.no_grad():
            reader.read_data(LoadPlan(items), planners[0]).wait()

    def new_report(_: object) -> LoadReport:
        new = copy.deepcopy(report)
        if unpickler.unsafe:
            new.warnings.append(
                f"{report.path} is DCP's, and unpickling {format_list(list(unpickler.unsafe))} "
                "could have run any code. Load with weights_only=True to refuse that, or False to "
                "allow it"
            )
        return new

    # Each step is a collective, so no rank starts a step until all have finished the one before.
    for step in (plan, read_items):
        _native.collect(client, "gather", step, None, 0)
    last_step = functools.partial(_native.collect, client, "gather", job.finish, None, 0)
    return PreparedLoad(job, last_step, new_report)
