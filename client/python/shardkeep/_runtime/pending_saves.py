"""Tracks the asynchronous saves that have not ended, and the failures that nobody has read."""

import atexit
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shardkeep import _native
from shardkeep._errors import log
from shardkeep._runtime import locations

T = TypeVar("T")


class SaveFuture(concurrent.futures.Future[T]):
    """The future of a save. It cannot be cancelled, because the other ranks depend on the save."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        _unread.pop(self, None)
        return error


class _Running(NamedTuple):
    # The symbolic links in this path have been resolved, unless the save must not wait for storage.
    path: bytes
    connection: object
    # This function returns once the save has succeeded or failed.
    wait: Callable[[], object]


_running: dict[object, _Running] = {}
_unread: dict[object, str] = {}


def in_background(
    path: bytes,
    connection: object,
    save: _native.PendingSave,
    finish: Callable[[], T],
    future: SaveFuture[T],
) -> None:
    """Runs `finish` in a thread, and gives its result to `future`.

    `finish` must be safe to run twice.
    """

    def run() -> None:
        try:
            try:
                result = finish()
            except MemoryError:
                # The other ranks have the save's outcome, whatever happens on this one.
                result = finish()
        except Exception as error:
            _unread[future] = f"an asynchronous save failed: {error}"
            log.error("%s", _unread[future])
            future.set_exception(error)
        else:
            future.set_result(result)
        finally:
            _running.pop(future, None)

    # Any earlier save on this connection has ended by now. If its thread never started, its record
    # is still here.
    for key in [key for key, one in _running.copy().items() if one.connection is connection]:
        _running.pop(key, None)
    _running[future] = _Running(path, connection, save.wait)
    # The thread is no daemon, so that the interpreter waits for the save before it exits.
    threading.Thread(target=run, name="shardkeep-save", daemon=False).start()


def watch(path: bytes, future: concurrent.futures.Future[Any]) -> None:
    """Tracks a save that DCP makes, so that `await_saves` waits for it too."""
    _running[future] = _Running(locations.resolved(path), future, future.exception)
    future.add_done_callback(lambda _: _running.pop(future, None))


def await_saves(path: bytes | None = None, connection: object = None) -> None:
    """Waits for this process's saves to `path`, to a folder in it, or through `connection`."""
    real = None if path is None else locations.resolved(path)
    for key, save in _running.copy().items():
        if save.connection is connection or real in (save.path, os.path.dirname(save.path)):
            with contextlib.suppress(concurrent.futures.CancelledError):
                save.wait()
            _running.pop(key, None)


@atexit.register
def _report_unread() -> None:
    for message in list(_unread.values()):
        log.error("never read by the program: %s", message)


def _forget() -> None:
    _running.clear()
    _unread.clear()


os.register_at_fork(after_in_child=_forget)
