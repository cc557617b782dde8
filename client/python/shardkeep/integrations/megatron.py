"""Save and load strategies for Megatron Core's `dist_checkpointing`.

Importing this module registers them, so Megatron's `load` recognises Shardkeep's checkpoints.
"""

import dataclasses
import io
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing import core, dict_utils
from megatron.core.dist_checkpointing.mapping import ShardedObject, ShardedTensor, is_main_replica
from megatron.core.dist_checkpointing.strategies import base
from megatron.core.dist_checkpointing.strategies.async_utils import AsyncRequest
from megatron.core.dist_checkpointing.strategies.common import COMMON_STATE_FNAME

import shardkeep
from shardkeep.integrations._notices import check_version
from shardkeep.integrations._resume import Fill, resume

check_version("megatron-core", "0.16")

_BACKEND, _VERSION = "shardkeep", 1
_POLL_INTERVAL_S = 0.01


def _tensors_of(parts: Iterable[Any]) -> dict[str, Any]:
    """Joins the ShardedTensors that have one key, such as the layers of a stacked weight."""
    by_key = defaultdict(list)
    for part in parts:
        if isinstance(part, ShardedTensor):
            by_key[part.key].append(part)
    return {
        key: shardkeep.LocalShards(
            alike[0].global_shape,
            alike[0].dtype,
            [
                (one.global_offset, _plain(one.data)[(None,) * one.prepend_axis_num])
                for one in alike
            ],
        )
        for key, alike in by_key.items()
    }


def _plain(data: torch.Tensor) -> torch.Tensor:
    # Megatron stores Transformer Engine's float8 tensors in their nominal dtype.
    is_quantized = type(data).__module__.startswith("transformer_engine")
    return (data.dequantize() if is_quantized else data).detach()


def _await_removal(marker: str, parent: int) -> None:
    """Returns once the rank has removed `marker`, or has died. Megatron runs it in a child."""
    while os.path.exists(marker) and parent in (os.getpid(), os.getppid()):
        time.sleep(_POLL_INTERVAL_S)


class SaveStrategy(base.AsyncSaveShardedStrategy):
    """Pass it as the `sharded_strategy` of `dist_checkpointing.save`, synchronous or not."""

    def __init__(self) -> None:
        super().__init__(_BACKEND, _VERSION)

    @property
    def can_handle_sharded_objects(self) -> bool:
        return True

    def _arguments(self, sharded_state_dict: Any, checkpoint_dir: Any) -> dict[str, Any]:
        parts = dict_utils.nested_values(sharded_state_dict)
        written = [part for part in parts if is_main_replica(part.replica_id)]
        state = _tensors_of(written)
        for part in written:
            if isinstance(part, ShardedObject):
                file = io.BytesIO()
                torch.save(part.data, file)
                state[part.unique_key] = file.getvalue()
        side_files: dict[str, bytes | str] = {}
        if dist.get_rank() == 0:
            config = core.CheckpointingConfig(self.backend, self.version)
            side_files[core.CONFIG_FNAME] = json.dumps(dataclasses.asdict(config))
            # Megatron has just written this file. It must appear only with the commit.
            if (common := Path(checkpoint_dir, COMMON_STATE_FNAME)).exists():
                side_files[COMMON_STATE_FNAME] = common.read_bytes()
                common.unlink()
        return {"state_dict": state, "checkpoint_id": checkpoint_dir, "side_files": side_files}

    def save(self, sharded_state_dict: Any, checkpoint_dir: Any) -> None:
        shardkeep.save(**self._arguments(sharded_state_dict, checkpoint_dir))

    def async_save(self, sharded_state_dict: Any, checkpoint_dir: Any) -> AsyncRequest:
        future: Any = shardkeep.async_save(**self._arguments(sharded_state_dict, checkpoint_dir))
        # The save runs in this process. Megatron finalizes a request as soon as its function has
        # returned in a child process, so that function must last as long as the save.
        descriptor, marker = tempfile.mkstemp(prefix="shardkeep-saving-")
        os.close(descriptor)
        future.add_done_callback(lambda _: os.unlink(marker))
        return AsyncRequest(_await_removal, (marker, os.getpid()), [future.result])


class LoadStrategy(base.LoadShardedStrategy):
    """Loads the checkpoints of `SaveStrategy`. Megatron chooses it by itself.

    Args:
        weights_only: If true, a `ShardedObject` whose pickle could run code is refused. The default
            allows any object, as Megatron's own strategy does.
    """

    def __init__(self, *, weights_only: bool = False) -> None:
        super().__init__()
        self._weights_only = weights_only
        # `load_latest` sets this, so that a damaged checkpoint is passed over.
        self._fill: Fill | None = None

    @property
    def can_handle_sharded_objects(self) -> bool:
        return True

    def check_backend_compatibility(self, loaded_backend: str) -> None:
        if loaded_backend != _BACKEND:
            raise core.CheckpointingException(
                f"this checkpoint has the backend '{loaded_backend}'; leave out sharded_strategy, "
                "and Megatron chooses the strategy that fits"
            )

    def check_version_compatibility(self, loaded_version: int) -> None:
        if loaded_version > _VERSION:
            raise core.CheckpointingException("a newer Shardkeep wrote this checkpoint; upgrade")

    def load(self, sharded_state_dict: Any, checkpoint_dir: Any) -> Any:
        shardkeep.collectives.broadcast_from(lambda: _check_common_state(checkpoint_dir))
        parts = list(dict_utils.nested_values(sharded_state_dict))
        padded = set()
        for tensor in (part for part in parts if isinstance(part, ShardedTensor)):
            tensor.init_data("cpu")
            if tensor.allow_shape_mismatch:
                # The padding that the checkpoint does not cover is zero, as with Megatron's loader.
                tensor.data.detach().zero_()
                padded.add(tensor.key)
        state = _tensors_of(parts)
        state |= {part.unique_key: None for part in parts if isinstance(part, ShardedObject)}
        surgery = shardkeep.Surgery(resize=padded) if padded else None
        if self._fill is None:
            shardkeep.load(state, checkpoint_id=checkpoint_dir, surgery=surgery)
        else:
            self._fill(state, surgery=surgery)

        def loaded(part: Any) -> object:
            if isinstance(part, ShardedTensor):
                return part.data
            return torch.load(io.BytesIO(state[part.unique_key]), weights_only=self._weights_only)

        return dict_utils.dict_list_map_outplace(loaded, sharded_state_dict)

    def load_sharded_metadata(self, checkpoint_dir: Any) -> dict[str, Any]:
        described = {}
        entries = shardkeep.ShardkeepReader(checkpoint_dir).read_metadata().state_dict_metadata
        for key, entry in entries.items():
            if isinstance(entry, shardkeep.TensorStorageMetadata):
                whole = torch.empty(entry.size, dtype=entry.properties.dtype, device="meta")
                described[key] = ShardedTensor.from_rank_offsets(key, whole).without_data()
            else:
                described[key] = ShardedObject.empty_from_unique_key(key)
        return described

    def load_tensors_metadata(self, checkpoint_dir: Any) -> dict[str, Any]:
        described = self.load_sharded_metadata(checkpoint_dir)
        return {key: one for key, one in described.items() if isinstance(one, ShardedTensor)}


def _check_common_state(folder: Any) -> None:
    """Fails unless the file that Megatron has just read is the one that was committed."""
    committed = shardkeep.read_side_files(folder).get(COMMON_STATE_FNAME)
    if committed is not None and committed != Path(folder, COMMON_STATE_FNAME).read_bytes():
        raise core.CheckpointingException(
            f"{COMMON_STATE_FNAME} in {folder} is not the file that was saved with the tensors; "
            "shardkeep.restore_side_files puts that one back"
        )


def load_latest(sharded_state_dict: Any, run: str | os.PathLike[str], **options: Any) -> Any:
    """Calls `dist_checkpointing.load` on the run's latest checkpoint that is whole.

    It returns that function's result, or None for a new run. Megatron's own checkpoints count too.
    `options` are further arguments for `dist_checkpointing.load`, such as `strict`.
    """

    def attempt(path: str, fill: Fill) -> Any:
        strategy = None
        if shardkeep.checkpoint_format(path) == "shardkeep":
            shardkeep.collectives.broadcast_from(lambda: shardkeep.restore_side_files(path))
            strategy = LoadStrategy()
            strategy._fill = fill
        return dist_checkpointing.load(sharded_state_dict, path, strategy, **options)

    # Megatron's own `.metadata` is a pickle of its classes, which its loader also trusts.
    return resume(os.fspath(run), attempt, lambda: None, weights_only=False)


base.register_default_strategy(base.StrategyAction.SAVE_SHARDED, _BACKEND, _VERSION, SaveStrategy())
base.register_default_strategy(base.StrategyAction.LOAD_SHARDED, _BACKEND, _VERSION, LoadStrategy())
