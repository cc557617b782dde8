"""DCP's module of this name, with a dcp_to_torch_save that takes Shardkeep's folders too."""

from typing import Any

import torch
from torch.distributed.checkpoint import format_utils as _torch_dcp

from shardkeep._dcp.routing import PathLike
from shardkeep.state_dict_loader import read

__all__ = ["dcp_to_torch_save"]


def dcp_to_torch_save(
    dcp_checkpoint_dir: PathLike, torch_save_path: PathLike, *, weights_only: bool | None = None
) -> None:
    """Holds the whole state in memory, unlike `python -m shardkeep convert`."""
    torch.save(read(dcp_checkpoint_dir, weights_only=weights_only), torch_save_path)


def __getattr__(name: str) -> Any:
    return getattr(_torch_dcp, name)
