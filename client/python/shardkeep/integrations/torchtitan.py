"""A checkpoint manager for torchtitan. Choose it on torchtitan's command line:

--override shardkeep.integrations.torchtitan.checkpointer
"""

import os
import re
import sys
from dataclasses import dataclass
from typing import Any

from torchtitan.components.checkpointer import dcp as stock
from torchtitan.components.checkpointer.base import EMA, MODEL
from torchtitan.config.override import derive, override
from torchtitan.tools import filesystem

import shardkeep
from shardkeep.integrations._notices import check_version, warn_of_stock_path

check_version("torchtitan", "0.4")

# torchtitan's own manager leaves one of these names in a step's folder.
_STOCK_NAMES = re.compile(r"__\d+_\d+\.distcp|\.metadata|model\.safetensors\.index\.json")


class _UncachedStorage(stock._FilesystemCheckpointStorage):
    """fsspec keeps a bucket's listings, and so would never see what Shardkeep has written."""

    def isdir(self, path: str) -> bool:
        # torchtitan asks this of the run before each time that it lists the run.
        if filesystem.is_remote(path):
            filesystem._resolve(path)[0].invalidate_cache()
        return super().isdir(path)


class CheckpointManager(stock.CheckpointManager):
    """torchtitan's manager, with all of its settings, on Shardkeep's checkpoints."""

    @dataclass(kw_only=True, slots=True)
    class Config(stock.CheckpointManager.Config):
        # If true, a preemption signal or `shardkeep request-save` makes the job save.
        save_on_preemption: bool = False
        # These turn on the memory tier, and mean the same as for `shardkeep.Checkpointer`.
        local: str | None = None
        durable_every: int | None = None
        local_budget: int | str | None = None

    def __init__(self, config: Config, **parts: Any) -> None:
        super().__init__(config, **parts)
        # This ends the thread that deletes folders. `dcp_save` takes over its queue.
        self._close()
        self._storage = _UncachedStorage()
        self._checkpointer = shardkeep.Checkpointer(
            self.folder,
            every=self.interval,
            asynchronous=self.async_mode != stock.AsyncMode.DISABLED,
            on_preemption="exit" if config.save_on_preemption else None,
            local=config.local,
            durable_every=config.durable_every,
            local_budget=config.local_budget,
        )
        self._has_tier = config.local is not None
        self._wants_latest = False

    def _should_save(self, curr_step: int, last_step: bool = False) -> bool:
        is_due = not self.load_only and self._checkpointer.should_save(curr_step)
        return is_due or super()._should_save(curr_step, last_step)

    def dcp_save(
        self,
        state_dict: dict[str, Any],
        checkpoint_id: str,
        async_mode: stock.AsyncMode,
        enable_garbage_collection: bool = False,
        to_hf: bool = False,
    ) -> Any:
        if to_hf:
            warn_of_stock_path("last_save_in_hf")
            self._checkpointer.wait()
            super().dcp_save(state_dict, checkpoint_id, async_mode, enable_garbage_collection, True)
        else:
            is_pinned = async_mode == stock.AsyncMode.ASYNC_WITH_PINNED_MEM
            options = {"async_stager": self.stager} if is_pinned else {}
            step = self._parse_step(os.path.basename(checkpoint_id))
            self._checkpointer.save(step, state_dict, force=True, path=checkpoint_id, **options)
        while self.keep_latest_k > 0 and not self.purge_queue.empty():
            self._checkpointer.discard(self.purge_queue.get(), remove_other=self._remove_stock)
        if async_mode != stock.AsyncMode.DISABLED:
            return self._checkpointer.last_save
        if self.async_mode != stock.AsyncMode.DISABLED:
            self._checkpointer.wait()
        return None

    def _is_resumable_checkpoint(self, checkpoint_dir: str) -> bool:
        # In a bucket, a removed checkpoint can leave a tombstone under the name of its metadata.
        is_there = super()._is_resumable_checkpoint(checkpoint_dir)
        return is_there and shardkeep.checkpoint_format(checkpoint_dir) is not None

    def _remove_stock(self, folder: str) -> None:
        # Any other folder holds only what people have put beside a checkpoint of Shardkeep's.
        if any(map(_STOCK_NAMES.fullmatch, self._storage.listdir(folder))):
            self._storage.remove(folder)

    def load(self, step: int = -1) -> bool:
        # torchtitan looks only in the run, which the newest checkpoint may not have reached.
        if self._has_tier and step == -1:
            states = self._states_to_load(False)
            if (report := self._restore(states)) is not None:
                if EMA in self.states and (EMA not in states or report.step == 0):
                    self.states[EMA].load_state_dict({})
                return True
        self._wants_latest = step == -1 and self._find_load_step() != -1
        return super().load(step)

    def _load_checkpoint(
        self, states: dict[str, Any], checkpoint_id: str, *, from_hf: bool, from_quantized: bool
    ) -> None:
        if from_hf:
            warn_of_stock_path("initial_load_in_hf")
            super()._load_checkpoint(
                states, checkpoint_id, from_hf=True, from_quantized=from_quantized
            )
            return
        if self._wants_latest:
            self._restore(states)
            return
        target = self._flattened_model_states_sd(states)
        shardkeep.load(target, checkpoint_id=checkpoint_id)
        if MODEL in states:
            states[MODEL].load_state_dict(target)

    def _restore(self, states: dict[str, Any]) -> shardkeep.LoadReport | None:
        target: dict[str, Any] = {}

        def target_for(path: str) -> dict[str, Any]:
            nonlocal target
            # Step 0 is a seed checkpoint, which has only the model.
            is_seed = self._parse_step(os.path.basename(path)) == 0
            target = (
                self.states[MODEL].state_dict()
                if is_seed
                else self._flattened_model_states_sd(states)
            )
            return target

        report = self._checkpointer.restore(target_for)
        if report is not None and MODEL in states:
            states[MODEL].load_state_dict(target)
        return report

    def close(self) -> None:
        super().close()
        if not hasattr(self, "_checkpointer"):
            return
        # torchtitan also closes its trainer after an error, when the other ranks may be gone.
        if sys.exc_info()[0] is None:
            self._checkpointer.close()
        else:
            self._checkpointer.wait()

    def __del__(self) -> None:
        # Only a job that has ended well may clear its copies from the nodes.
        super().close()


@override(target=stock.CheckpointManager.Config, description="Checkpoint with Shardkeep")
def checkpointer(config: Any, **settings: Any) -> CheckpointManager.Config:
    """Returns the job's checkpoint settings as those of Shardkeep's manager."""
    return derive(config, CheckpointManager.Config, **settings)
