"""Converts among Shardkeep's checkpoints, DCP's and torch.save files."""

import errno
import importlib.util
import math
import mmap
import os
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed.checkpoint as dcp

from shardkeep import _native
from shardkeep._dcp import dcp_format
from shardkeep._dcp.dcp_format import AnyFormatLoad
from shardkeep._restore import selection
from shardkeep._restore.assembly import Deferred
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._restore.stack_reader import classes_of
from shardkeep._restore.target import Target
from shardkeep._state.value_codec import dtype_named
from shardkeep._torch_compat import call_dcp
from shardkeep.state_dict_saver import save

FORMATS = ("shardkeep", "dcp", "torch")
_TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
_ALIGNMENT = 64
T = TypeVar("T")


def convert(
    source: Path, destination: Path, to: str | None, rank: int | None, weights_only: bool | None
) -> str:
    """Converts `source`, and returns the name of the format that it wrote.

    The destination appears complete or not at all.
    """
    to_bucket = _native.is_object_url(bytes(destination))
    if _native.list_folder(bytes(destination)) if to_bucket else _is_taken(destination):
        raise FileExistsError(f"{destination} exists")
    is_torch = source.is_file() and source.suffix != ".safetensors"
    if to is None and destination.suffix in _TORCH_SUFFIXES:
        to = "torch"
    elif to is None:
        to = "dcp" if dcp_format.format_of(bytes(source)) == "shardkeep" else "shardkeep"
    if to_bucket and to != "shardkeep":
        raise ValueError(f"the {to} format can only be written to a folder on a disk")
    beside = Path.cwd() if to_bucket else destination.parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".convert-", dir=beside) as scratch:

        def read() -> tuple[Any, int | None]:
            if is_torch:
                return _read_torch(source, weights_only), None
            return _read(source, Path(scratch), rank, weights_only)

        state, step = _with_torchao(read)
        if to == "shardkeep":
            named = _native.step_in_name(bytes(destination))
            step = step if named is None else named
            # A save is atomic and needs no scratch folder. Saving straight into the run also
            # compares the state with the run's last clean checkpoint.
            save(state, checkpoint_id=destination, no_dist=True, step=step)
            return to
        written = Path(scratch, "new", destination.name)
        written.parent.mkdir()
        if to == "dcp":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                call_dcp(dcp.save, state, checkpoint_id=written, no_dist=True)
        else:
            torch.save(state, written)
            _sync(written)
        written.rename(destination)
        _sync(destination.parent)
    return to


def _with_torchao(read: Callable[[], T]) -> T:
    """Imports torchao, which takes seconds, only if the source turns out to need its classes."""
    try:
        return read()
    except Exception as error:
        is_lacking = "torchao." in str(error) and "torchao" not in sys.modules
        if not (is_lacking and importlib.util.find_spec("torchao")):
            raise
    importlib.import_module("torchao")
    return read()


def _is_taken(path: Path) -> bool:
    return os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir()))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _reserve(descriptor: int, size_bytes: int) -> None:
    """Allocates the file's blocks. Writing to a mapped file on a full disk kills a process."""
    os.ftruncate(descriptor, size_bytes)
    try:
        os.posix_fallocate(descriptor, 0, size_bytes)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise


def _read_torch(source: Path, weights_only: bool | None) -> Any:
    # Files from before PyTorch 1.6 cannot be mapped.
    safe = weights_only is not False
    state = torch.load(source, "cpu", weights_only=safe, mmap=zipfile.is_zipfile(source))
    if not isinstance(state, Mapping):
        raise ValueError(f"{source} holds a {type(state).__name__}, and a checkpoint needs a dict")
    return state


def _size_bytes(node: Node) -> int:
    is_array = node.kind is Kind.TENSOR and node.grid is None
    return math.prod(node.shape) * dtype_named(node.dtype).itemsize if is_array else 0


def _read(
    source: Path, scratch: Path, rank: int | None, weights_only: bool | None
) -> tuple[Any, int | None]:
    """Returns the state and its step.

    The tensors lie in a mapped file, so the checkpoint may be larger than the machine's memory.
    """

    def plan(target: Target) -> Deferred:
        saved = target.saved
        if saved.has_per_rank and saved.world_size > 1 and rank is None:
            raise ValueError(
                f"it has per-rank parts from {saved.world_size} ranks, and the result can hold "
                "only one rank's; choose it with --rank"
            )
        offsets, end = {}, 0
        for leaf in saved.root.leaves():
            offsets[leaf] = end
            end += -(-_size_bytes(leaf) // _ALIGNMENT) * _ALIGNMENT
        with tempfile.TemporaryFile(dir=scratch) as file:
            _reserve(file.fileno(), end + 1)
            memory = mmap.mmap(file.fileno(), 0)

        def allocate(target: Target, node: Node) -> torch.Tensor:
            if node.grid is not None and weights_only is False:
                for name in classes_of(node):
                    importlib.import_module(name.partition(" ")[0])
            if _size_bytes(node) == 0:
                return target.allocate_whole(node)
            dtype, count = dtype_named(node.dtype), math.prod(node.shape)
            flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=offsets[node])
            target.reads.add_tensor(node.path, node, tensor := flat.view(node.shape), fresh=True)
            return tensor

        return selection.plan(None, True, allocate)(target)

    state, report = AnyFormatLoad(
        bytes(source), plan, as_rank=rank, weights_only=weights_only
    ).run()
    return state, report.step
