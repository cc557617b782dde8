"""Keeps DataLoader workers alive through a preemption.

torchrun and Slurm signal every process of a job. A worker that died of that signal would end its
rank, through PyTorch's check on workers, before the rank has made its last save.
"""

import multiprocessing
from multiprocessing import forkserver
from typing import Any

from torch.utils.data._utils import signal_handling

from shardkeep import _native

_FORK_SERVER_MODULE = "_shardkeep_programs.fork_server"


def install() -> None:
    # A worker sets its handlers as it starts, over any that it inherits, and PyTorch has no hook
    # after that. A worker that is spawned gets here when it imports the program's main module.
    handling: Any = signal_handling
    set_handlers = handling._set_worker_signal_handlers

    def set_handlers_and_spare() -> None:
        set_handlers()
        if (rank := multiprocessing.parent_process()) and rank.pid:
            _native.leave_preemptions_to(rank.pid)

    handling._set_worker_signal_handlers = set_handlers_and_spare
    server: Any = forkserver
    forkserver.set_forkserver_preload([*server._forkserver._preload_modules, _FORK_SERVER_MODULE])
