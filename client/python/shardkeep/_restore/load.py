"""Runs the three phases of a load: planning, reading, and putting the results in place."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from shardkeep import _native
from shardkeep._errors import format_list, warn
from shardkeep._restore import early_checks
from shardkeep._restore.assembly import Deferred
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.report import Cast, LoadReport
from shardkeep._restore.saved_tree import CheckpointTree
from shardkeep._restore.surgery_rules import Surgery
from shardkeep._restore.target import Target
from shardkeep._runtime import pending_saves
from shardkeep._runtime.calls import Call
from shardkeep._state import value_codec
from shardkeep._state.gc_pause import gc_paused

if TYPE_CHECKING:
    from shardkeep._native import _Report

R = TypeVar("R")


class PreparedLoad(NamedTuple):
    """A load that lacks only its last step, which all ranks take together."""

    job: "Load"
    # This is a native function. Once it has returned, the load has succeeded on all ranks.
    last_step: Callable[[], Any]
    # This function makes a new report from the result of `last_step`.
    report_of: Callable[[Any], LoadReport]

    def outcome(self, result: Any, first_warnings: Sequence[str] = ()) -> tuple[Any, LoadReport]:
        """Returns the loaded state and the complete report, and issues the report's warnings.

        `result` is what `last_step` returned. It is safe to call this method twice.
        """
        report, target = self.report_of(result), self.job.target
        casts = target.reads.casts
        converted = [f"converted {format_list(casts)}"] if casts else []
        report.cast += casts
        if target.surgeon is not None:
            report.surgery = tuple(target.surgeon.operations)
            report.missing = report.missing + target.surgeon.missing
        report.warnings = [*first_warnings, *report.warnings, *converted, *target.warnings]
        warn(report.warnings)
        return self.job.state, report


@dataclass
class Load:
    """One load from the checkpoint at `path`.

    `plan` decides what to read. It runs again if the checkpoint is replaced during the load.
    """

    path: bytes
    plan: Callable[[Target], Deferred]
    # This is None for a load that this process makes alone.
    call: Call | None = None
    # If this is set, the load reads that rank's per-rank parts instead of this rank's.
    as_rank: int | None = None
    allow_partial: bool = False
    strict_dtypes: bool = False
    # None means True for Shardkeep's checkpoints. For DCP's it allows any object, with a warning.
    weights_only: bool | None = None
    # If this is true, a checkpoint with wrong bytes is marked, so the retention does not rely on
    # it.
    mark_damage: bool = False
    # If this is true, a process that loads alone holds a lease on the checkpoint while it reads.
    protect: bool = True
    surgery: Surgery | None = None
    # If this is set, the checkpoint is the one that a resume has chosen on the nodes.
    tier: _native.Tier | None = None

    def run(self) -> tuple[Any, LoadReport]:
        """Loads in this process alone. Returns the loaded state and the report."""
        prepared = self.prepare()
        return prepared.outcome(prepared.last_step())

    def conclude(self, ending: Callable[[Any, LoadReport], R]) -> R:
        """Loads as the last step of the call. Returns `ending` of the state and the report."""
        assert self.call is not None
        prepared = self.prepare()
        return self.call.conclude(prepared.last_step, lambda done: ending(*prepared.outcome(done)))

    @property
    def rank(self) -> int:
        own = self.call.group.rank if self.call is not None else 0
        return own if self.as_rank is None else self.as_rank

    def begin(self, saved: CheckpointTree, reads: ReadPlan) -> None:
        """Plans the load from one version of the checkpoint. It changes nothing in the target."""
        self.target = Target(saved, reads, self.allow_partial, self.surgery)
        self._finish = self.plan(self.target)
        if reads.casts and self.strict_dtypes:
            raise ValueError(f"strict_dtypes forbids converting {format_list(reads.casts)}")

    def finish(self) -> None:
        """Puts the results into the target, after everything has been read."""
        self.target.reads.finish()
        self.state = self._finish()

    def prepare(self) -> PreparedLoad:
        """Does everything that comes before the load's last step."""
        pending_saves.await_saves(self.path)
        if self.call is None:
            return self._start(None)
        return self._start(self.call.connect() if self.tier else self.call.connect_unless_alone())

    def _start(self, client: _native.Client | None) -> PreparedLoad:
        """Does the part of `prepare` that depends on the checkpoint's format."""
        return PreparedLoad(self, self._native_load(client), _report_of)

    def _native_load(self, client: _native.Client | None) -> "Callable[[], _Report]":
        weights_only = self.weights_only is None or bool(self.weights_only)

        @gc_paused()
        def build(tree: _native.SavedTree) -> list[Any]:
            self.begin(CheckpointTree(tree, self.rank), ReadPlan())
            size = self.call.group.size if self.call is not None else 1
            # Only the job as a whole can read from the nodes, so those checks follow the reads.
            checks_first = self.target.reads.checks and not self.tier
            if checks_first and early_checks.is_affordable(self.path, size):
                early_checks.check_first(
                    self.path, self.target.saved, self.target.reads, self.rank, weights_only
                )
            return [
                (one.path, one.tensor and one.tensor.to_native())
                for one in self.target.reads.requests
            ]

        @gc_paused()
        def accept(values: dict[int, object]) -> None:
            for index, tree in values.items():
                decode = functools.partial(value_codec.decode, tree, weights_only)
                self.target.reads.requests[index].decode = decode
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
            self.mark_damage,
            self.protect,
            self.tier,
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
        bytes_read=fields["bytes_read"],
        bytes_from_peers=fields["bytes_from_peers"],
        bytes_from_node=fields["bytes_from_node"],
    )
