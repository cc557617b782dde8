"""Loads the checkpoints that DCP wrote, with its reader and with Shardkeep's rules."""

import functools
import io
import math
import os
import pickle
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.checkpoint import DefaultLoadPlanner, FileSystemReader
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from shardkeep import _native
from shardkeep._containers import dotted
from shardkeep._report import LoadReport, listing
from shardkeep._saved import Saved
from shardkeep._values import dtype_name, to_own_device
from shardkeep._wants import Want, Wants

if TYPE_CHECKING:
    from shardkeep._load import Load
    from shardkeep._native import _DcpEntry, _Ranks

_EVERYONE = [(0, 2**31 - 1)]


def _metadata_files(folder: Path) -> list[Path]:
    common = folder / ".metadata"
    # Those are from use_collectives=False.
    return [common] if common.exists() else sorted(folder.glob("__*.metadata"))


def is_at(path: bytes) -> bool:
    try:
        with _metadata_files(Path(os.fsdecode(path)))[0].open("rb") as file:
            return file.read(1) == pickle.PROTO
    except (IndexError, OSError):
        return False


def _read_metadata(folder: Path, rank: int) -> "tuple[Metadata, dict[str, _Ranks]]":
    """Also the ranks that saved each name, if each has its own file. `rank`'s copies win."""
    files = sorted(_metadata_files(folder), key=lambda file: file.name != f"__{rank}.metadata")
    tables: list[Any] = [pickle.loads(file.read_bytes()) for file in files]
    savers: dict[str, _Ranks] = defaultdict(list)
    for file, table in zip(files, tables, strict=True):
        if (number := file.stem.removeprefix("__")).isdecimal():
            for name in table.state_dict_metadata:
                savers[name].append((int(number), int(number)))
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

    def __init__(self, metadata: Metadata, wants: list[Want]) -> None:
        super().__init__()
        self._stored = metadata.state_dict_metadata
        self._wants: dict[int, Want] = {}
        self.items: list[ReadItem] = []
        self.faults: list[str] = []
        for want in wants:
            if want.node is not None:
                items = self._items_for(want, want.node.name)
                self._wants |= {id(item): want for item in items}
                self.items += items

    def _items_for(self, want: Want, name: str) -> list[ReadItem]:
        stored = self._stored[name]
        if want.tensor is None or not isinstance(stored, TensorStorageMetadata):
            index, zero = MetadataIndex(name), torch.Size([0])
            return [ReadItem(LoadItemType.BYTE_IO, index, zero, index, zero, zero)]
        if want.tensor.shape != tuple(stored.size):
            shapes = f"{list(stored.size)}, and the target's is {list(want.tensor.shape)}"
            self.faults.append(f"'{name}' was saved with shape {shapes}")
            return []
        chunks = [ChunkStorageMetadata(torch.Size(at), t.shape) for at, t in want.tensor.shards]
        items = create_read_items_for_chunk_list(name, stored, chunks)
        wanted = sum(math.prod(chunk.sizes) for chunk in chunks)
        if sum(math.prod(item.lengths) for item in items) != wanted:
            self.faults.append(f"the saved chunks of '{name}' have gaps or overlap")
        return [item for item in items if math.prod(item.lengths)]

    def load_bytes(self, read_item: ReadItem, value: io.BytesIO) -> None:
        # The metadata was a pickle too, so the checkpoint has to be trusted in any case.
        decode = functools.partial(torch.load, value, to_own_device, weights_only=False)
        self._wants[id(read_item)].decode = decode

    def resolve_tensor(self, read_item: ReadItem) -> torch.Tensor:
        sharded = self._wants[id(read_item)].tensor
        assert sharded is not None and read_item.dest_index.index is not None
        local = sharded.shards[read_item.dest_index.index][1].detach()
        ranges = zip(read_item.dest_offsets, read_item.lengths, strict=True)
        return local[tuple(slice(start, start + length) for start, length in ranges)]


def load(client: _native.Client | None, job: "Load") -> LoadReport:
    folder = Path(os.fsdecode(job.path)).absolute()
    reader = FileSystemReader(folder)
    report = LoadReport(str(folder), _native.step_in_name(job.path), [], [], [], [], [])
    planners: list[_Planner] = []

    def plan() -> None:
        metadata, savers = _read_metadata(folder, job.rank)
        tree = _native.SavedTree.of_dcp(_entries(metadata, savers), job.rank)
        saved, wants = Saved(tree, job.rank), Wants(reader_casts=())
        job.begin(saved, wants)
        report.loaded = [want.node.name for want in wants.all if want.node is not None]
        report.missing = [dotted(want.path) for want in wants.all if want.node is None]
        report.unused = [leaf.name for leaf in saved.root.leaves() if not leaf.claimed]
        planner = _Planner(metadata, wants.all)
        if report.missing and not job.allow_partial:
            unused = f"; not in the target: {listing(report.unused)}" if report.unused else ""
            planner.faults.append(f"not in the checkpoint: {listing(report.missing)}{unused}")
        if planner.faults:
            raise ValueError(f"cannot load {folder}: {listing(planner.faults)}")
        reader.set_up_storage_reader(metadata, False)
        planners.append(planner)

    def read() -> None:
        with torch.inference_mode():
            reader.read_data(LoadPlan(planners[0].items), planners[0]).wait()

    # No rank takes a step before all have taken the one before.
    for step in (plan, read, job.finish):
        _native.collect(client, "gather", step, None, 0)
    return report
