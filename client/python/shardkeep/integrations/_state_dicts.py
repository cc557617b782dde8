"""Makes the state of a model and of its optimizer independent of wrappers such as DDP or FSDP."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.checkpoint import state_dict as canonical
from torch.distributed.fsdp import FullyShardedDataParallel


@dataclass
class ModelState:
    model: torch.nn.Module
    strict: bool = True

    def state_dict(self) -> dict[str, Any]:
        return canonical.get_model_state_dict(self.model)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        options = canonical.StateDictOptions(strict=self.strict)
        canonical.set_model_state_dict(self.model, state, options=options)


@dataclass
class _Fsdp1OptimizerState:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer

    def state_dict(self) -> dict[str, Any]:
        return canonical.get_optimizer_state_dict(self.model, self.optimizer)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        canonical.set_optimizer_state_dict(self.model, self.optimizer, state)


def optimizer_state(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Any:
    """Returns the object that stands for `optimizer` in a state dict.

    PyTorch's functions are used only where the optimizer's own state is flat, because they take a
    whole optimizer step to make the state that a load will then overwrite.
    """
    is_flat = any(isinstance(module, FullyShardedDataParallel) for module in model.modules())
    return _Fsdp1OptimizerState(model, optimizer) if is_flat else optimizer
