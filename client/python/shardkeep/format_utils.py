"""Stands in for DCP's `format_utils`, with a `dcp_to_torch_save` that reads both formats."""

import os
from typing import Any

import torch
from torch.distributed.checkpoint import format_utils as _torch_dcp

from shardkeep import _native
from shardkeep._dcp.routing import PathLike
from shardkeep.state_dict_loader import read

__all__ = ["dcp_to_torch_save"]


def _refuse_url(path: object) -> None:
    if isinstance(path, str | os.PathLike) and _native.is_object_url(os.fsencode(path)):
        raise ValueError(f"PyTorch would take {path} for a local path; give a local one")


def dcp_to_torch_save(
    dcp_checkpoint_dir: PathLike, torch_save_path: PathLike, *, weights_only: bool | None = None
) -> None:
    """Converts a checkpoint of Shardkeep's or of DCP's into one `torch.save` file.

    The whole state must fit in memory. `python -m shardkeep convert` has no such limit.
    `weights_only` means the same as for `load`.
    """
    _refuse_url(torch_save_path)
    torch.save(read(dcp_checkpoint_dir, weights_only=weights_only), torch_save_path)


def torch_save_to_dcp(torch_save_path: PathLike, dcp_checkpoint_dir: PathLike) -> None:
    """Calls DCP's function of this name, which writes DCP's format to a local folder."""
    _refuse_url(dcp_checkpoint_dir)
    _torch_dcp.torch_save_to_dcp(torch_save_path, dcp_checkpoint_dir)


def __getattr__(name: str) -> Any:
    return getattr(_torch_dcp, name)
