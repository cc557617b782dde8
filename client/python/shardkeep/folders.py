"""Looks into one checkpoint's folder: who wrote it, and which side files it has.

A *side file* is a small file, such as a framework's "trainer_state.json", that a save has committed
together with the tensors. One process may call each of these functions alone.
"""

import os

from shardkeep import _native
from shardkeep._dcp import dcp_format, routing
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import warn
from shardkeep._runtime import pending_saves


def _settled(checkpoint: PathLike) -> bytes:
    path = routing.native_path(checkpoint)
    pending_saves.await_saves(path)
    return path


def checkpoint_format(checkpoint: PathLike) -> str | None:
    """Returns "shardkeep" or "dcp" for a folder with a committed checkpoint, and otherwise None."""
    return dcp_format.format_of(_settled(checkpoint))


def read_side_files(checkpoint: PathLike) -> dict[str, bytes]:
    """Returns the side files by name, as they were committed. Their checksums are verified."""
    return _native.read_side_files(_settled(checkpoint))


def restore_side_files(checkpoint: PathLike) -> None:
    """Makes the copies of the side files in the checkpoint's folder equal to what was committed.

    Call it before a framework opens those copies, because a crash may have come between the commit
    and the copies. A copy that differs is kept under another name, with a warning.
    """
    path = _settled(checkpoint)
    warn(
        f"a side file of {os.fsdecode(path)} differed from the committed one, which has replaced "
        f"it. Its former contents are in '{name}'"
        for name in _native.restore_side_files(path)
    )
