"""Lets a save copy parameters and optimizer state while training goes on, until the next step."""

import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from shardkeep import _native
from shardkeep._errors import warn
from shardkeep._state import sharding, subclasses

Optimizers = Optimizer | Iterable[Optimizer]
# An optimizer's next step must first call one function for each save that is still copying.
_StepWaits = dict["Overlap", Callable[[], None]]

_waits_of: weakref.WeakKeyDictionary[Optimizer, _StepWaits] = weakref.WeakKeyDictionary()


class Overlap:
    """Tracks the tensors of one save that only a step of the given optimizers will change."""

    def __init__(self, optimizers: Optimizers) -> None:
        # A container of optimizers may be an Optimizer too, whose own step calls theirs.
        given = optimizers if isinstance(optimizers, Iterable) else [optimizers]
        usable = [one for one in map(_unwrapped, given) if _can_wait(one)]
        self._held = [_hooked(one) for one in usable]
        stepped = (tensor for one in usable for tensor in _stepped(one))
        held = (one for tensor in stepped for one in _plain_parts(sharding.local_of(tensor)))
        self._memory = {_memory(local) for local in held if sharding.is_addressable(local)}
        self._gpus: set[int] = set()

    def claim(self, shards: list[sharding.Shard]) -> bool:
        """Returns whether all `shards` belong to the optimizers. If so, it records their GPUs."""
        if any(_memory(local) not in self._memory for _, local in shards):
            return False
        self._gpus.update(local.get_device() for _, local in shards if local.is_cuda)
        return True

    def delay_steps(self, pending: _native.PendingSave) -> None:
        """Makes each optimizer's next step wait until `pending` has copied the claimed tensors."""

        def fence() -> None:
            pending.fence({gpu: torch.cuda.current_stream(gpu).cuda_stream for gpu in self._gpus})

        for waits in self._held:
            waits[self] = fence

    def release_steps(self) -> None:
        """Stops delaying the optimizers. Call it once the state has been copied."""
        for waits in self._held:
            waits.pop(self, None)


def _unwrapped(optimizer: Any) -> Optimizer:
    """Returns the real optimizer behind a training framework's wrapper, which has no hooks."""
    if "_optimizer_step_pre_hooks" in getattr(optimizer, "__dict__", ()):
        stepping: Optimizer = optimizer
        return stepping
    for name in ("optimizer", "_optimizer"):
        if isinstance(inner := getattr(optimizer, name, None), Optimizer):
            return _unwrapped(inner)
    raise TypeError(f"overlap takes PyTorch's optimizers, not a {type(optimizer).__qualname__}")


def _can_wait(optimizer: Optimizer) -> bool:
    callers = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    if "torch.optim.optimizer" in callers:
        warn(["overlap has no effect within an optimizer's step, which is past its hook"])
    elif any(group.get("capturable") for group in optimizer.param_groups):
        warn(["overlap leaves out a capturable optimizer: a replayed step would not wait"])
    else:
        return True
    return False


def _hooked(optimizer: Optimizer) -> _StepWaits:
    if optimizer not in _waits_of:
        waits: _StepWaits = {}

        def before_step(*_: object) -> None:
            for fence in list(waits.values()):
                fence()

        hook = optimizer.register_step_pre_hook(torch.compiler.disable(before_step))
        # This hook goes first, because the other hooks may change parameters too.
        hooks: Any = hook.hooks_dict_ref()
        hooks.move_to_end(hook.id, last=False)
        _waits_of[optimizer] = waits
    return _waits_of[optimizer]


def _stepped(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    for group in optimizer.param_groups:
        yield from (parameter for parameter in group["params"] if parameter.requires_grad)
    for state in optimizer.state.values():
        if isinstance(state, dict):
            yield from (value for value in state.values() if isinstance(value, torch.Tensor))


def _plain_parts(local: torch.Tensor) -> Iterable[torch.Tensor]:
    return subclasses.leaves(local).values() if subclasses.is_composite(local) else [local]


def _memory(local: torch.Tensor) -> tuple[int, int]:
    return local.data_ptr(), local.nbytes
