"""Defines the exception and the warning that callers see."""

import itertools
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from torch.distributed.checkpoint.api import CheckpointException

log = logging.getLogger("shardkeep")

_Failures = dict[int, tuple[BaseException, traceback.StackSummary | None]]

_CAUSE_TYPES: dict[str, type[Exception]] = {
    "ALREADY_EXISTS": FileExistsError,
    "DEADLINE_EXCEEDED": TimeoutError,
    "INVALID_ARGUMENT": ValueError,
    "NOT_FOUND": FileNotFoundError,
    "PERMISSION_DENIED": PermissionError,
}


class CheckpointError(CheckpointException, Exception):
    """The error of a call that has failed. All ranks of the call raise it.

    Attributes:
        message: The text of the error.
        code: The name of a gRPC status code, such as "NOT_FOUND".
        failures: Maps each rank at fault to its exception and, if it is known, its stack. A fault
            that the coordinator found, such as a missing key, is listed under rank 0.
        missing: After a load whose keys did not match, all keys that the checkpoint lacks.
        unused: After such a load, all saved keys that no rank asked for.
    """

    def __init__(self, message: str, failures: _Failures, code: str) -> None:
        known: Any = failures
        super().__init__(message, known)
        self.message = message
        self.code = code
        self.missing: list[str] = []
        self.unused: list[str] = []

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.message, self.failures, self.code),
            {"missing": self.missing, "unused": self.unused},
        )


class CheckpointWarning(UserWarning):
    """The call succeeded, but may not have done what its caller meant."""


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, CheckpointWarning, stacklevel=_level_of_the_caller())


def _level_of_the_caller() -> int:
    """Returns the `stacklevel` that makes a warning point at the program's own code."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))
    )
    return 1 + len(list(itertools.takewhile(lambda name: name.startswith("shardkeep."), modules)))


def format_list(items: Sequence[object], most: int = 20) -> str:
    """Joins the first `most` items for a message, and counts the rest."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def failure(code: str, message: str, rank: int = 0) -> CheckpointError:
    """Returns a CheckpointError for a fault that Python code has found on `rank`."""
    return CheckpointError(message, {rank: (_cause(code, message), None)}, code)


def _cause(code: str, message: str) -> Exception:
    return _CAUSE_TYPES.get(code, RuntimeError)(message)


def describe(exception: BaseException) -> str:
    """Returns the text that the other ranks are given for this rank's exception."""
    text = "".join(traceback.format_exception_only(exception)).strip()
    return text.encode(errors="backslashreplace").decode()


def _stack_of(exception: BaseException) -> traceback.StackSummary:
    """Returns the stack as text. From Python 3.13 on, an extracted frame cannot be pickled."""
    frames = traceback.extract_tb(exception.__traceback__)
    return traceback.StackSummary.from_list(
        [(frame.filename, frame.lineno or 0, frame.name, frame.line) for frame in frames]
    )


def from_native(
    code: str,
    message: bytes,
    causes: list[tuple[list[int], str, bytes]],
    rank: int,
    raised: BaseException | None,
    missing: list[str],
    unused: list[str],
) -> BaseException:
    """Returns the exception for an error of the C++ library. The extension module calls this.

    `raised` is the exception that this rank's own Python code raised during the call, if any.
    """
    if raised is not None and not isinstance(raised, Exception):
        return raised
    text = os.fsdecode(message)
    failures: _Failures = {}
    for ranks, cause_code, cause in causes:
        failures |= dict.fromkeys(ranks, (_cause(cause_code, os.fsdecode(cause)), None))
    if raised is not None:
        failures[rank] = (raised, _stack_of(raised))
    error = CheckpointError(text, failures or {0: (_cause(code, text), None)}, code)
    error.__cause__ = raised
    error.missing, error.unused = missing, unused
    if raised is not None and isinstance(raised.__cause__, CheckpointError):
        error.missing, error.unused = raised.__cause__.missing, raised.__cause__.unused
    return error
