"""Stands in for DCP's `format_utils`, with a `dcp_to_torch_save` that reads both formats."""

from typing import Any

import torch
from torch.distributed.checkpoint import format_utils as _torch_dcp

from shardkeep._dcp.routing import PathLike
from shardkeep.state_dict_loader import read

__all__ = ["dcp_to_torch_save"]


def dcp_to_torch_save(
    dcp_checkpoint_dir: PathLike, torch_save_path: PathLike, *, weights_only: bool | None = None
) -> None:
    """Converts a checkpoint of Shardkeep's or of DCP's into one `torch.save` file.

    The whole state must fit in memory. `python -m shardkeep convert` has no such limit.
    `weights_only` means the same as for `load`.
    """
    torch.save(read(dcp_checkpoint_dir, weights_only=weights_only), torch_save_path)


def __getattr__(name: str) -> Any:
    return getattr(_torch_dcp, name)
