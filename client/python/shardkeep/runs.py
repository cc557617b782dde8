"""A run is the folder that holds a job's checkpoints: what to resume from, and what to keep."""

import functools
import operator
import os
from collections.abc import MutableMapping
from typing import Any

import torch.distributed as dist

from shardkeep import _native
from shardkeep._dcp import routing
from shardkeep._dcp.dcp_format import AnyFormatLoad
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import failure, log, warn
from shardkeep._restore.load import PreparedLoad
from shardkeep._restore.report import LoadReport
from shardkeep._runtime import pending_saves
from shardkeep._runtime.calls import Call, collective


def latest(run_dir: PathLike, *, clean: bool = False) -> str | None:
    """The complete checkpoint in `run_dir` with the highest step, then the newest commit.

    DCP's checkpoints count too. One that is known to be damaged is passed over with a warning, and
    if all are, that is an error. One that is not clean draws a warning, or with `clean` is
    passed over.
    """
    run = routing.only_local(run_dir)
    pending_saves.await_saves(run)
    path, warnings, code, error = _native.latest(run, bool(clean))
    warn(map(os.fsdecode, warnings))
    if code != "OK":
        raise failure(code, os.fsdecode(error))
    return None if path is None else os.fsdecode(path)


@collective("load_latest")
def load_latest(
    state_dict: MutableMapping[Any, Any],
    run_dir: PathLike,
    *,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    allow_partial: bool = False,
    strict_dtypes: bool = False,
    weights_only: bool | None = None,
    clean: bool = False,
) -> LoadReport | None:
    """As `load`, from the latest checkpoint in `run_dir`. None if the run has no checkpoint.

    If that one is proven damaged, and for no other error, all ranks go on to the one before, with
    a warning. If all are damaged, the error's code is "DATA_LOSS".

    A checkpoint whose tensors have turned to NaN or infinity draws a warning. With `clean`, such
    checkpoints are passed over, and it is an error if the run has no other.
    """
    call = Call.current()
    call.may_try_again = True
    run = routing.only_local(run_dir)
    pending_saves.await_saves(run)
    client = call.connect_unless_alone()

    def prepare(path: bytes) -> PreparedLoad:
        return AnyFormatLoad(
            path,
            lambda target: target.fill(state_dict),
            call,
            allow_partial=allow_partial,
            strict_dtypes=strict_dtypes,
            weights_only=weights_only,
            mark_damage=True,
        ).prepare()

    resume = functools.partial(_native.resume, client, run, bool(clean), prepare, _log_damage)
    return call.conclude(resume, _report_of_resume)


def _log_damage(message: bytes) -> None:
    log.error("%s", os.fsdecode(message))


def _report_of_resume(resumed: tuple[PreparedLoad, Any, list[bytes]] | None) -> LoadReport | None:
    if resumed is None:
        return None
    prepared, result, warnings = resumed
    return prepared.outcome(result, list(map(os.fsdecode, warnings)))[1]


def set_retention(
    run_dir: PathLike,
    *,
    keep_last: int | None = None,
    keep_every: int | None = None,
    keep_best: int | None = None,
    metric: str | None = None,
    maximize: bool = False,
) -> None:
    """Replaces the rules by which the run is pruned after each commit. With none, it keeps all.

    It keeps the `keep_last` highest steps, the multiples of `keep_every`, the `keep_best` with the
    lowest `metric` (as given to `save`, or as an evaluator has scored it) or with the highest, what
    is pinned, and the newest clean checkpoint. One rank may call it, or all.
    """
    counts = {"keep_last": keep_last, "keep_every": keep_every, "keep_best": keep_best}
    for name, count in counts.items():
        if count is not None and not 0 < operator.index(count) < 2**32:
            raise ValueError(f"{name} is {count}; give a positive number, or None for no such rule")
    last, every, best = (operator.index(count or 0) for count in counts.values())
    run = routing.only_local(run_dir)
    _native.set_retention(run, last, every, best, metric or "", bool(maximize))


def pin(checkpoint: PathLike) -> None:
    """Keeps a checkpoint from being pruned, removed or saved over. One rank may call it, or all."""
    path = routing.only_local(checkpoint)
    pending_saves.await_saves(path)
    _native.set_pin(path, True)


def unpin(checkpoint: PathLike) -> None:
    _native.set_pin(routing.only_local(checkpoint), False)
