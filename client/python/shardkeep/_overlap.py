"""Copying parameters and optimizer state while training goes on, until the optimizer's step."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from shardkeep import _native, _shards
from shardkeep._errors import warn

Optimizers = Optimizer | Iterable[Optimizer]


class Overlap:
    """One save's tensors that nothing but a step of these optimizers is to change."""

    def __init__(self, optimizers: Optimizers) -> None:
        # A container of optimizers may be an Optimizer too, whose own step calls theirs.
        given = list(optimizers) if isinstance(optimizers, Iterable) else [optimizers]
        for one in given:
            if not isinstance(one, Optimizer):
                raise TypeError(f"overlap takes optimizers, not a {type(one).__qualname__}")
        self._optimizers = [one for one in given if _runs_hooks(one)]
        self._owners: dict[tuple[int, int], torch.Tensor] = {}
        for owner in (tensor for one in self._optimizers for tensor in _stepped(one)):
            local = _shards.unwrap(getattr(owner, "_local_tensor", owner))
            if _shards.is_addressable(local):
                self._owners[_memory(local)] = owner
        self._gpus: set[int] = set()
        self._lock = threading.Lock()
        # Each with its name and its count of changes so far.
        self._watched: list[tuple[str, torch.Tensor, int]] = []
        self._objection = ""

    def claim(self, name: str, shards: list[_shards.Shard]) -> bool:
        """Whether this tensor is one of them. If so, it is watched from now on."""
        owners = [self._owners.get(_memory(local)) for _, local in shards]
        watched = [(name, owner, owner._version) for owner in owners if owner is not None]
        if len(watched) < len(owners):
            return False
        self._watched += watched
        self._gpus.update(local.get_device() for _, local in shards if local.is_cuda)
        return True

    def objection(self) -> str:
        """Names a tensor that changed before the first call, after which all of them may."""
        with self._lock:
            for name, owner, version in self._watched:
                if owner._version != version:
                    self._objection = (
                        f"{name!a} was changed outside its optimizer's step while it was being "
                        "copied, so that optimizer cannot be given as overlap"
                    )
                    break
            self._watched, self._owners = [], {}
            return self._objection

    def hold_steps(self, pending: _native.PendingSave) -> None:
        for optimizer in self._optimizers:
            if optimizer not in _held:
                _held[optimizer] = {}
                hook = optimizer.register_step_pre_hook(torch.compiler.disable(_before_step))
                # The other hooks may change parameters too.
                hooks: Any = hook.hooks_dict_ref()
                hooks.move_to_end(hook.id, last=False)
            _held[optimizer][self] = pending

    def release_steps(self) -> None:
        """Call it once the state is staged."""
        for optimizer in self._optimizers:
            _held[optimizer].pop(self, None)

    def fence(self, pending: _native.PendingSave) -> None:
        self.objection()
        pending.fence({gpu: torch.cuda.current_stream(gpu).cuda_stream for gpu in self._gpus})


# The optimizers that have the hook, each with the saves that its next step must wait for.
_held: weakref.WeakKeyDictionary[Optimizer, dict[Overlap, _native.PendingSave]]
_held = weakref.WeakKeyDictionary()


def _before_step(optimizer: Optimizer, *_: object) -> None:
    for overlap, pending in _held.get(optimizer, {}).copy().items():
        overlap.fence(pending)


def _runs_hooks(optimizer: Optimizer) -> bool:
    if any(group.get("capturable") for group in optimizer.param_groups):
        warn(["overlap leaves out a capturable optimizer: a replayed step would not wait"])
        return False
    return True


def _stepped(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    for group in optimizer.param_groups:
        yield from (parameter for parameter in group["params"] if parameter.requires_grad)
    for state in optimizer.state.values():
        if isinstance(state, dict):
            yield from (value for value in state.values() if isinstance(value, torch.Tensor))


def _memory(local: torch.Tensor) -> tuple[int, int]:
    return local.data_ptr(), local.nbytes
