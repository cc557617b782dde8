"""A Hugging Face `Trainer` whose checkpoints are Shardkeep's.

Use `Trainer` in place of `transformers.Trainer`. For a subclass of that trainer, derive a class
from both, with this one first: `class Mine(Trainer, Seq2SeqTrainer)`.
"""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import transformers
from torch.distributed.tensor import DTensor
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import HubStrategy, SaveStrategy
from transformers.utils import is_sagemaker_mp_enabled, is_torch_xla_available

import shardkeep
from shardkeep.integrations import _trainer_contents as contents
from shardkeep.integrations import _trainer_folders as folders
from shardkeep.integrations._notices import check_version, warn_of_stock_path
from shardkeep.integrations._resume import Fill, resume

check_version("transformers", "5.27")

# This empty side file marks a checkpoint that has no optimizer.
_MODEL_ONLY = "save_only_model"


def _restore_side_files(path: str) -> bool:
    """Returns whether the checkpoint has only the model."""
    shardkeep.restore_side_files(path)
    return _MODEL_ONLY in shardkeep.read_side_files(path)


class _SaveOnRequest(transformers.TrainerCallback):
    def __init__(self, checkpointer: shardkeep.Checkpointer) -> None:
        self._checkpointer = checkpointer

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._checkpointer.should_save(state.global_step):
            control.should_save = True


class Trainer(transformers.Trainer):
    """`transformers.Trainer` with Shardkeep's checkpoints, and with two more arguments.

    Args:
        async_checkpoints: If true, training goes on while a checkpoint is written, so a callback's
            `on_save` may run before the commit.
        save_on_preemption: If true, a preemption signal makes the job save and exit, and
            `shardkeep request-save` makes it save.
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *others: Any,
        async_checkpoints: bool = True,
        save_on_preemption: bool = False,
        **named: Any,
    ) -> None:
        self._new_checkpointer = functools.partial(
            shardkeep.Checkpointer,
            # The trainer decides when to save, so no step is due by the interval.
            every=2**62,
            asynchronous=async_checkpoints,
            on_preemption="exit" if save_on_preemption else None,
            name="checkpoint-{step}",
        )
        self._checkpointer: shardkeep.Checkpointer | None = None
        self._side_files: dict[str, bytes] | None = None
        # These three are set while the trainer resumes from a checkpoint of Shardkeep's.
        self._fill: Fill | None = None
        self._resumes_model_only = False
        self._random_state: bytes | None = None
        parameters = model.parameters() if hasattr(model, "parameters") else ()
        if args is None or not any(isinstance(one, DTensor) for one in parameters):
            super().__init__(model, args, *others, **named)
        else:
            # The stock trainer refuses to checkpoint a model that was sharded while it was loaded.
            strategy, args.save_strategy = args.save_strategy, SaveStrategy.NO
            try:
                super().__init__(model, args, *others, **named)
            finally:
                args.save_strategy = strategy
        if save_on_preemption and not self._needs_stock():
            self.add_callback(_SaveOnRequest(self._new_checkpointer(self.args.output_dir)))

    def _needs_stock(self) -> bool:
        plugin = getattr(self.accelerator.state, "fsdp_plugin", None)
        has_fsdp1 = self.is_fsdp_enabled and getattr(plugin, "fsdp_version", 1) == 1
        pushes = self.args.push_to_hub and self.args.hub_strategy != HubStrategy.END
        reasons = {
            "DeepSpeed": self.is_deepspeed_enabled,
            "XLA": is_torch_xla_available(),
            "SageMaker's model parallelism": is_sagemaker_mp_enabled(),
            "PEFT under FSDP1": has_fsdp1 and self.model is not None and contents.adapters_of(self),
            "pushing checkpoints to the Hub": pushes,
            "save_on_each_node": self.args.save_on_each_node,
        }
        reason = next((name for name, applies in reasons.items() if applies), None)
        if reason is not None:
            warn_of_stock_path(reason)
        return reason is not None

    def _wait(self) -> None:
        if self._checkpointer is not None:
            self._checkpointer.wait()

    def train(self, resume_from_checkpoint: Any = None, *others: Any, **named: Any) -> Any:
        """Trains as the stock trainer does.

        With `resume_from_checkpoint=True` it passes over damaged and unfinished checkpoints, and
        starts a new run if there is no checkpoint.
        """
        stock_train = super().train

        def attempt(path: str | None, fill: Fill | None = None) -> Any:
            self._fill, self._random_state, self._side_files = None, None, None
            if path is not None and shardkeep.checkpoint_format(path) == "shardkeep":
                self._resumes_model_only = shardkeep.collectives.broadcast_from(
                    functools.partial(_restore_side_files, path)
                )
                self._fill = fill or functools.partial(shardkeep.load, checkpoint_id=path)
            try:
                return stock_train(path, *others, **named)
            finally:
                self._fill = None

        self._wait()
        if self._needs_stock():
            return stock_train(resume_from_checkpoint, *others, **named)
        if resume_from_checkpoint is not True:
            return attempt(os.fspath(resume_from_checkpoint) if resume_from_checkpoint else None)
        run = self.args.output_dir
        stock = shardkeep.collectives.broadcast_from(lambda: folders.latest_stock(run))

        def attempt_the_newer(path: str, fill: Fill) -> Any:
            is_older = stock and (folders.step_of(path) or 0) < (folders.step_of(stock) or 0)
            return attempt(stock) if is_older else attempt(path, fill)

        return resume(run, attempt_the_newer, lambda: attempt(None), stock)

    def _training_state(
        self, model_only: bool, random_state: bytes | None, scaler: object
    ) -> dict[str, Any]:
        state = {"model": contents.model_of(self)}
        if not model_only:
            state["optimizer"] = contents.optimizer_of(self)
            state["lr_scheduler"] = self.lr_scheduler
            state["scaler"] = scaler
            state["random"] = shardkeep.PerRank(random_state)
        return state

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._needs_stock():
            super()._save_checkpoint(model, trial)
            return
        run, step = os.path.abspath(self._get_output_dir(trial)), self.state.global_step
        self._wait()
        if self._checkpointer is None or self._checkpointer.run != run:
            self._checkpointer = self._new_checkpointer(run)
        checkpointer, is_first_rank = self._checkpointer, self.args.process_index == 0
        if self.hp_search_backend is None and trial is None:
            self.store_flos()
        best_step = self.state.best_global_step
        if best_step and (best_step == step or os.path.isdir(checkpointer.path(best_step))):
            self.state.best_model_checkpoint = os.path.join(
                self._get_output_dir(trial), os.path.basename(checkpointer.path(best_step))
            )
        # A callback may write into the folder before the save has made it.
        os.makedirs(checkpointer.path(step), exist_ok=True)
        (random_state,) = contents.files_written_by(self._save_rng_state).values()
        scaler = self.accelerator.scaler and self.accelerator.scaler.state_dict()
        side_files = self._current_side_files() if is_first_rank else None
        state = self._training_state(self.args.save_only_model, random_state, scaler)
        checkpointer.save(step, state, force=True, side_files=side_files)
        if is_first_rank and (limit := self.args.save_total_limit or 0) > 0:
            folders.discard_older(checkpointer, step, limit - 1, self.state.best_model_checkpoint)

    def _current_side_files(self) -> dict[str, bytes]:
        if self._side_files is None:
            self._side_files = contents.constant_side_files(self)
            self._side_files |= {_MODEL_ONLY: b""} if self.args.save_only_model else {}
        exported: dict[str, list[Any]] = {}
        for callback in (*self.callback_handler.callbacks, self.control):
            if isinstance(callback, ExportableState):
                exported.setdefault(type(callback).__name__, []).append(callback.state())
        # The stock format has a list only for a class that has several callbacks.
        self.state.stateful_callbacks |= {
            name: states if len(states) > 1 else states[0] for name, states in exported.items()
        }
        return self._side_files | contents.files_written_by(
            lambda folder: self.state.save_to_json(os.path.join(folder, TRAINER_STATE_NAME))
        )

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        # A resume loads the model later, in one load with the optimizer.
        if self._fill is None and not self._load_model(resume_from_checkpoint):
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_model(self, path: str) -> bool:
        """Loads the model and returns True, if the checkpoint is Shardkeep's."""
        self._wait()
        is_ours = shardkeep.checkpoint_format(path) == "shardkeep"
        if is_ours:
            shardkeep.load({"model": contents.model_of(self)}, checkpoint_id=path)
        return is_ours

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if self._fill is None:
            super()._load_optimizer_and_scheduler(checkpoint)
            return
        state = self._training_state(self._resumes_model_only, None, None)
        self._fill(state)
        if state.get("scaler") and self.accelerator.scaler is not None:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        self._random_state = state["random"].value if "random" in state else None

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if self._random_state is None:
            super()._load_rng_state(checkpoint)
            return
        with tempfile.TemporaryDirectory() as folder:
            # The stock method chooses between these two names by the world size.
            for name in ("rng_state.pth", f"rng_state_{self.args.process_index}.pth"):
                Path(folder, name).write_bytes(self._random_state)
            super()._load_rng_state(folder)

    def _load_best_model(self) -> None:
        if not self._load_model(self.state.best_model_checkpoint):
            super()._load_best_model()

    def _finalize_training(self, *arguments: Any, **named: Any) -> Any:
        self._wait()
        if self._checkpointer is None and self._needs_stock():
            return super()._finalize_training(*arguments, **named)
        # With a limit of 1, the stock method deletes every folder but the best, pinned or not.
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            return super()._finalize_training(*arguments, **named)
        finally:
            self.args.save_total_limit = limit
