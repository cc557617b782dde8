"""Runs a load, from either kind of checkpoint."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardkeep import _dcp_checkpoint, _native, _pending, _values
from shardkeep._collector import collector_paused
from shardkeep._errors import warn
from shardkeep._report import Cast, LoadReport, listing
from shardkeep._saved import Saved
from shardkeep._session import Group, client_of
from shardkeep._target import Finish, Target
from shardkeep._wants import Wants


@dataclass
class Load:
    """`plan` says what to read; it runs again if the checkpoint is replaced meanwhile."""

    path: bytes
    plan: Callable[[Target], Finish]
    group: Group = Group()
    # Whose per-rank parts to read, if not this rank's.
    as_rank: int | None = None
    allow_partial: bool = False
    strict_dtypes: bool = False
    weights_only: bool = True
    # Mark the checkpoint if its bytes are wrong, so that the retention does not count on it.
    note_damage: bool = False

    def run(self) -> tuple[Any, LoadReport]:
        """Returns what the plan's Finish gave."""
        _pending.await_saves(self.path)
        with client_of(self.group) as client:
            if _dcp_checkpoint.is_at(self.path):
                report = _dcp_checkpoint.load(client, self)
            else:
                report = self._run_native(client)
        if self.target.wants.casts:
            report.warnings.append(f"converted {listing(self.target.wants.casts)}")
        report.cast += self.target.wants.casts
        report.warnings += self.target.warnings
        warn(report.warnings)
        return self._result, report

    @property
    def rank(self) -> int:
        return self.group.rank if self.as_rank is None else self.as_rank

    def begin(self, saved: Saved, wants: Wants) -> None:
        self.target = Target(saved, wants, self.allow_partial)
        self._finish = self.plan(self.target)
        if wants.casts and self.strict_dtypes:
            raise ValueError(f"strict_dtypes forbids converting {listing(wants.casts)}")

    def finish(self) -> None:
        self.target.wants.settle()
        self._result = self._finish()

    def _run_native(self, client: _native.Client | None) -> LoadReport:
        @collector_paused()
        def build(tree: _native.SavedTree) -> list[Any]:
            self.begin(Saved(tree, self.rank), Wants())
            return [
                (one.path, one.tensor and one.tensor.to_native()) for one in self.target.wants.all
            ]

        @collector_paused()
        def accept(values: dict[int, object]) -> None:
            for index, tree in values.items():
                decode = functools.partial(_values.decode, tree, self.weights_only)
                self.target.wants.all[index].decode = decode
            self.finish()

        report = _native.load(
            client,
            self.path,
            build,
            accept,
            self.rank,
            bool(self.allow_partial),
            bool(self.strict_dtypes),
            self.note_damage,
        )
        return LoadReport(
            os.fsdecode(report["path"]),
            report["step"],
            report["loaded"],
            report["missing"],
            report["unused"],
            [Cast(*cast) for cast in report["cast"]],
            report["warnings"],
        )
