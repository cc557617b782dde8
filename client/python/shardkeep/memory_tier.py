"""Defines `FastSave`, and the part of a `Checkpointer` that uses the nodes' local folders."""

import operator
import os
from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from shardkeep import _native, _resuming, _saving
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import CheckpointError, failure, log
from shardkeep._restore.report import LoadReport
from shardkeep._runtime.calls import Call, collective
from shardkeep._runtime.connection import Connection, connection_of
from shardkeep._runtime.pending_saves import SaveFuture
from shardkeep._state.overlap import Optimizers

__all__ = ["FastSave"]


class FastSave(SaveFuture[None]):
    """The future of a save to the memory tier. It is done once the save is replicated.

    Attributes:
        path: The folder that the checkpoint gets if it is flushed.
        step: The checkpoint's training step.
    """

    def __init__(self, path: str, step: int, job: _native.FastSaveJob) -> None:
        super().__init__()
        self.path = path
        self.step = step
        self._job = job

    @property
    def level(self) -> str | None:
        """The highest level that the save has reached: None, "local", "replicated" or "durable"."""
        return self._job.level or None

    def __repr__(self) -> str:
        return f"FastSave(path={self.path!r}, step={self.step}, level={self.level!r})"


class Tier:
    """One run's memory tier on this rank. It connects at its first save or resume."""

    def __init__(
        self, run: str, folder: PathLike, budget: int | str | None, durable_steps: int
    ) -> None:
        self._run = os.fsencode(run)
        try:
            self._folder = _native.clean_path(os.fsencode(folder))
        except CheckpointError as error:
            raise ValueError(f"local is {folder!r}: {error}") from None
        if _native.is_object_url(self._folder):
            raise ValueError(f"local is {folder!r}, and must be a folder on each node")
        self._budget_bytes = 0 if budget is None else _bytes_of(budget)
        self._durable_steps = durable_steps
        self._opened: tuple[Connection, _native.Tier] | None = None

    def open(self, call: Call) -> _native.Tier:
        client, connection = call.connect(), connection_of(call.group)
        connection.has_failed = False
        if self._opened is None or self._opened[1] not in connection.tiers:
            tier = _native.open_tier(
                client, self._run, self._folder, self._budget_bytes, self._durable_steps
            )
            connection.tiers.append(tier)
            self._opened = connection, tier
        return self._opened[1]

    def hurry(self) -> None:
        """Makes a save that is waiting for room give way to the next."""
        if self._opened is not None:
            self._opened[1].hurry()

    def cancel_older_flushes(self) -> None:
        if self._opened is not None:
            self._opened[1].cancel_flushes(True)

    def give_up(self) -> None:
        """Keeps the store from holding up the exit of a program that has failed."""
        if self._opened is not None:
            connection, tier = self._opened
            connection.has_failed = True
            tier.hurry()
            tier.cancel_flushes(False)

    def close(self, clear: bool) -> None:
        """Returns once the last save is durable. With `clear`, it then removes the copies."""
        if self._opened is None:
            return
        connection, tier = self._opened
        if tier not in connection.tiers:
            raise failure(
                "FAILED_PRECONDITION",
                "the last save cannot be flushed, because the process group that made it has been "
                "replaced; close the Checkpointer before that",
            )
        try:
            tier.close(clear)
        except CheckpointError:
            # The error says more than the warning of the same failure.
            tier.take_warnings()
            connection.linger()
            raise
        for message in tier.take_warnings():
            log.warning("%s", os.fsdecode(message))
        if clear:
            self._opened = None
            connection.tiers[:] = [one for one in connection.tiers if one is not tier]


def _bytes_of(budget: int | str) -> int:
    try:
        size = _native.parse_size(budget) if isinstance(budget, str) else int(budget)
    except CheckpointError as error:
        raise ValueError(f"local_budget: {error}") from None
    if not 0 < size < 2**63:
        raise ValueError(f"local_budget is {budget!r}, and must be a positive size, such as '64GB'")
    return size


@collective("save")
def fast_save(
    tier: Tier,
    state_dict: Mapping[Any, Any],
    must_flush: bool,
    *,
    checkpoint_id: PathLike,
    step: int | None,
    process_group: dist.ProcessGroup | None,
    no_dist: bool,
    metrics: Mapping[str, float] | None = None,
    strict_replicas: bool = False,
    accept_non_finite: bool = False,
    overlap: Optimizers | None = None,
    gpu_snapshot: bool | int = False,
    async_stager: object = None,
    **others: object,
) -> Any:
    """Does what `async_save` does, but saves to the nodes, and returns a FastSave."""
    call = Call.current()
    call.path = _native.clean_path(os.fsencode(checkpoint_id))
    job = tier.open(call).new_job(must_flush)
    if refused := [name for name, value in others.items() if value]:
        advice = "; put their contents into the state" if "side_files" in refused else ""
        raise TypeError(f"a Checkpointer with `local` does not take {', '.join(refused)}{advice}")
    if step is None and (step := _native.step_in_name(call.path)) is None:
        raise ValueError("a Checkpointer with `local` needs the step of each save")
    options = _saving.options_of(
        None, None, step, metrics, strict_replicas, accept_non_finite, async_stager, gpu_snapshot
    )
    future = FastSave(os.fsdecode(call.path), operator.index(step), job)
    return _saving.start(
        call, state_dict, options, overlap, async_stager, future, lambda _: None, job
    )


@collective("restore")
def restore(
    tier: Tier,
    state_dict: _resuming.StateOrMaker,
    run: str,
    *,
    process_group: dist.ProcessGroup | None,
    no_dist: bool,
    **options: Any,
) -> LoadReport | None:
    """Does what `load_latest` does, but tries the copies on the nodes first."""
    return _resuming.resume(state_dict, run, tier.open, **options)
