"""Keeps DataLoader workers alive through a preemption.

torchrun and Slurm signal every process of a job. A worker that died of that signal would end its
rank, through PyTorch's check on workers, before the rank has made its last save.
"""

import multiprocessing
import os
import threading
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from typing import Any

from torch.utils.data import _utils

from shardkeep import _native

_FORK_SERVER_MODULE = "_shardkeep_programs.fork_server"

_torch_data: Any = _utils
_set_handlers = _torch_data.signal_handling._set_worker_signal_handlers
_run_worker = _torch_data.worker._worker_loop


def install() -> None:
    # A worker sets its handlers as it starts, over any that it inherits, and PyTorch has no hook
    # after that. torchdata's workers call the same function.
    _torch_data.signal_handling._set_worker_signal_handlers = _set_handlers_and_defer_to_rank
    _torch_data.worker._worker_loop = _worker_loop
    server: Any = forkserver
    forkserver.set_forkserver_preload([*server._forkserver._preload_modules, _FORK_SERVER_MODULE])


def _worker_loop(*args: Any, **kwargs: Any) -> None:
    """A worker that is spawned has to import Shardkeep to find this function."""
    _run_worker(*args, **kwargs)


def _set_handlers_and_defer_to_rank() -> None:
    _set_handlers()
    if (rank := multiprocessing.parent_process()) and rank.pid:
        _native.leave_preemptions_to(rank.pid)
        # PyTorch ends a worker whose parent is gone, but a fork server waits for its workers.
        if os.getppid() != rank.pid:
            threading.Thread(target=_end_after, args=(rank,), daemon=True).start()


def _end_after(rank: BaseProcess) -> None:
    rank.join()
    os._exit(0)
