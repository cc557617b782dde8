"""Measures what a training loop's saves cost, and finds the interval that loses the least work."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

# Only this many recent measurements count. Their median ignores the first save's set-up.
_REMEMBERED = 32


class Costs(NamedTuple):
    """Holds times in seconds."""

    step: float
    # A save holds up training for `stall`, and the next one can start after `save`.
    stall: float
    save: float

    def best_interval(self, mean_time_between_failures: float) -> int:
        """Returns the number of steps between saves that loses the least time."""

        def lost_share(steps: int) -> float:
            # A save that comes before the last one has ended must wait for it.
            period = max(steps * self.step + self.stall, self.save)
            # On average, a failure comes in the middle of a period.
            return 1 - steps * self.step / period + period / 2 / mean_time_between_failures

        # The first term is Young's formula.
        period = max(math.sqrt(2 * self.stall * mean_time_between_failures), self.save)
        below = max(int((period - self.stall) / self.step), 1)
        return min(below, below + 1, key=lost_share)


def slowest(all_ranks: Iterable[Iterable[float]]) -> list[float]:
    return [max(times) for times in zip(*all_ranks, strict=True)]


class CostMeter:
    def __init__(self) -> None:
        self._steps: deque[float] = deque(maxlen=_REMEMBERED)
        self._stalls: deque[float] = deque(maxlen=_REMEMBERED)
        self._saves: deque[float] = deque(maxlen=_REMEMBERED)
        self._left: tuple[int, float] | None = None

    def enter(self, step: int) -> None:
        """Records that the loop has trained up to `step` since it called `leave`."""
        if self._left is not None and step > self._left[0]:
            self._steps.append((time.monotonic() - self._left[1]) / (step - self._left[0]))

    def leave(self, step: int) -> None:
        self._left = step, time.monotonic()

    def record_stall(self, began: float) -> None:
        self._stalls.append(time.monotonic() - began)

    def record_save(self, began: float) -> None:
        """Any thread may call this."""
        self._saves.append(time.monotonic() - began)

    def costs(self) -> Costs:
        if not (self._steps and self._stalls):
            raise ValueError("best_interval needs a save and two steps to measure; call it later")
        times = self._steps, self._stalls, self._saves or self._stalls
        return Costs(*(statistics.median(one.copy()) for one in times))
