"""Resumes a framework that reads a checkpoint's side files before it asks for the tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

import shardkeep
from shardkeep.integrations._notices import warn

T = TypeVar("T")
# Such a function fills a state dict from the checkpoint that is being tried. It also takes the
# keyword arguments of a load.
Fill = Callable[..., object]


class _PassedOver(Exception):
    """Ends an attempt. `path` is the checkpoint to try next."""

    def __init__(self, path: str) -> None:
        self.path = path


def load_unless_damaged(
    state: Any, run: Any, stock: str | None, **options: Any
) -> shardkeep.LoadReport | None:
    """Calls `load_latest`, but returns None for a damaged run that has a `stock` checkpoint."""
    try:
        return shardkeep.load_latest(state, run, **options)
    except shardkeep.CheckpointError as error:
        if stock is None or error.code != "DATA_LOSS":
            raise
        warn(f"resuming from {stock}, because Shardkeep's checkpoints are damaged: {error}")
        return None


def resume(
    run: str,
    attempt: Callable[[str, Fill], T],
    if_new: Callable[[], T],
    stock: str | None = None,
    **options: Any,
) -> T:
    """Returns the result of `attempt` for the run's latest checkpoint, or of `if_new` for none.

    `attempt` must load Shardkeep's tensors through the function that it is given. If they prove to
    be damaged, that function ends the attempt, and a new one starts with the checkpoint before.
    `stock` is a checkpoint in the framework's own format, which `load_latest` cannot see, and is
    the last resort. `options` are further arguments for `load_latest`.
    """
    tried: list[str] = []

    def load(state: dict[Any, Any], **more: Any) -> str | None:
        """Returns the path of the checkpoint to go on with."""
        # An untried checkpoint gets an empty state, because the framework must start again.
        report = load_unless_damaged(
            lambda path: state if path in tried else {}, run, stock, **options, **more
        )
        return stock if report is None else report.path

    def fill(state: dict[Any, Any], **more: Any) -> None:
        path = load(state, **more)
        if path is None:
            raise FileNotFoundError(f"the checkpoints in {run} were removed during the resume")
        if path != tried[-1]:
            raise _PassedOver(path)

    latest = load({})
    if latest is None:
        return if_new()
    tried.append(latest)
    while True:
        try:
            return attempt(tried[-1], fill)
        except _PassedOver as passed:
            tried.append(passed.path)
