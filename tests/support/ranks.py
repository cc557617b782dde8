"""Runs a function in each of several real processes that form a gloo group."""

import functools
import importlib
import multiprocessing
import os
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from releases import let_fsdp_run_on_cpus

import shardkeep

# Importing PyTorch takes seconds, so the ranks are forked from a process that has done it.
_CONTEXT = multiprocessing.get_context("forkserver")
_preloaded = []


def preload(modules):
    _preloaded.extend(modules)
    _CONTEXT.set_forkserver_preload(_preloaded)


preload(["shardkeep", "pytest", "torch.distributed.fsdp", "torch._dynamo"])


def _main(module, name, rank, size, scratch, environment, arguments):
    os.environ.clear()
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(size))
    torch.set_num_threads(1)
    let_fsdp_run_on_cpus()
    warnings.simplefilter("error", shardkeep.CheckpointWarning)
    function = getattr(importlib.import_module(module), name)
    store = dist.FileStore(f"{scratch}/store", -1)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    try:
        getattr(function, "__wrapped__", function)(**arguments)
    except BaseException:
        Path(scratch, f"failure-{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)
    # As a program's exit would; multiprocessing skips it.
    shardkeep._runtime.connection.close_all()


def launch(size, function, killed=(), seconds=120, **arguments):
    """Ranks in `killed` must die of SIGKILL, and the others must return."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        common = (size, folder, dict(os.environ), arguments)
        ranks = [
            _CONTEXT.Process(
                target=_main, args=(function.__module__, function.__name__, r, *common)
            )
            for r in range(size)
        ]
        for rank in ranks:
            rank.start()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(rank.exitcode is None for rank in ranks):
            if any(rank.exitcode == 1 for rank in ranks):
                deadline = min(deadline, time.monotonic() + 1)
            time.sleep(0.01)
        codes = [rank.exitcode for rank in ranks]
        for rank in ranks:
            rank.kill()
        failures = sorted(folder.glob("failure-*"), key=os.path.getmtime)
        expected = [-9 if rank in killed else 0 for rank in range(size)]
        if codes != expected:
            raise AssertionError(
                "\n".join([f"exit codes {codes}", *map(Path.read_text, failures[:2])])
            )


def on_ranks(size, killed=()):
    """Makes a test's body run on each rank. An unexpected CheckpointWarning fails it."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            launch(size, test, killed, **arguments)

        return run

    return decorate
