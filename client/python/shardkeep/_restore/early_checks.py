"""Reads what a load's checks need before the load writes to any tensor."""

import functools
from typing import Any

from shardkeep import _native
from shardkeep._errors import CheckpointError
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.saved_tree import CheckpointTree
from shardkeep._state import value_codec

# Each rank reads the whole manifest for the early checks. This limits the total over all ranks.
_MOST_MANIFEST_BYTES = 1 << 30


def is_affordable(path: bytes, world_size: int) -> bool:
    """Returns whether the manifest is small enough. If not, the checks run after the reads."""
    if world_size == 1:
        return True
    try:
        size, _ = _native.look_at_manifest(path) or (0, False)
    except CheckpointError:
        return True
    return world_size * size <= _MOST_MANIFEST_BYTES


def check_first(
    path: bytes, saved: CheckpointTree, reads: ReadPlan, rank: int, weights_only: bool
) -> None:
    """Reads the early requests and runs `reads.check()`. Call it once the load has been planned.

    This rank reads alone. A read that fails here is ignored: the load itself either meets the same
    fault and reports it with the right code, or runs the checks after its own reads.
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
