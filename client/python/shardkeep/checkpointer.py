"""Defines `Checkpointer`, which holds everything that a training loop must know about its run."""

import operator
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import torch.distributed as dist

from shardkeep import _native, on_request, runs, state_dict_saver
from shardkeep._dcp import routing
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import log
from shardkeep._restore.report import LoadReport
from shardkeep._runtime import locations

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
        # This is what `async_save` returned for the last asynchronous save.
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
        requested = self._on_preemption and on_request.should_save(step, **self._group)
        return bool(requested) or step % self._every == 0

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
            options: Further arguments for `save` or `async_save`, such as `metrics`, `side_files`
                or `overlap`.
        """
        if step is None and not (force and path):
            raise ValueError("a save with no step needs force=True and a path")
        if step is not None and not (force or self.should_save(step)):
            return False
        self.wait()
        folder = path or self.path(step or 0)
        options |= self._group | {"checkpoint_id": folder, "step": step}
        if self._asynchronous:
            started: Any = state_dict_saver.async_save(state, **options)
            self.last_save, self._pending = started, getattr(started, "upload_completion", started)
        else:
            state_dict_saver.save(state, **options)
        if self._cleaning is not None:
            self._clean_later({})
        if self._on_preemption == "exit" and self.preempted:
            self.wait()
            log.warning("the job is preempted, and exits now that its checkpoint is committed")
            raise SystemExit(_PREEMPTED_EXIT_CODE)
        return True

    def restore(self, state: runs.StateOrMaker, **options: Any) -> LoadReport | None:
        """Fills `state` from the latest checkpoint that is whole, as `load_latest` does.

        It returns None for a new run. Otherwise the report's `step` is the step that was saved.
        `options` are further arguments for `load_latest`, such as `clean` or `surgery`.
        """
        self.wait()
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
        """Returns once the last save is durable, or raises its error."""
        # The clean-up must end first, because the next save may go to a folder that it removes.
        if self._cleaning is not None:
            self._cleaning.result()
        if self._pending is not None:
            error = self._pending.exception()
            self._pending = None
            if error is not None:
                raise error

    def close(self) -> None:
        """Does the same as `wait`. A `with` block calls it at its end."""
        self.wait()

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an error the other ranks may be gone, and the save then takes minutes to fail.
        if kind is None:
            self.close()


def _names_steps(name: str) -> bool:
    try:
        return "/" not in name and name.format(step=1) != name.format(step=2)
    except (IndexError, KeyError, ValueError):
        return False
