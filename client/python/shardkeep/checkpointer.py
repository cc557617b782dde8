"""Defines `Checkpointer`, which holds everything that a training loop must know about its run."""

import operator
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Literal

import torch.distributed as dist

from shardkeep import _native, collectives, memory_tier, on_request, runs, state_dict_saver
from shardkeep._dcp import routing
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import log
from shardkeep._restore.report import LoadReport
from shardkeep._resuming import StateOrMaker
from shardkeep._runtime import locations, save_costs

# A shell reports this code for a process that SIGTERM has ended, and schedulers know it.
_PREEMPTED_EXIT_CODE = 143

_RemoveOther = Callable[[str], object] | None


class Checkpointer:
    """Saves and restores the checkpoints of one run. Every rank makes one, and the same calls.

    Args:
        run: The folder or the bucket's URL that holds the checkpoints. It need not exist.
        every: `save` saves at the steps that are multiples of this number.
        keep_last: This and the next four arguments are those of `set_retention`. If none of them is
            given, the run keeps the rules that it has.
        asynchronous: If true, `save` returns once the state has been copied.
        on_preemption: With "exit", SIGTERM or SIGUSR1 on any rank makes one of the next `save`
            calls save, wait for the commit and exit with the code 143. With "continue", that call
            saves and returns, and `preempted` becomes true. With None, signals are left alone, and
            `shardkeep request-save` has no effect.
        name: The name of a checkpoint's folder, in which `{step}` stands for the step.
        local: A folder that each node has to itself, such as /dev/shm. If it is given, `save`
            writes there and to a second node, and only some saves are flushed to `run`.
        durable_every: With `local`, one in this many saves is flushed.
        local_budget: With `local`, the most that the run may keep there on each node, as bytes or
            as a text such as "64GB". The default is half of the folder's file system.
        process_group: The ranks that save together. The default is all ranks.
        no_dist: If true, this process works alone.
    """

    def __init__(
        self,
        run: PathLike,
        *,
        every: int = 1,
        keep_last: int | None = None,
        keep_every: int | None = None,
        keep_best: int | None = None,
        metric: str | None = None,
        maximize: bool = False,
        asynchronous: bool = True,
        on_preemption: Literal["exit", "continue"] | None = "exit",
        name: str = "step-{step}",
        process_group: dist.ProcessGroup | None = None,
        no_dist: bool = False,
        local: PathLike | None = None,
        durable_every: int | None = None,
        local_budget: int | str | None = None,
    ) -> None:
        if operator.index(every) < 1:
            raise ValueError(f"every is {every}, and must be at least 1")
        if on_preemption not in ("exit", "continue", None):
            raise ValueError(f"on_preemption is {on_preemption!r}, not 'exit', 'continue' or None")
        if not _names_steps(name):
            raise ValueError(
                f"name is {name!r}, and must be a folder's name that has {{step}} in it"
            )
        # The program may change its working directory later.
        self.run = os.fsdecode(locations.absolute(routing.native_path(run)))
        self._every = operator.index(every)
        self._asynchronous = asynchronous
        self._on_preemption = on_preemption
        self._name = name
        self._group: dict[str, Any] = {"process_group": process_group, "no_dist": no_dist}
        self._tier: memory_tier.Tier | None = None
        if local is not None:
            if durable_every is None or not 0 < operator.index(durable_every) < 2**31:
                raise ValueError(
                    f"durable_every is {durable_every}; with `local` it must say after "
                    "how many saves one is flushed to the run"
                )
            self._tier = memory_tier.Tier(
                self.run, local, local_budget, self._every * durable_every
            )
        elif durable_every is not None or local_budget is not None:
            raise ValueError("durable_every and local_budget need `local`, a folder on each node")
        self._requested_step: int | None = None
        self._meter = save_costs.CostMeter()
        # This is what `async_save` returned for the last asynchronous save, or the last FastSave.
        self.last_save: Any = None
        self._pending: Future[Any] | None = None
        self._cleaner = ThreadPoolExecutor(1, "shardkeep-discard")
        self._cleaning: Future[None] | None = None
        # Only the cleaner's thread uses this. It has the unwanted checkpoints that are still there.
        self._unwanted: dict[str, _RemoveOther] = {}
        rules: dict[str, Any] = {"keep_last": keep_last, "keep_every": keep_every}
        rules |= {"keep_best": keep_best, "metric": metric}
        if all(rule is None for rule in rules.values()):
            return
        if not _native.are_one_series(*(os.fsencode(name.format(step=step)) for step in (1, 2))):
            raise ValueError(
                f"name is {name!r}, but retention needs the step at the end of the name, or after "
                "the word 'step'"
            )
        if self._is_first_rank():
            runs.set_retention(self.run, maximize=maximize, **rules)

    def _is_first_rank(self) -> bool:
        is_alone = self._group["no_dist"] or not dist.is_initialized()
        return bool(is_alone or dist.get_rank(self._group["process_group"]) == 0)

    def path(self, step: int) -> str:
        """Returns the folder of the checkpoint of `step`."""
        return os.path.join(self.run, self._name.format(step=operator.index(step)))

    def should_save(self, step: int) -> bool:
        """Returns whether `save` would save at this step, for a state that is costly to build.

        Unless `on_preemption` is None, all ranks must call it or `save` with the same steps.
        """
        return self._is_requested(step) or step % self._every == 0

    def _is_requested(self, step: int) -> bool:
        if self._on_preemption and on_request.should_save(step, **self._group):
            self._requested_step = step
            return True
        return False

    @property
    def preempted(self) -> bool:
        """True, on all ranks, from the step at which a preemption has made a save due."""
        return self._on_preemption is not None and on_request.preempted(**self._group)

    def save(
        self,
        step: int | None,
        state: Mapping[Any, Any],
        *,
        force: bool = False,
        path: PathLike | None = None,
        durable: bool = False,
        **options: Any,
    ) -> bool:
        """Saves `state` if a save is due at this step, and returns whether it has done so.

        A save first waits for the previous one, and raises that save's error if it has failed.

        Args:
            step: The number of training steps that `state` has behind it. With `force` and `path`
                it may be None, and is then read from the folder's name.
            state: The state dict, as for `shardkeep.save`.
            force: If true, the state is saved whatever the interval says.
            path: The checkpoint's folder, for a framework that chooses the names itself.
            durable: With `local`, a save that is due at this step is also flushed to the run.
            options: Further arguments for `save` or `async_save`, such as `metrics`, `side_files`
                or `overlap`.
        """
        if step is None and not (force and path):
            raise ValueError("a save with no step needs force=True and a path")
        self._meter.enter(step or 0)
        is_due = step is None or force or self.should_save(step)
        if is_due:
            options |= self._group | {"checkpoint_id": path or self.path(step or 0), "step": step}
            is_requested = step is not None and step == self._requested_step
            self._save(state, durable or is_requested or self.preempted, options)
        self._meter.leave(step or 0)
        if is_due and self._on_preemption == "exit" and self.preempted:
            self.wait()
            if self._tier is not None:
                # Older flushes would use up the time that the scheduler has left to the job.
                self._tier.cancel_older_flushes()
                self._tier.close(clear=False)
            log.warning("the job is preempted, and exits now that its checkpoint is committed")
            raise SystemExit(_PREEMPTED_EXIT_CODE)
        return is_due

    def _save(self, state: Mapping[Any, Any], must_flush: bool, options: dict[str, Any]) -> None:
        if self._tier is not None:
            self._tier.hurry()
        self.wait()
        began = time.monotonic()
        started: Any = None
        if self._tier is not None:
            started = memory_tier.fast_save(self._tier, state, bool(must_flush), **options)
        elif self._asynchronous:
            started = state_dict_saver.async_save(state, **options)
        else:
            state_dict_saver.save(state, **options)
        if started is not None:
            meter, pending = self._meter, getattr(started, "upload_completion", started)
            self.last_save, self._pending = started, pending
            pending.add_done_callback(lambda _: meter.record_save(began))
        if self._cleaning is not None:
            self._clean_later({})
        if self._tier is not None and not self._asynchronous:
            self.wait()
        self._meter.record_stall(began)

    def best_interval(self, mean_time_between_failures: float | timedelta) -> int:
        """Returns the value of `every` that loses the least time to saves and failures together.

        It uses the times of the recent steps and saves. All ranks must call it, and all get the
        same result.

        Args:
            mean_time_between_failures: How long the job runs on average before it fails. A number
                counts seconds.
        """
        given = mean_time_between_failures
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
        if not 0 < seconds < float("inf"):
            raise ValueError(f"mean_time_between_failures is {given}, and must be positive")
        costs = self._meter.costs()
        if not self._group["no_dist"]:
            group = self._group["process_group"]
            costs = save_costs.Costs(
                *collectives.all_reduce(lambda: list(costs), save_costs.slowest, group=group)
            )
        return costs.best_interval(seconds)

    def restore(self, state: StateOrMaker, **options: Any) -> LoadReport | None:
        """Fills `state` from the latest checkpoint that is whole, as `load_latest` does.

        It returns None for a new run. Otherwise the report's `step` is the step that was saved.
        `options` are further arguments for `load_latest`, such as `clean` or `surgery`.
        """
        self.wait()
        if self._tier is not None:
            return memory_tier.restore(self._tier, state, self.run, **self._group, **options)
        return runs.load_latest(state, self.run, **self._group, **options)

    def discard(self, checkpoint: PathLike, *, remove_other: _RemoveOther = None) -> None:
        """Calls `shardkeep.discard` in the background, once the save under way has been committed.

        A checkpoint that is spared is tried again after each later save. Only the first rank acts.
        """
        if self._is_first_rank():
            path = _native.clean_path(routing.native_path(checkpoint))
            self._clean_later({os.fsdecode(path): remove_other})

    def _clean_later(self, unwanted: dict[str, _RemoveOther]) -> None:
        self._cleaning = self._cleaner.submit(self._clean, unwanted, self._pending)

    def _clean(self, unwanted: dict[str, _RemoveOther], save: Future[Any] | None) -> None:
        self._unwanted |= unwanted
        # The base class's method leaves the error unread, for the program to find.
        if save is not None and Future.exception(save) is not None:
            return
        for path, remove_other in list(self._unwanted.items()):
            try:
                if runs.discard(path, remove_other=remove_other):
                    del self._unwanted[path]
            except Exception as error:
                log.warning("%s could not be removed: %s", path, error)

    def wait(self) -> None:
        """Returns once the last save is durable (with `local`, replicated), or raises its error."""
        # The clean-up must end first, because the next save may go to a folder that it removes.
        if self._cleaning is not None:
            self._cleaning.result()
        if self._pending is not None:
            error = self._pending.exception()
            self._pending = None
            if error is not None:
                raise error

    def close(self) -> None:
        """Returns once the last save is durable. A `with` block calls it at its end.

        With `local`, all ranks must call it, and it then removes the job's copies from the nodes.
        """
        self.wait()
        if self._tier is not None:
            self._tier.close(clear=True)

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # After an error the other ranks may be gone, and the save then takes minutes to fail.
        if error is None:
            self.close()
        elif self._tier is not None and not (isinstance(error, SystemExit) and not error.code):
            self._tier.give_up()


def _names_steps(name: str) -> bool:
    try:
        return "/" not in name and name.format(step=1) != name.format(step=2)
    except (IndexError, KeyError, ValueError):
        return False
