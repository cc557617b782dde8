"""Runs a load, from either kind of checkpoint."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from shardkeep import _dcp_checkpoint, _native, _pending, _preview, _values
from shardkeep._calls import Call
from shardkeep._collector import collector_paused
from shardkeep._errors import warn
from shardkeep._report import Cast, LoadReport, listing
from shardkeep._saved import Saved
from shardkeep._target import Finish, Target
from shardkeep._wants import Wants

if TYPE_CHECKING:
    from shardkeep._native import _Report

R = TypeVar("R")


@dataclass
class Load:
    """`plan` says what to read; it runs again if the checkpoint is replaced meanwhile."""

    path: bytes
    plan: Callable[[Target], Finish]
    # None for a load in this process alone.
    call: Call | None = None
    # Whose per-rank parts to read, if not this rank's.
    as_rank: int | None = None
    allow_partial: bool = False
    strict_dtypes: bool = False
    # None is True for Shardkeep's checkpoints. For DCP's it admits any object, with a warning.
    weights_only: bool | None = None
    # Mark the checkpoint if its bytes are wrong, so that the retention does not count on it.
    note_damage: bool = False
    # Keep the retention from removing the checkpoint during a load in this process alone.
    protect: bool = True
    # The first warnings of its report.
    warnings: list[str] = field(default_factory=list)

    def run(self) -> tuple[Any, LoadReport]:
        """Returns what the plan's Finish gave, and the report."""
        return self.result_of(self.read()())

    def read(self) -> Callable[[], LoadReport]:
        """Loads, in a call that goes on afterwards. Gives what makes a report for `result_of`."""
        last_step, report_of = self._prepare()
        return functools.partial(report_of, last_step())

    def conclude(self, ending: Callable[[Any, LoadReport], R]) -> R:
        """Ends the call with this load, and with `ending` of what `run` would return."""
        assert self.call is not None
        last_step, report_of = self._prepare()
        return self.call.conclude(last_step, lambda done: ending(*self.result_of(report_of(done))))

    @property
    def rank(self) -> int:
        own = self.call.group.rank if self.call is not None else 0
        return own if self.as_rank is None else self.as_rank

    def begin(self, saved: Saved, wants: Wants) -> None:
        self.target = Target(saved, wants, self.allow_partial)
        self._finish = self.plan(self.target)
        if wants.casts and self.strict_dtypes:
            raise ValueError(f"strict_dtypes forbids converting {listing(wants.casts)}")

    def finish(self) -> None:
        self.target.wants.settle()
        self._result = self._finish()

    def _prepare(self) -> tuple[Callable[[], Any], Callable[[Any], LoadReport]]:
        """Gives the native step that ends the load, and what makes a new report of its result."""
        _pending.await_saves(self.path)
        client = self.call.connect_unless_alone() if self.call is not None else None
        if _dcp_checkpoint.is_at(self.path):
            return _dcp_checkpoint.read(client, self)
        return self._native_load(client), _report_of

    def result_of(self, report: LoadReport) -> tuple[Any, LoadReport]:
        """Completes the report, and gives its warnings."""
        casts = self.target.wants.casts
        converted = [f"converted {listing(casts)}"] if casts else []
        report.cast += casts
        report.warnings = [*self.warnings, *report.warnings, *converted, *self.target.warnings]
        warn(report.warnings)
        return self._result, report

    def _native_load(self, client: _native.Client | None) -> "Callable[[], _Report]":
        weights_only = self.weights_only is None or bool(self.weights_only)

        @collector_paused()
        def build(tree: _native.SavedTree) -> list[Any]:
            self.begin(Saved(tree, self.rank), Wants())
            size = self.call.group.size if self.call is not None else 1
            if _preview.is_affordable(self.path, size):
                _preview.check_first(
                    self.path, self.target.saved, self.target.wants, self.rank, weights_only
                )
            return [
                (one.path, one.tensor and one.tensor.to_native()) for one in self.target.wants.all
            ]

        @collector_paused()
        def accept(values: dict[int, object]) -> None:
            for index, tree in values.items():
                decode = functools.partial(_values.decode, tree, weights_only)
                self.target.wants.all[index].decode = decode
            self.finish()

        return functools.partial(
            _native.load,
            client,
            self.path,
            build,
            accept,
            self.rank,
            bool(self.allow_partial),
            bool(self.strict_dtypes),
            self.note_damage,
            self.protect,
        )


def _report_of(fields: "_Report") -> LoadReport:
    return LoadReport(
        os.fsdecode(fields["path"]),
        fields["step"],
        fields["loaded"],
        fields["missing"],
        fields["unused"],
        [Cast(*cast) for cast in fields["cast"]],
        fields["warnings"],
        fields["id"] if fields["world_size"] else "",
        fields["clean"],
    )
