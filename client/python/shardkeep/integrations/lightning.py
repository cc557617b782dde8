"""Strategies and a checkpoint plug-in for Lightning's Trainer.

Use `ModelParallelStrategy` and `FSDPStrategy` in place of Lightning's. With DDP or a single device,
pass `CheckpointIO()` as a plug-in, to Trainer or to Fabric.
"""

import functools
from typing import Any

from lightning.fabric import plugins
from lightning.pytorch import strategies
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus

from shardkeep.integrations import _lightning_folders as folders
from shardkeep.integrations._lightning_folders import REST, resume_from
from shardkeep.integrations._resume import Fill
from shardkeep.integrations._state_dicts import ModelState, optimizer_state

__all__ = ["CheckpointIO", "FSDPStrategy", "ModelParallelStrategy", "resume_from"]


class CheckpointIO(plugins.CheckpointIO):
    """Saves from rank 0 the whole checkpoint that DDP or a single device gives it.

    Args:
        async_checkpoints: If true, training goes on while a checkpoint is written.
    """

    def __init__(self, *, async_checkpoints: bool = False) -> None:
        super().__init__()
        self._folders = folders.Folders(async_checkpoints, no_dist=True)

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        folders.refuse_storage_options(storage_options)
        self._folders.save(path, {"checkpoint": checkpoint}, folders.step_of(checkpoint, path))

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> Any:
        def load_ours(fill: Fill) -> Any:
            state = {"checkpoint": None}
            fill(state)
            return state["checkpoint"]

        stock = plugins.TorchCheckpointIO().load_checkpoint
        load_stock = functools.partial(stock, weights_only=weights_only)
        fall_back = folders.may_fall_back(path)
        return self._folders.load(
            str(path), fall_back, load_ours, load_stock, weights_only=weights_only
        )

    def remove_checkpoint(self, path: Any) -> None:
        self._folders.remove(path)

    def teardown(self) -> None:
        self._folders.wait()


class _Sharded(strategies.ParallelStrategy):
    """Replaces the checkpoint methods of a strategy whose ranks each hold a part of the model."""

    # The stock strategy stores the model under this key.
    _MODEL_KEY: str

    def __init__(self, *arguments: Any, async_checkpoints: bool = True, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._folders = folders.Folders(async_checkpoints, no_dist=False)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return ModelState(self.model).state_dict()

    def optimizer_state(self, optimizer: Any) -> dict[str, Any]:
        inner = optimizer._optimizer if isinstance(optimizer, LightningOptimizer) else optimizer
        return optimizer_state(self.model, inner).state_dict()

    def save_checkpoint(self, checkpoint: Any, filepath: Any, storage_options: Any = None) -> None:
        folders.refuse_storage_options(storage_options)
        rest = dict(checkpoint)
        state = {self._MODEL_KEY: rest.pop("state_dict")}
        for index, optimizer in enumerate(rest.pop("optimizer_states", [])):
            state[f"optimizer_{index}"] = optimizer
        if self.is_global_zero:
            state[REST] = folders.pickled(rest)
        path = self.broadcast(filepath)
        self._folders.save(path, state, folders.step_of(checkpoint, path))
        # Outside `fit`, no teardown follows that would wait for the save.
        if self.lightning_module.trainer.state.status != TrainerStatus.RUNNING:
            self._folders.wait()

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> Any:
        strict = self.lightning_module.strict_loading
        is_fitting = self.lightning_module.trainer.state.fn == TrainerFn.FITTING

        def load_ours(fill: Fill) -> Any:
            state: dict[str, Any] = {self._MODEL_KEY: ModelState(self.model, strict), REST: None}
            for index, optimizer in enumerate(self.optimizers if is_fitting else ()):
                state[f"optimizer_{index}"] = optimizer_state(self.model, optimizer)
            fill(state)
            return folders.unpickled(state[REST], weights_only)

        load_stock = functools.partial(super().load_checkpoint, weights_only=weights_only)
        path, fall_back = self.broadcast(
            (str(checkpoint_path), folders.may_fall_back(checkpoint_path))
        )
        return self._folders.load(path, fall_back, load_ours, load_stock, allow_partial=not strict)

    def remove_checkpoint(self, filepath: Any) -> None:
        self._folders.remove(filepath)

    def teardown(self) -> None:
        try:
            self._folders.wait()
        finally:
            super().teardown()


class ModelParallelStrategy(_Sharded, strategies.ModelParallelStrategy):
    """Lightning's strategy for FSDP2 and tensor parallelism, with Shardkeep's checkpoints.

    It takes the stock arguments, and `async_checkpoints`, which is true by default.
    """

    _MODEL_KEY = "state_dict"


class FSDPStrategy(_Sharded, strategies.FSDPStrategy):
    """Lightning's strategy for FSDP1, with Shardkeep's checkpoints.

    It takes the stock arguments, and `async_checkpoints`, which is true by default.
    """

    _MODEL_KEY = "model"
