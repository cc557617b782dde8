"""One rank of `scripts/bench io`. Usage: torch_rank.py STATE STORE_FILE

Each line of standard input, "WHO;ACTION;PATH", is carried out and answered with a number.
"""

import ctypes
import functools
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, empty
from workloads import Workload, tiny_tensors, training_state

import shardkeep

State = dict[str, torch.Tensor]


def local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def seconds(work: Callable[[], object]) -> float:
    """From when all ranks start it until this one has ended it."""
    dist.barrier()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def spins_per_second(go_on: Callable[[], bool]) -> float:
    start, spins = time.perf_counter(), 0
    while go_on():
        for _ in range(10_000):
            spins += 1
    return spins / (time.perf_counter() - start)


class Rank:
    def __init__(self, kind: str) -> None:
        self._mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        self._shapes: Workload = tiny_tensors() if "tiny" in kind else training_state(kind)
        self.rows = self._cut(0)
        if kind == "tiny whole":
            self.rows = {name: torch.empty(shape) for name, shape in self._shapes.items()}
        torch.manual_seed(0 if kind == "tiny whole" else dist.get_rank())
        for tensor in self.rows.values():
            local(tensor).uniform_()
        # DCP's background save needs a process group of its own.
        self._background = dist.new_group()
        self._stager = DefaultStager(StagingOptions(False, False, False, False))

    def _cut(self, dimension: int) -> State:
        return {
            name: empty(shape, device_mesh=self._mesh, placements=[Shard(dimension % len(shape))])
            for name, shape in self._shapes.items()
        }

    @functools.cached_property
    def columns(self) -> State:
        return self._cut(-1)

    @functools.cached_property
    def _flat(self) -> torch.Tensor:
        return torch.ones(sum(local(one).nbytes for one in self.rows.values()), dtype=torch.uint8)

    def save(self, who: str, path: str) -> float:
        options: dict[str, Any] = {"checkpoint_id": path}
        if "4 threads" in who:
            options["storage_writer"] = dcp.FileSystemWriter(path, thread_count=4)
        if "s3" in who:
            options = {"storage_writer": bucket_writer(who, path)}
        if "cached plan" in who:
            options["planner"] = dcp.DefaultSavePlanner(enable_plan_caching=True)
        return seconds(lambda: library(who).save(self.rows, **options))

    def load(self, who: str, path: str) -> float:
        return self._load(who, path, self.rows)

    def reshard(self, who: str, path: str) -> float:
        return self._load(who, path, self.columns)

    def _load(self, who: str, path: str, target: State) -> float:
        for tensor in target.values():
            local(tensor).fill_(-1)
        options = (
            {"storage_reader": bucket_reader(who, path)} if "s3" in who else {"checkpoint_id": path}
        )
        taken = seconds(lambda: library(who).load(target, **options))
        if any(local(tensor).min() < 0 for tensor in target.values()):
            sys.exit(f"{who} did not fill its target")
        return taken

    def _begin(self, who: str, path: str) -> Any:
        stager = self._stager if "DefaultStager" in who else None
        return library(who).async_save(
            self.rows, checkpoint_id=path, process_group=self._background, async_stager=stager
        )

    def stall(self, who: str, path: str) -> float:
        pending = []
        taken = seconds(lambda: pending.append(self._begin(who, path)))
        pending[0].result()
        return taken

    def memcpy(self, *_: str) -> float:
        """As many bytes as the state has, in two calls."""
        first, half = self._flat.data_ptr(), len(self._flat) // 2
        pairs = ((first, first + half), (first + half, first))
        return seconds(lambda: [ctypes.memmove(to, source, half) for to, source in pairs])

    def loop(self, who: str, path: str) -> float:
        """Rank 0's speed in a save, over its mean speed before and after. Other ranks give 0."""
        cores = sorted(os.sched_getaffinity(0))

        def spin(go_on: Callable[[], bool]) -> float:
            if dist.get_rank() > 0:
                return 0
            os.sched_setaffinity(0, cores[:1])
            speed = spins_per_second(go_on)
            os.sched_setaffinity(0, cores[1:])
            return speed

        def idle_speed() -> float:
            end = time.monotonic() + 0.5
            return spin(lambda: time.monotonic() < end)

        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores[1:])
        before = idle_speed()
        dist.barrier()
        ended = threading.Event()
        pending = self._begin(who, path)
        pending.add_done_callback(lambda _: ended.set())
        during = spin(lambda: not ended.is_set())
        pending.result()
        after = idle_speed()
        os.sched_setaffinity(0, cores)
        return during and 2 * during / (before + after)


def connector_settings() -> dict[str, Any]:
    config = importlib.import_module("s3torchconnector").S3ClientConfig(force_path_style=True)
    return {"region": "us-east-1", "s3client_config": config}


def bucket_writer(who: str, path: str) -> Any:
    threads = 8 if "8 threads" in who else 1
    if "s3fs" in who:
        return FsspecWriter(path, thread_count=threads, skip_instance_cache=True)
    connector = importlib.import_module("s3torchconnector.dcp")
    return connector.S3StorageWriter(path=path, thread_count=threads, **connector_settings())


def bucket_reader(who: str, path: str) -> Any:
    if "s3fs" in who:
        # By default, s3fs fetches 50 MB for each tensor that it skips to.
        tuned: dict[str, Any] = {"default_block_size": 8 << 20} if "8 threads" in who else {}
        return FsspecReader(path, skip_instance_cache=True, **tuned)
    return importlib.import_module("s3torchconnector.dcp").S3StorageReader(
        path=path, **connector_settings()
    )


def library(who: str) -> Any:
    return shardkeep if who == "Shardkeep" else dcp


def main(kind: str, store: str) -> None:
    number, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{store}", rank=number, world_size=world_size)
    rank = Rank(kind)
    for line in sys.stdin:
        who, action, path = line.rstrip("\n").split(";", 2)
        print(getattr(rank, action)(who, path), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
