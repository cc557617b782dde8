"""Gives a model and its optimizer the same names under any wrapper, such as DDP or FSDP."""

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
class OptimizerState:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer

    def state_dict(self) -> dict[str, Any]:
        return canonical.get_optimizer_state_dict(self.model, self.optimizer)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        canonical.set_optimizer_state_dict(self.model, self.optimizer, state)


def uses_fsdp1(model: torch.nn.Module) -> bool:
    return any(isinstance(module, FullyShardedDataParallel) for module in model.modules())
