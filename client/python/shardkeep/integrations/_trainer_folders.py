"""Finds the `checkpoint-<step>` folders of the Hugging Face Trainer, whoever wrote them."""

import os
import re
import shutil
from pathlib import Path

from transformers.trainer import TRAINER_STATE_NAME

import shardkeep

# The last pattern is DeepSpeed's.
_STOCK_WEIGHTS = ("model*.safetensors", "pytorch_model*", "**/adapter_model.*", "global_step*")


def step_of(folder: str) -> int | None:
    match = re.fullmatch(r"checkpoint-([0-9]+)", os.path.basename(folder))
    return int(match[1]) if match else None


def folders_in(run: str) -> list[tuple[int, str]]:
    """Returns the step and the path of each folder, the lowest step first."""
    paths = [str(one) for one in Path(run).glob("checkpoint-*") if one.is_dir()]
    return sorted((step, path) for path in paths if (step := step_of(path)) is not None)


def is_stock(folder: str) -> bool:
    """Returns whether the stock Trainer has written weights there, and its state, which is last."""
    if shardkeep.checkpoint_format(folder) or any(Path(folder).glob("shards-*")):
        return False
    has_weights = any(any(Path(folder).glob(pattern)) for pattern in _STOCK_WEIGHTS)
    return has_weights and Path(folder, TRAINER_STATE_NAME).is_file()


def latest_stock(run: str) -> str | None:
    return next((path for _, path in reversed(folders_in(run)) if is_stock(path)), None)


def _remove_stock(folder: str) -> None:
    if is_stock(folder):
        shutil.rmtree(folder)


def discard_older(
    checkpointer: shardkeep.Checkpointer, step: int, keep: int, best: str | None
) -> None:
    """Discards all but `keep` of the checkpoints below `step`. The best is the first to be kept."""
    older = [path for at, path in folders_in(checkpointer.run) if at < step]
    whole = [path for path in older if shardkeep.checkpoint_format(path) or is_stock(path)]
    kept = [path for path in whole if best and step_of(path) == step_of(best)]
    kept += [path for path in reversed(whole) if path not in kept][: max(keep - len(kept), 0)]
    for path in older:
        if path not in kept:
            checkpointer.discard(path, remove_other=_remove_stock)
