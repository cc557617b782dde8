"""Describes a checkpoint of Shardkeep's with DCP's metadata classes."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)

from shardkeep import _native
from shardkeep._errors import failure
from shardkeep._restore.saved_tree import CheckpointTree, Kind, Node
from shardkeep._state.value_codec import dtype_named

if TYPE_CHECKING:
    from shardkeep._native import _Box, _SaveResult


class MetadataBuilder:
    def __init__(self, layouts: "list[list[_Box]]") -> None:
        self._chunks = [
            [ChunkStorageMetadata(torch.Size(at), torch.Size(sizes)) for at, sizes in layout]
            for layout in layouts
        ]

    def describe(self, node: Node) -> TensorStorageMetadata | BytesStorageMetadata:
        if node.kind is not Kind.TENSOR:
            return BytesStorageMetadata()
        properties = TensorProperties(dtype_named(node.dtype))
        origin = ChunkStorageMetadata(torch.Size([0] * len(node.shape)), torch.Size(node.shape))
        per_rank = any(one.per_rank for one in node.lineage())
        # A subclass counts as one chunk, because only Shardkeep's own load can cut and join it.
        chunks = [origin] if per_rank or node.grid else self._chunks[node.layout]
        return TensorStorageMetadata(properties, torch.Size(node.shape), chunks)


class SavedMetadata(Metadata):
    """The result of a save.

    DCP's `state_dict_metadata` and `planner_data` are read from the checkpoint when first used.

    Attributes:
        path: The checkpoint's folder.
        step: The checkpoint's training step, or None.
        total_bytes: The size of all ranks' files.
        reused_bytes: How many of those bytes were not written, because an earlier save had.
        plan_cached: True if no rank's layout had changed, so that the previous plan was reused.
        warnings: The texts of the warnings that the save has given.
        level: Always "durable". Only a `FastSave` has lower levels.
    """

    level = "durable"

    def __init__(self, result: "_SaveResult", rank: int) -> None:
        self.path = os.fsdecode(result["path"])
        self.step = result["step"]
        self.total_bytes = result["total_bytes"]
        self.reused_bytes = result["reused_bytes"]
        self.plan_cached = result["plan_cached"]
        self.warnings = result["warnings"]
        self.storage_meta = StorageMeta(self.path, result["id"])
        self._id = result["id"]
        self._rank = rank

    @cached_property
    def _tables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        tree, layouts = _native.read_metadata(os.fsencode(self.path), self._rank)
        if tree.id != self._id:
            raise failure("ABORTED", f"{self.path} has been saved to again since this save")
        leaves = list(CheckpointTree(tree, self._rank).root.leaves())
        builder = MetadataBuilder(layouts)
        return {n.name: builder.describe(n) for n in leaves}, {n.name: n.path for n in leaves}

    @cached_property
    def state_dict_metadata(self) -> dict[str, Any]:  # type: ignore[override]
        return self._tables[0]

    @cached_property
    def planner_data(self) -> dict[str, Any]:
        return self._tables[1]

    def __repr__(self) -> str:
        return f"SavedMetadata(path={self.path!r}, step={self.step}, bytes={self.total_bytes})"
