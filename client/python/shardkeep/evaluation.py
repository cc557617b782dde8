"""Lets another process follow a run as it is trained, and score its checkpoints."""

import operator
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

from shardkeep import _native
from shardkeep._dcp import routing
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import warn

_POLL_INTERVAL_S = 0.25


@dataclass
class Checkpoint:
    """A checkpoint that `follow` has found. `load` and `read` accept it as a path."""

    path: str
    # The id differs between any two saves, even if they have the same path.
    id: str
    step: int | None
    # These are the metrics that the training job gave to `save`.
    metrics: dict[str, float]
    # These are the scores that evaluators have attached.
    scores: dict[str, float]
    # This is False if tensors that were finite hold NaNs or infinities, and None if unknown.
    clean: bool | None
    # This is False if this process cannot write to the run. The retention rules may then remove the
    # checkpoint while it is in use.
    protected: bool

    def __fspath__(self) -> str:
        return self.path

    def score(self, scores: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Attaches numbers to this checkpoint, as `set_scores` does."""
        given = {name: float(value) for name, value in {**(scores or {}), **named}.items()}
        set_scores(self.path, given, id=self.id)
        self.scores |= given


def set_scores(checkpoint: PathLike, scores: Mapping[str, float], *, id: str) -> None:
    """Attaches named numbers, such as an accuracy, to a checkpoint.

    The `keep_best` rule can rank checkpoints by these scores, and `shardkeep ls` shows them.

    `id` identifies the checkpoint that was evaluated: take it from the `LoadReport`. If the folder
    no longer holds that checkpoint, the function raises `CheckpointError` with the code
    "NOT_FOUND".
    """
    path = routing.native_path(checkpoint)
    for name, value in {name: float(value) for name, value in scores.items()}.items():
        _native.set_score(path, id, name, value)


class Follower:
    """The iterator that `follow` returns. Closing or dropping it releases its leases."""

    def __init__(self, native: _native.Follower, timeout_s: float | None) -> None:
        self._native: _native.Follower | None = native
        self._timeout_s = timeout_s

    def __iter__(self) -> "Follower":
        return self

    def __next__(self) -> Checkpoint:
        start = time.monotonic()
        while (native := self._native) is not None:
            if (found := native.next()) is not None:
                return Checkpoint(
                    os.fsdecode(found["path"]),
                    found["id"],
                    found["step"],
                    found["metrics"],
                    found["scores"],
                    found["clean"],
                    found["protected"],
                )
            if self._timeout_s is not None and time.monotonic() - start >= self._timeout_s:
                self.close()
            else:
                time.sleep(_POLL_INTERVAL_S)
        raise StopIteration

    def close(self) -> None:
        """Ends the iteration, and lets the retention rules remove the checkpoints that it held."""
        self._native = None

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def follow(
    run_dir: PathLike,
    *,
    after: int | None = None,
    max_waiting: int = 8,
    timeout_s: float | None = None,
    lease_s: float = 60,
) -> Follower:
    """Iterates over the checkpoints that are committed to `run_dir` from now on, oldest first.

    The iterator holds leases, which keep the retention rules from removing the checkpoint that it
    returned last and those that are waiting for their turn.

    Args:
        run_dir: The folder that holds the training job's checkpoints.
        after: If given, checkpoints that already exist are returned too, if their step is higher.
        max_waiting: How many of the newest waiting checkpoints are protected.
        timeout_s: The iteration ends once it has waited this long for a checkpoint. By default it
            waits for ever.
        lease_s: How long the protection lasts if this process dies. A thread renews the leases
            while the process lives.
    """
    if not 0 <= operator.index(max_waiting) < 2**32:
        raise ValueError(f"max_waiting is {max_waiting}, and must be a count of checkpoints")
    if not 0.1 <= lease_s <= 1e9:
        raise ValueError(f"lease_s is {lease_s}, and must be at least 0.1 seconds")
    if timeout_s is not None and not timeout_s >= 0:
        raise ValueError(f"timeout_s is {timeout_s}; give seconds, or None to wait for ever")
    step = None if after is None else operator.index(after)
    run = routing.native_path(run_dir)
    native = _native.Follower(run, step, operator.index(max_waiting), float(lease_s))
    if not native.protects_waiting:
        warn(
            [
                f"this process cannot write to {os.fsdecode(run)}, so the retention may remove a "
                "checkpoint before it has been loaded"
            ]
        )
    return Follower(native, timeout_s)
