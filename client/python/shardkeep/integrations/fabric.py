"""Strategies for Lightning Fabric. Use them in place of Fabric's own."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from lightning.fabric import strategies

from shardkeep.integrations import _lightning_folders as folders
from shardkeep.integrations._lightning_folders import REST, resume_from
from shardkeep.integrations._resume import Fill
from shardkeep.integrations._state_dicts import ModelState, optimizer_state

__all__ = ["FSDPStrategy", "ModelParallelStrategy", "resume_from"]


def _sharded_parts(state: dict[str, Any], strict: bool) -> dict[str, Any]:
    """Returns the models and the optimizers of `state`."""
    if REST in state:
        raise ValueError(f"the key '{REST}' is reserved; give that part of the state another name")
    models = {key: one for key, one in state.items() if isinstance(one, torch.nn.Module)}
    parts: dict[str, Any] = {}
    for key, value in state.items():
        if key in models:
            parts[key] = ModelState(value, strict)
        elif isinstance(value, torch.optim.Optimizer):
            owned = {id(one) for group in value.param_groups for one in group["params"]}
            owners = [one for one in models.values() if owned <= set(map(id, one.parameters()))]
            if not owners:
                raise ValueError(f"the state must also hold the model that '{key}' optimizes")
            parts[key] = optimizer_state(owners[0], value)
    return parts


class _Sharded(strategies.ParallelStrategy):
    """Replaces the checkpoint methods of a strategy whose ranks each hold a part of the model."""

    def __init__(self, *arguments: Any, async_checkpoints: bool = False, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._folders = folders.Folders(async_checkpoints, no_dist=False)

    def save_checkpoint(
        self,
        path: Any,
        state: dict[str, Any],
        storage_options: Any = None,
        filter: dict[str, Callable[[str, Any], bool]] | None = None,
    ) -> None:
        folders.refuse_storage_options(storage_options)
        parts = _sharded_parts(state, strict=True)
        saved: dict[str, Any] = {}
        rest: dict[str, Any] = {}
        for key, value in (state | parts).items():
            contents = value.state_dict() if hasattr(value, "state_dict") else value
            if filter and key in filter and isinstance(contents, dict):
                contents = {name: one for name, one in contents.items() if filter[key](name, one)}
            (saved if key in parts else rest)[key] = contents
        if self.is_global_zero:
            saved[REST] = folders.pickled(rest)
        self._folders.save(self.broadcast(path), saved, None)

    def load_checkpoint(
        self, path: Any, state: Any = None, strict: bool = True, weights_only: bool | None = None
    ) -> Any:
        def load_ours(fill: Fill) -> Any:
            if not (state and isinstance(state, dict)):
                raise ValueError("give the state to fill as a dict, such as {'model': model}")
            parts = _sharded_parts(state, strict)
            target: dict[str, Any] = {**parts, REST: None}
            fill(target)
            rest = folders.unpickled(target[REST], weights_only)
            for key in [key for key in state if key not in parts]:
                if key not in rest:
                    if strict:
                        raise KeyError(f"the checkpoint has no '{key}'; load with strict=False")
                elif hasattr(state[key], "load_state_dict"):
                    state[key].load_state_dict(rest.pop(key))
                else:
                    state[key] = rest.pop(key)
            return rest

        load_stock = functools.partial(
            super().load_checkpoint, state=state, strict=strict, weights_only=weights_only
        )
        chosen, fall_back = self.broadcast((str(path), folders.may_fall_back(path)))
        return self._folders.load(
            chosen, fall_back, load_ours, load_stock, allow_partial=not strict
        )

    def wait(self) -> None:
        """Returns once the last asynchronous save is durable, or raises its error."""
        self._folders.wait()


class ModelParallelStrategy(_Sharded, strategies.ModelParallelStrategy):
    """Fabric's strategy for FSDP2 and tensor parallelism, with Shardkeep's checkpoints.

    It takes the stock arguments, and `async_checkpoints`, which is false by default.
    """


class FSDPStrategy(_Sharded, strategies.FSDPStrategy):
    """Fabric's strategy for FSDP1, with Shardkeep's checkpoints.

    It takes the stock arguments, and `async_checkpoints`, which is false by default.
    """
