"""Resumes a framework that reads a checkpoint's side files before it asks for the tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

import shardkeep

T = TypeVar("T")
# Such a function fills a state dict from the checkpoint that is being tried. It also takes the
# keyword arguments of a load.
Fill = Callable[..., object]


class _PassedOver(Exception):
    def __init__(self, path: str) -> None:
        self.path = path


def resume(run: str, attempt: Callable[[str, Fill], T], **options: Any) -> T | None:
    """Calls `attempt` with the run's latest checkpoint, and returns its result or None.

    `attempt` must load Shardkeep's tensors through the function that it is given. If they prove to
    be damaged, that function ends the attempt, and a new one starts with the checkpoint before.
    `options` are further arguments for `load_latest`.
    """
    tried: list[str] = []

    def fill(state: dict[Any, Any], **more: Any) -> object:
        # An untried checkpoint gets an empty state, because the framework must start again for it.
        report = shardkeep.load_latest(
            lambda path: state if path in tried else {}, run, **options, **more
        )
        if report is None:
            raise FileNotFoundError(f"the checkpoints in {run} were removed during the resume")
        if report.path != tried[-1]:
            raise _PassedOver(report.path)
        return report

    latest = shardkeep.load_latest({}, run, **options)
    if latest is None:
        return None
    tried.append(latest.path)
    while True:
        try:
            return attempt(tried[-1], fill)
        except _PassedOver as passed:
            tried.append(passed.path)
