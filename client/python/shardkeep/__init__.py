"""Checkpoints for distributed training, in place of torch.distributed.checkpoint:

import shardkeep as dcp
"""

from typing import Any

from shardkeep import _torch_version  # noqa: F401

# isort: split
import torch.distributed.checkpoint as _torch_dcp

from shardkeep import (
    _setup,  # noqa: F401
    collectives,
    format_utils,
    surgery,
)
from shardkeep._dcp.metadata import SavedMetadata
from shardkeep._dcp.reader import FileSystemReader, ShardkeepReader
from shardkeep._errors import CheckpointError, CheckpointWarning
from shardkeep._native import VERSION as __version__
from shardkeep._restore.report import LoadReport
from shardkeep._state.containers import PerRank
from shardkeep._state.shards import FlatShard, LocalShards, flat_shards
from shardkeep.checkpointer import Checkpointer
from shardkeep.evaluation import follow, set_scores
from shardkeep.folders import checkpoint_format, read_side_files, restore_side_files
from shardkeep.memory_tier import FastSave
from shardkeep.on_request import preempt, preempted, should_save
from shardkeep.optimizer import load_sharded_optimizer_state_dict
from shardkeep.runs import discard, latest, load_latest, pin, set_retention, unpin
from shardkeep.state_dict_loader import load, load_state_dict, read
from shardkeep.state_dict_saver import (
    AsyncCheckpointerType,
    AsyncSaveResponse,
    async_save,
    save,
    save_state_dict,
)
from shardkeep.surgery import Surgery
from shardkeep.writer import ShardkeepWriter

__all__ = [
    "AsyncCheckpointerType",
    "AsyncSaveResponse",
    "CheckpointError",
    "CheckpointWarning",
    "Checkpointer",
    "FastSave",
    "FileSystemReader",
    "FlatShard",
    "LoadReport",
    "LocalShards",
    "PerRank",
    "SavedMetadata",
    "ShardkeepReader",
    "ShardkeepWriter",
    "Surgery",
    "__version__",
    "async_save",
    "checkpoint_format",
    "collectives",
    "discard",
    "flat_shards",
    "follow",
    "format_utils",
    "latest",
    "load",
    "load_latest",
    "load_sharded_optimizer_state_dict",
    "load_state_dict",
    "pin",
    "preempt",
    "preempted",
    "read",
    "read_side_files",
    "restore_side_files",
    "save",
    "save_state_dict",
    "set_retention",
    "set_scores",
    "should_save",
    "surgery",
    "unpin",
]
__all__ += [name for name in vars(_torch_dcp) if name[0].isupper() and name not in __all__]


def __getattr__(name: str) -> Any:
    if name.startswith("__") or not hasattr(_torch_dcp, name):
        raise AttributeError(f"module 'shardkeep' has no attribute '{name}'")
    return getattr(_torch_dcp, name)
