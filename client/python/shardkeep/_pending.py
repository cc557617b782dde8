"""Asynchronous saves that have not ended, or whose failure nobody has read."""

import atexit
import concurrent.futures
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from shardkeep._errors import log

T = TypeVar("T")


class SaveFuture(concurrent.futures.Future[T]):
    """It cannot be cancelled, since the other ranks depend on it."""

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


# Each with its real path and its session.
_running: dict[concurrent.futures.Future[object], tuple[bytes, object]] = {}
_unread: dict[object, str] = {}


def in_background(path: bytes, session: object, wait: Callable[[], T]) -> SaveFuture[T]:
    future: SaveFuture[T] = SaveFuture()
    ended: concurrent.futures.Future[object] = concurrent.futures.Future()
    _running[ended] = (os.path.realpath(path), session)

    def run() -> None:
        try:
            try:
                result = wait()
            finally:
                # Before the future's callbacks, which may load this checkpoint.
                del _running[ended]
                ended.set_result(None)
        except Exception as error:
            _unread[future] = f"an asynchronous save failed: {error}"
            log.error("%s", _unread[future])
            future.set_exception(error)
        else:
            future.set_result(result)

    # The interpreter waits for it before it exits.
    threading.Thread(target=run, name="shardkeep-save", daemon=False).start()
    return future


def await_saves(path: bytes | None = None, session: object = None) -> None:
    """Waits for this process's saves to `path`, to a folder in it, or through `session`."""
    real = None if path is None else os.path.realpath(path)
    for ended, (folder, owner) in list(_running.items()):
        if owner is session or real in (folder, os.path.dirname(folder)):
            ended.result()


@atexit.register
def _report_unread() -> None:
    for message in list(_unread.values()):
        log.error("never read by the program: %s", message)


def _forget() -> None:
    _running.clear()
    _unread.clear()


os.register_at_fork(after_in_child=_forget)
