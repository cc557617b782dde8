"""Finds the checkpoint to resume from, and decides which checkpoints to keep.

A *run* is the folder that holds a job's checkpoints, each in a folder of its own.
"""

import operator
import os
from collections.abc import Callable

import torch.distributed as dist

from shardkeep import _native, _resuming
from shardkeep._dcp import routing
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import failure, log, warn
from shardkeep._restore.report import LoadReport
from shardkeep._restore.surgery_rules import Surgery
from shardkeep._resuming import StateOrMaker
from shardkeep._runtime import pending_saves
from shardkeep._runtime.calls import collective


def latest(run_dir: PathLike, *, clean: bool = False) -> str | None:
    """Returns the path of the latest complete checkpoint in `run_dir`, or None if it has none.

    The latest checkpoint is the one with the highest step, and among equal steps the one that was
    committed last. DCP's checkpoints count too. One process may call this function alone.

    A checkpoint that is known to be damaged is skipped with a warning. A checkpoint whose tensors
    have turned to NaN or infinity draws a warning, or is skipped if `clean` is true. If the run has
    checkpoints and all of them are skipped, the function raises `CheckpointError`.
    """
    run = routing.native_path(run_dir)
    pending_saves.await_saves(run)
    path, warnings, code, error = _native.latest(run, bool(clean))
    warn(map(os.fsdecode, warnings))
    if code != "OK":
        raise failure(code, os.fsdecode(error))
    return None if path is None else os.fsdecode(path)


@collective("load_latest")
def load_latest(
    state_dict: StateOrMaker,
    run_dir: PathLike,
    *,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    allow_partial: bool = False,
    strict_dtypes: bool = False,
    weights_only: bool | None = None,
    clean: bool = False,
    surgery: Surgery | None = None,
) -> LoadReport | None:
    """Loads the latest checkpoint of a run into `state_dict`. Every rank must call it.

    If that checkpoint proves to be damaged, all ranks go on to the one before it, with a warning.
    No other error makes them do so. The arguments that `load` also has mean the same here.

    Args:
        state_dict: The state to fill, or a function that takes the path of the checkpoint that is
            about to be loaded and returns the state.
        run_dir: The folder that holds the job's checkpoints. It need not exist.
        clean: If true, checkpoints whose tensors have turned to NaN or infinity are skipped.
            Otherwise such a checkpoint is loaded with a warning.

    Returns:
        A `LoadReport`, or None if the run has no checkpoint.

    Raises:
        CheckpointError: For the same reasons as `load`, if `clean` skips every checkpoint, or with
            the code "DATA_LOSS" if every checkpoint is damaged.
    """
    return _resuming.resume(
        state_dict,
        run_dir,
        None,
        allow_partial=allow_partial,
        strict_dtypes=strict_dtypes,
        weights_only=weights_only,
        clean=clean,
        surgery=surgery,
    )


def set_retention(
    run_dir: PathLike,
    *,
    keep_last: int | None = None,
    keep_every: int | None = None,
    keep_best: int | None = None,
    metric: str | None = None,
    maximize: bool = False,
) -> None:
    """Replaces the rules that decide which checkpoints of a run are kept after each save.

    A checkpoint is kept if any rule keeps it, and with no rules all are kept. Pinned checkpoints
    and the newest clean checkpoint are always kept. One rank may call this function, or all ranks.

    Args:
        run_dir: The folder that holds the job's checkpoints. The rules are stored in it.
        keep_last: Keeps this many checkpoints with the highest steps.
        keep_every: Keeps the checkpoints whose step is a multiple of this number.
        keep_best: Keeps this many checkpoints with the best value of `metric`.
        metric: The name of a metric that was given to `save`, or of an evaluator's score.
        maximize: If true, the highest value of `metric` is the best. Otherwise the lowest is.
    """
    counts = {"keep_last": keep_last, "keep_every": keep_every, "keep_best": keep_best}
    for name, count in counts.items():
        if count is not None and not 0 < operator.index(count) < 2**32:
            raise ValueError(f"{name} is {count}; give a positive number, or None for no such rule")
    last, every, best = (operator.index(count or 0) for count in counts.values())
    run = routing.native_path(run_dir)
    _native.set_retention(run, last, every, best, metric or "", bool(maximize))


def pin(checkpoint: PathLike) -> None:
    """Protects a checkpoint from being pruned, removed or overwritten, until `unpin`.

    One rank may call this function, or all ranks.
    """
    path = routing.native_path(checkpoint)
    pending_saves.await_saves(path)
    _native.set_pin(path, True)


def unpin(checkpoint: PathLike) -> None:
    """Ends the protection that `pin` gave to a checkpoint."""
    _native.set_pin(routing.native_path(checkpoint), False)


def discard(checkpoint: PathLike, *, remove_other: Callable[[str], object] | None = None) -> bool:
    """Removes a checkpoint that a framework's clean-up no longer wants, unless it is protected.

    Call it from one process. It spares what retention always spares, such as a pinned checkpoint
    and the newest clean one. It also removes an unfinished save that the run has overtaken.

    Args:
        checkpoint: The checkpoint's folder.
        remove_other: Is called with the path if Shardkeep did not write the checkpoint, once the
            run has a clean checkpoint of Shardkeep's. Without it, such a checkpoint stays.

    Returns:
        False if the checkpoint has been spared.
    """
    path = routing.native_path(checkpoint)
    result, reason = _native.discard(path)
    if result == "spared":
        log.info("%s stays: %s", os.fsdecode(path), os.fsdecode(reason))
    elif result == "not ours" and remove_other is not None:
        remove_other(os.fsdecode(path))
        return True
    return result == "removed"
