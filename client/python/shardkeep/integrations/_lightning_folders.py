"""Saves to, loads from and removes the paths that Lightning names, for Trainer and Fabric alike."""

import contextlib
import io
import os
import pickle
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

import shardkeep
from shardkeep.integrations._notices import check_version, warn
from shardkeep.integrations._resume import Fill, load_unless_damaged, resume

check_version("lightning", "2.6")

T = TypeVar("T")
# Under this key a sharded checkpoint has everything but the models and the optimizers, pickled.
REST = "lightning"


class _Latest(str):
    """A path that stands for its run's latest checkpoint, so a damaged one may be passed over."""


def resume_from(run: str | os.PathLike[str]) -> str | None:
    """Returns the run's latest checkpoint for `ckpt_path` or `Fabric.load`, or None for a new run.

    Lightning's own checkpoints count too. If the checkpoint proves to be damaged when it is loaded,
    the one before it is loaded instead.
    """
    stock_step, stock = _latest_stock_file(run)
    report = load_unless_damaged({}, run, stock, no_dist=True)
    if report is not None and (report.step or 0) >= stock_step:
        return _Latest(report.path)
    if stock is None and (nested := next(Path(run).glob("*/*.ckpt"), None)):
        raise ValueError(
            f"{run} has no checkpoint of its own, but has {nested}. Give the folder that holds the "
            "checkpoints directly, and keep slashes out of their names"
        )
    return stock


def _latest_stock_file(run: str | os.PathLike[str]) -> tuple[int, str | None]:
    """Returns the step and the path of the latest of Lightning's own files. -1 means no step."""
    found = []
    for file in (one for one in Path(run).glob("*.ckpt") if one.is_file()):
        if not zipfile.is_zipfile(file):
            warn(f"passed over a damaged checkpoint: {file} is truncated")
            continue
        try:
            step = torch.load(file, "cpu", weights_only=True, mmap=True).get("global_step", -1)
        except pickle.UnpicklingError:
            step = -1
        found.append((step, file.stat().st_mtime, str(file)))
    step, _, path = max(found, default=(-1, 0, None))
    return step, path


def _is_for_a_requeue(path: str | os.PathLike[str]) -> bool:
    """Under Slurm, Lightning saves to such a name and then has the job killed at once."""
    return Path(path).match("hpc_ckpt_*.ckpt")


def may_fall_back(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` asks for the latest state, and not for one particular checkpoint."""
    return isinstance(path, _Latest) or Path(path).match("last*.ckpt") or _is_for_a_requeue(path)


def step_of(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> int | None:
    """Returns the step under which to store a checkpoint that the Trainer, or Fabric, has made."""
    step = checkpoint.get("global_step")
    # With no step, weights under a name such as "final.ckpt" are not taken for a resume.
    is_weights_only = "loops" in checkpoint and "optimizer_states" not in checkpoint
    if is_weights_only and not any(map(str.isdigit, Path(path).name)):
        return None
    return step if type(step) is int else None


def refuse_storage_options(storage_options: object) -> None:
    if storage_options is not None:
        raise TypeError("Shardkeep's checkpoints take no storage_options")


def pickled(value: object) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def unpickled(data: bytes, weights_only: bool | None) -> dict[str, Any]:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=weights_only)


def _is_stock(path: str) -> bool:
    if shardkeep.checkpoint_format(path) == "shardkeep":
        return False
    return os.path.isfile(path) or Path(path, "meta.pt").is_file()


def _remove_stock(path: str) -> None:
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)
    elif _is_stock(path):
        shutil.rmtree(path)


class Folders:
    """Keeps a Checkpointer for each folder that Lightning saves into.

    With `no_dist`, the one process that makes a call works alone.
    """

    def __init__(self, asynchronous: bool, no_dist: bool) -> None:
        self._asynchronous = asynchronous
        self._no_dist = no_dist
        self._checkpointers: dict[str, shardkeep.Checkpointer] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the threads, because Lightning pickles a strategy to spawn its ranks."""
        return vars(self) | {"_checkpointers": {}}

    def _of(self, path: str | os.PathLike[str]) -> shardkeep.Checkpointer:
        run = os.path.dirname(os.fspath(path).rstrip("/")) or "."
        if run not in self._checkpointers:
            self._checkpointers[run] = shardkeep.Checkpointer(
                run, asynchronous=self._asynchronous, on_preemption=None, no_dist=self._no_dist
            )
        return self._checkpointers[run]

    def save(self, path: str | os.PathLike[str], state: dict[str, Any], step: int | None) -> None:
        self.wait()
        checkpointer, target = self._of(path), Path(path)
        # A file of Lightning's that has this name stays loadable until the save is committed.
        aside = target.with_stem(f"{target.stem}-replaced")

        def make_folder() -> None:
            # Lightning takes a link for a name to replace, and Shardkeep would save through it.
            if target.is_symlink():
                target.unlink()
            elif target.is_file():
                target.rename(aside)
            # Lightning looks for the folder, and links to it, as soon as the call has returned.
            target.mkdir(parents=True, exist_ok=True)

        if "://" in checkpointer.run:
            # A bucket has no folders to make, so Lightning sees the name only after the commit.
            checkpointer.save(step, state, force=True, path=path)
            return self.wait() if _is_for_a_requeue(path) else None
        if self._no_dist:
            make_folder()
        else:
            shardkeep.collectives.broadcast_from(make_folder)
        checkpointer.save(step, state, force=True, path=path)
        if aside.is_file():
            self.remove(aside)
        if _is_for_a_requeue(path):
            self.wait()

    def load(
        self,
        path: str,
        fall_back: bool,
        load_ours: Callable[[Fill], T],
        load_stock: Callable[[str], T],
        **options: Any,
    ) -> T:
        """Returns the result of whichever function can load `path`, or the checkpoint before it."""
        self.wait()
        options["no_dist"] = self._no_dist

        def attempt(chosen: str, fill: Fill) -> T:
            return load_stock(chosen) if _is_stock(chosen) else load_ours(fill)

        try:
            return attempt(path, lambda state: shardkeep.load(state, checkpoint_id=path, **options))
        except shardkeep.CheckpointError as error:
            if not fall_back or error.code not in ("DATA_LOSS", "NOT_FOUND"):
                raise
            failure, run = error, self._of(path).run

            def give_up() -> T:
                raise failure

            return resume(run, attempt, give_up, _latest_stock_file(run)[1], **options)

    def remove(self, path: str | os.PathLike[str]) -> None:
        if not Path(path).name.startswith((".lr_find_", ".scale_batch_size_")):
            self._of(path).discard(path, remove_other=_remove_stock)
            return
        # The Tuner's own temporary checkpoint has no successor, so `discard` would spare it.
        self.wait()
        if self._no_dist or not dist.is_initialized() or dist.get_rank() == 0:
            shutil.rmtree(path, ignore_errors=True)

    def wait(self) -> None:
        with contextlib.ExitStack() as waits:
            for checkpointer in self._checkpointers.values():
                waits.callback(checkpointer.wait)
