"""Decides what a checkpoint of the Hugging Face Trainer holds."""

import copy
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.trainer import TRAINING_ARGS_NAME

from shardkeep.integrations._notices import warn
from shardkeep.integrations._state_dicts import ModelState, optimizer_state


def files_written_by(write: Callable[[str], object]) -> dict[str, bytes]:
    """Calls `write` with an empty folder, and returns the files that it has put directly in it."""
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        for nested in (one.name for one in Path(folder).iterdir() if one.is_dir()):
            warn(f"checkpoints leave out the folder '{nested}'; trainer.save_model() writes it")
        return {one.name: one.read_bytes() for one in Path(folder).iterdir() if one.is_file()}


def _unwrapped(trainer: Any) -> Any:
    return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)


def adapters_of(trainer: Any) -> dict[str, Any]:
    """Returns the configuration of each PEFT adapter by its name."""
    return getattr(_unwrapped(trainer), "peft_config", None) or {}


@dataclass
class _AdapterState:
    """The adapters of a PEFT model without its frozen base, under the names of PEFT's own files."""

    model: Any

    @property
    def _prefix(self) -> str:
        """Returns what the files have before the names of a model that is not a PeftModel."""
        from peft import PeftModel

        return "" if isinstance(self.model, PeftModel) else "base_model.model."

    def state_dict(self) -> dict[str, Any]:
        from peft import get_peft_model_state_dict

        state = {}
        for name in self.model.peft_config:
            tensors = get_peft_model_state_dict(self.model, adapter_name=name)
            state[name] = {self._prefix + key: one for key, one in tensors.items()}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        from peft import set_peft_model_state_dict

        for name, tensors in state.items():
            named = {key.removeprefix(self._prefix): one for key, one in tensors.items()}
            set_peft_model_state_dict(self.model, named, adapter_name=name)


def model_of(trainer: Any) -> object:
    return _AdapterState(_unwrapped(trainer)) if adapters_of(trainer) else ModelState(trainer.model)


def optimizer_of(trainer: Any) -> object:
    optimizer = trainer.optimizer
    # Accelerate wraps the optimizer, once for each call of `train`.
    while type(optimizer).__name__ == "AcceleratedOptimizer":
        optimizer = optimizer.optimizer
    return optimizer_state(trainer.model, optimizer)


def constant_side_files(trainer: Any) -> dict[str, bytes]:
    """Returns the files that describe the model, the tokenizer and the training arguments."""
    model = _unwrapped(trainer)
    tokenizer = trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    described: list[Any] = [tokenizer]
    if isinstance(model, PreTrainedModel) and not adapters_of(trainer):
        config = copy.deepcopy(model.config)
        # Serving tools need these two fields, which only the model's own save_pretrained sets.
        config.architectures = [type(model).__name__.removeprefix("FSDP")]
        config.dtype = model.dtype
        described += [config, getattr(model, "generation_config", None)]
    files = files_written_by(
        lambda to: torch.save(trainer.args, os.path.join(to, TRAINING_ARGS_NAME))
    )
    for part in described:
        if hasattr(part, "save_pretrained"):
            files |= files_written_by(part.save_pretrained)
    # `shardkeep export --adapter` looks for these names.
    for adapter, config in adapters_of(trainer).items():
        for name, contents in files_written_by(config.save_pretrained).items():
            files[name if adapter == "default" else f"{adapter}.{name}"] = contents
    return files
