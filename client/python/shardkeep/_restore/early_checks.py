"""Reads what a load's checks need before the load writes to any tensor."""

import functools
import os
from typing import Any

from shardkeep import _native
from shardkeep._errors import CheckpointError
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.saved_tree import CheckpointTree
from shardkeep._state import value_codec

# Each rank reads the whole manifest for this. All ranks together may read so much.
_MOST_MANIFEST_BYTES = 1 << 30


def is_affordable(path: bytes, world_size: int) -> bool:
    """If it is not, the load makes its checks after its reads."""
    try:
        size = os.path.getsize(os.path.join(path, b".metadata"))
    except OSError:
        return True
    return world_size * size <= _MOST_MANIFEST_BYTES


def check_first(
    path: bytes, saved: CheckpointTree, reads: ReadPlan, rank: int, weights_only: bool
) -> None:
    """Raises what `wants.check` raises. Call it when the load has been planned.

    This rank reads alone. If that fails, the load itself meets the same fault and reports it with
    the right code, or else checks after its reads.
    """
    early = [request for request in reads.requests if request.early]
    if not (early and reads.checks):
        return
    read: dict[int, object] = {}

    def build(tree: _native.SavedTree) -> list[Any]:
        if tree.id != saved.id:
            raise LookupError("the checkpoint was replaced")
        return [(one.path, one.tensor and one.tensor.to_native()) for one in early]

    try:
        _native.load(None, path, build, read.update, rank, True, False, False, False)
    except CheckpointError:
        return
    for index, tree in read.items():
        early[index].decode = functools.partial(value_codec.decode, tree, weights_only)
    reads.check()
