"""Holds the steps that `load_latest` and a resume from the memory tier share."""

import functools
import os
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from shardkeep import _native
from shardkeep._dcp import routing
from shardkeep._dcp.dcp_format import AnyFormatLoad
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import log
from shardkeep._restore.load import Load, PreparedLoad
from shardkeep._restore.report import LoadReport
from shardkeep._restore.surgery_rules import Surgery
from shardkeep._runtime import pending_saves
from shardkeep._runtime.calls import Call
from shardkeep._state.containers import is_stateful

State = MutableMapping[Any, Any]
StateOrMaker = State | Callable[[str], State]


def resume(
    state_dict: StateOrMaker,
    run_dir: PathLike,
    open_tier: Callable[[Call], _native.Tier] | None,
    /,
    *,
    allow_partial: bool = False,
    strict_dtypes: bool = False,
    weights_only: bool | None = None,
    clean: bool = False,
    surgery: Surgery | None = None,
) -> LoadReport | None:
    """Carries out the current call, as `load_latest` describes it."""
    call = Call.current()
    call.may_try_again = True
    run = routing.native_path(run_dir)
    pending_saves.await_saves(run)
    client = call.connect_unless_alone()
    tier = open_tier(call) if open_tier else None

    def prepare(path: bytes, from_tier: _native.Tier | None) -> PreparedLoad:
        # A module is callable too, and must get the error for a state that is not a dict.
        is_maker = callable(state_dict) and not (
            isinstance(state_dict, Mapping) or is_stateful(state_dict)
        )
        state = state_dict(os.fsdecode(path)) if is_maker else state_dict  # type: ignore[operator]
        return (Load if from_tier else AnyFormatLoad)(
            path,
            lambda target: target.fill(state),
            call,
            allow_partial=allow_partial,
            strict_dtypes=strict_dtypes,
            weights_only=weights_only,
            mark_damage=True,
            surgery=surgery,
            tier=from_tier,
        ).prepare()

    step = functools.partial(_native.resume, client, run, bool(clean), prepare, _log_damage, tier)
    return call.conclude(step, _report_of_resume)


def _log_damage(message: bytes) -> None:
    log.error("%s", os.fsdecode(message))


def _report_of_resume(
    resumed: tuple[PreparedLoad, Any, list[bytes], str] | None,
) -> LoadReport | None:
    if resumed is None:
        return None
    prepared, result, warnings, level = resumed
    report = prepared.outcome(result, list(map(os.fsdecode, warnings)))[1]
    report.level = level
    return report
