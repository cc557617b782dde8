"""Keeps the ranks' calls in step, wherever one of the ranks raises an exception.

The coordinator pairs the ranks' calls by number. Each call must therefore take exactly one number,
and a rank that leaves a call early must tell the others. A signal can raise an exception between
any two steps of Python code, so native code (native/entry.h) begins and ends each call, and every
step in this module is safe to run twice.

An *attempt* is one exchange with the coordinator. A call makes one or more attempts.
"""

import functools
import inspect
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch.distributed as dist

from shardkeep import _native
from shardkeep._errors import CheckpointError, describe, failure
from shardkeep._runtime.connection import FailureMessage, connection_of
from shardkeep._runtime.groups import Group, group_of

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

# A rank waits only this long to report a failure if it has been interrupted, has not connected yet,
# or has already waited for the coordinator in vain.
_BRIEF_TIMEOUT_S = 2.0

# Each group counts its own calls. The key is the default process group and the group's ranks.
_counters: dict[tuple[object, tuple[int, ...]], Iterator[int]] = {}


class Call:
    """Holds one rank's state during a call that all ranks of a group make."""

    def __init__(self, entry: _native.Entry) -> None:
        self._entry = entry
        self._name: str = entry.function._name
        arguments = dict(zip(entry.function._positional, entry.args, strict=False)) | entry.kwargs
        # Without collectives each rank saves alone, and need not save when the others do.
        alone = arguments.get("no_dist", False) or not arguments.get("use_collectives", True)
        self.group = group_of(arguments.get("process_group", arguments.get("group")), alone)
        entry.count(_counter_of(self.group))
        # A save sets this to its folder, which the other ranks' error then names.
        self.path = b""
        # This is true if DCP makes the call, so that no rank waits at the coordinator.
        self.delegated_to_dcp = False
        # This is true if the ranks may go on to another attempt after one has failed.
        self.may_try_again = False
        self._connected = False
        self._in_background = False
        self._epilogue: Callable[[Any], object] | None = None

    @staticmethod
    def current() -> "Call":
        call: Call = _native.current_entry().call
        return call

    def connect(self) -> _native.Client:
        """Returns the group's client. Its attempts on this thread now belong to this call."""
        client = connection_of(self.group).connect()
        self._entry.bind(client)
        self._connected = True
        return client

    def connect_unless_alone(self) -> _native.Client | None:
        """Does the same as `connect`, but returns None for a process that works alone."""
        return self.connect() if self.group.ranks else None

    def conclude(self, last_step: Callable[[], T], epilogue: Callable[[T], R]) -> R:
        """Runs the step after which the call has succeeded on all ranks, and then `epilogue`.

        `last_step` must be a native function, or a functools.partial of one. The other ranks cannot
        be told if `epilogue` fails, so it is run a second time if it raises MemoryError.
        """
        self._epilogue = epilogue
        return epilogue(self._entry.run_last_step(last_step))

    def start(self, async_save: Callable[[], _native.PendingSave]) -> _native.PendingSave:
        """Starts an asynchronous save. The save fails on all ranks unless this call returns."""
        self._in_background = True
        return self._entry.run_last_step(async_save)

    def _recover(self, error: BaseException) -> Callable[[], object] | None:
        """Handles an exception that the call has raised on this rank.

        Returns a function that completes the call after all, or None if the caller must raise
        `error`. If the other ranks have been told, it raises the error that they all get.
        """
        entry = self._entry
        if self._in_background and entry.has_result:
            entry.cancel(describe(error))
            connection_of(self.group).linger()
            if isinstance(error, Exception):
                _raise_from(entry.result.committed, error)
        elif entry.has_result:
            if isinstance(error, MemoryError) and self._epilogue is not None:
                return functools.partial(self._epilogue, entry.result)
        elif not self.delegated_to_dcp and (self.group.ranks or self._connected):
            try:
                if not self._other_ranks_know(error):
                    self._report_to_other_ranks(error)
            finally:
                connection_of(self.group).linger()
        return None

    def _other_ranks_know(self, error: BaseException) -> bool:
        """Returns whether the other ranks have already been given this failure."""
        is_outcome = isinstance(error, CheckpointError) and error.code != "UNKNOWN"
        if self._epilogue is None and not self._in_background:
            # The last attempt may belong to a nested call whose error the program has caught.
            return is_outcome and self._entry.last_failed_for_all
        if self._entry.last_failed_for_all:
            return is_outcome or not self.may_try_again
        # A save is one attempt, which tells the others itself once it has begun.
        return is_outcome or self._name == "save" and self._entry.last_is_save

    def _failure_message(self, error: BaseException) -> FailureMessage:
        return FailureMessage(self._entry.give_up(), self._name, self.path, error)

    def _report_to_other_ranks(self, error: BaseException) -> None:
        in_doubt = isinstance(error, CheckpointError) and error.code == "UNKNOWN"
        # An interrupt, or the error of a wrong argument, keeps its own type on this rank.
        is_shared = self._connected and isinstance(error, Exception) and not in_doubt
        timeout_s = None if is_shared else _BRIEF_TIMEOUT_S
        connection = connection_of(self.group)
        outcome = connection.report_failure(self._failure_message(error), timeout_s)
        # That attempt may already have failed for a reason, such as damage, after which the other
        # ranks go on to another attempt. The next attempt must then be failed too.
        if self.may_try_again and getattr(outcome, "code", None) != "INTERNAL":
            outcome = connection.report_failure(self._failure_message(error), timeout_s)
        if is_shared and outcome is not None:
            raise outcome
        if is_shared:
            where = f"{self._name} of {os.fsdecode(self.path)}" if self.path else self._name
            text = f"{where} failed: {describe(error)}\nThe other ranks could not be told"
            raise failure("INTERNAL", text, self.group.rank) from error


def _raise_from(wait: Callable[[], object], cause: BaseException) -> None:
    try:
        wait()
    except CheckpointError as outcome:
        raise outcome from cause


def _counter_of(group: Group) -> Iterator[int]:
    world = dist.group.WORLD if group.ranks else None
    if (world, group.ranks) not in _counters:
        for key in [key for key in _counters if key[1] and key[0] is not dist.group.WORLD]:
            _counters.pop(key, None)
    return _counters.setdefault((world, group.ranks), itertools.count(1))


def _call_of(entry: _native.Entry) -> Call | None:
    """Returns the entry's Call, or None if its arguments name no valid group."""
    try:
        return getattr(entry, "call", None) or Call(entry)
    except MemoryError:
        raise
    except Exception:
        entry.count(None)
        return None


def _count_earlier_calls() -> None:
    """Gives a number to each earlier call whose recovery failed before the call had one."""
    while _native.uncounted:
        call = _call_of(_native.uncounted[0])
        if call is not None and call.group.ranks:
            cause = Exception("it raised one exception, and another while it handled that")
            connection_of(call.group).queue_failure(call._failure_message(cause))
        del _native.uncounted[0]


class _Collective(_native.CountedFunction):
    """Wraps a public function. The native base class calls `_run`, and on error `_recover`."""

    __wrapped__: Callable[..., object]
    __qualname__: str

    def __init__(self, function: Callable[..., object], name: str) -> None:
        super().__init__()
        functools.update_wrapper(self, function)
        self._name = name
        parameters = inspect.signature(function).parameters.values()
        self._positional = [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]

    def _run(self, entry: _native.Entry) -> object:
        _count_earlier_calls()
        entry.call = Call(entry)
        return self.__wrapped__(*entry.args, **entry.kwargs)

    def _recover(self, entry: _native.Entry, error: BaseException) -> object:
        try:
            _count_earlier_calls()
            call = _call_of(entry)
            ending = call._recover(error) if call is not None else None
            if ending is None:
                raise error
            return ending()
        finally:
            # The traceback refers to this frame, and the cycle would keep the state dict alive.
            del error

    def __get__(self, instance: object, owner: object = None) -> "_Collective":
        """Exists so that `help` and `inspect` treat this object as a function."""
        return self

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def collective(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorates a function that all ranks call together. Within it, use `Call.current()`.

    The group of ranks is taken from the function's arguments `process_group` or `group`, `no_dist`
    and `use_collectives`. `name` is the name of the call in the other ranks' errors.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        return _Collective(function, name)

    return decorate
