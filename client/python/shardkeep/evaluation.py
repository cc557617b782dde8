"""Following a run from another process, and scoring its checkpoints."""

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
    """One that `follow` has found. It can be given to `load` and `read` as a path."""

    path: str
    # Differs between any two saves, even to one path.
    id: str
    step: int | None
    # As the job gave them to its save.
    metrics: dict[str, float]
    # As evaluators have attached them.
    scores: dict[str, float]
    # False if tensors that were finite hold NaNs or infinities, and None if that is unknown.
    clean: bool | None
    # False if this process cannot write to the run, so that the retention may remove it.
    protected: bool

    def __fspath__(self) -> str:
        return self.path

    def score(self, scores: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Attaches numbers to this checkpoint, as `set_scores` does."""
        given = {name: float(value) for name, value in {**(scores or {}), **named}.items()}
        set_scores(self.path, given, id=self.id)
        self.scores |= given


def set_scores(checkpoint: PathLike, scores: Mapping[str, float], *, id: str) -> None:
    """Attaches numbers to a checkpoint. `keep_best` ranks by them, and `shardkeep ls` shows them.

    `id` is that of the checkpoint that was scored, from its load's report. If the folder holds
    another by now, or none, the error's code is "NOT_FOUND".
    """
    path = routing.only_local(checkpoint)
    for name, value in {name: float(value) for name, value in scores.items()}.items():
        _native.set_score(path, id, name, value)


class Follower:
    """What `follow` returns. Closing it, or dropping it, gives its leases back."""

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
    """Iterates over the checkpoints that are committed to `run_dir` from now on, the oldest first.

    With `after`, it also takes those that are there already and have a higher step. It ends once
    it has waited `timeout_s` for the next one.

    The retention removes neither the checkpoint in hand nor the newest `max_waiting` of those that
    are still to come. A thread renews that protection, so it outlasts this process by `lease_s` at
    most.
    """
    if not 0 <= operator.index(max_waiting) < 2**32:
        raise ValueError(f"max_waiting is {max_waiting}, and must be a count of checkpoints")
    if not 0.1 <= lease_s <= 1e9:
        raise ValueError(f"lease_s is {lease_s}, and must be at least 0.1 seconds")
    if timeout_s is not None and not timeout_s >= 0:
        raise ValueError(f"timeout_s is {timeout_s}; give seconds, or None to wait for ever")
    step = None if after is None else operator.index(after)
    run = routing.only_local(run_dir)
    native = _native.Follower(run, step, operator.index(max_waiting), float(lease_s))
    if not native.protects_waiting:
        warn(
            [
                f"this process cannot write to {os.fsdecode(run)}, so the retention may remove a "
                "checkpoint before it has been loaded"
            ]
        )
    return Follower(native, timeout_s)
