"""A run is the folder that holds a job's checkpoints: what to resume from, and what to keep."""

import operator
import os
from collections.abc import Callable, MutableMapping
from typing import Any

import torch.distributed as dist

from shardkeep import _native, _pending, _routing
from shardkeep._errors import CheckpointError, failure, log, warn
from shardkeep._load import Load
from shardkeep._report import LoadReport
from shardkeep._routing import PathLike
from shardkeep._session import Group, client_of, group_of

_PASSED_OVER = "passed over a damaged checkpoint: "


def latest(run_dir: PathLike) -> str | None:
    """The complete checkpoint in `run_dir` with the highest step, then the newest commit.

    DCP's checkpoints count too. One that is known to be damaged is passed over with a warning, and
    if all are, that is an error.
    """
    run = _routing.only_local(run_dir)
    _pending.await_saves(run)
    try:
        listed = _native.list_resumable(run)
    except CheckpointError as error:
        if error.code == "NOT_FOUND":
            return None
        raise
    for path, damage in listed:
        if not damage:
            return os.fsdecode(path)
        warn([_PASSED_OVER + damage])
    if listed:
        raise failure("DATA_LOSS", f"every checkpoint in {os.fsdecode(run)} is damaged")
    return None


def load_latest(
    state_dict: MutableMapping[Any, Any],
    run_dir: PathLike,
    *,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    allow_partial: bool = False,
    strict_dtypes: bool = False,
    weights_only: bool = True,
) -> LoadReport | None:
    """As `load`, from the latest checkpoint in `run_dir`. None if the run has no checkpoint.

    If that one is proven damaged, and for no other error, all ranks go on to the one before, with
    a warning. If all are damaged, the error's code is "DATA_LOSS".
    """
    group = group_of(process_group, no_dist)

    def load(path: bytes) -> LoadReport:
        return Load(
            path,
            lambda target: target.fill(state_dict),
            group,
            allow_partial=allow_partial,
            strict_dtypes=strict_dtypes,
            weights_only=weights_only,
            note_damage=True,
        ).run()[1]

    run = _routing.only_local(run_dir)
    _pending.await_saves(run)
    damage: dict[bytes, str] = {}
    for _ in range(_native.RESUME_LISTINGS - 1):
        try:
            return _load_first_sound(run, group, load, damage)
        except CheckpointError as error:
            if error.code != "NOT_FOUND":  # Else it was pruned between the listing and the load.
                raise
    return _load_first_sound(run, group, load, damage)


def _load_first_sound(
    run: bytes, group: Group, load: Callable[[bytes], LoadReport], damage: dict[bytes, str]
) -> LoadReport | None:
    """Adds to `damage` what it passes over."""
    with client_of(group) as client:
        candidates = _native.agree_on_candidates(client, run)
    for path in candidates:
        try:
            report = load(path)
        except CheckpointError as error:
            if error.code != "DATA_LOSS":
                raise
            damage[path] = _PASSED_OVER + error.message
            if group.rank == 0:
                log.error("%s", damage[path])  # Frameworks often filter warnings out.
            continue
        with client_of(group) as client:
            _native.check_none_overwritten(client, list(damage), report.missing)
        report.warnings[:0] = damage.values()
        warn(damage.values())
        return report
    if damage:
        first = next(iter(damage.values()))
        raise failure(
            "DATA_LOSS", f"every checkpoint in {os.fsdecode(run)} is damaged; first it {first}"
        )
    return None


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
    lowest `metric` (as given to `save`) or with the highest, and what is pinned. One rank may call
    it, or all.
    """
    counts = {"keep_last": keep_last, "keep_every": keep_every, "keep_best": keep_best}
    for name, count in counts.items():
        if count is not None and not 0 < operator.index(count) < 2**32:
            raise ValueError(f"{name} is {count}; give a positive number, or None for no such rule")
    last, every, best = (operator.index(count or 0) for count in counts.values())
    run = _routing.only_local(run_dir)
    _native.set_retention(run, last, every, best, metric or "", bool(maximize))


def pin(checkpoint: PathLike) -> None:
    """Keeps a checkpoint from being pruned, removed or saved over. One rank may call it, or all."""
    path = _routing.only_local(checkpoint)
    _pending.await_saves(path)
    _native.set_pin(path, True)


def unpin(checkpoint: PathLike) -> None:
    _native.set_pin(_routing.only_local(checkpoint), False)
