"""A real rank 0 of a job whose other ranks are simulated. It shows what Python adds for each rank.

Usage: python_rank.py WORKLOAD_JSON RANKS save|load PATH

It prints the id of its launch, and then the processor time that the call took on its thread.
"""

import json
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # noqa: F401
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import shardkeep
from shardkeep._runtime import handshake


def state_of_rank_0(shapes: dict[str, list[int]], ranks: int) -> dict[str, Any]:
    mesh = init_device_mesh("cpu", (ranks,))

    def tensor(shape: list[int]) -> torch.Tensor:
        if not shape:
            return torch.zeros(())
        whole = torch.empty(shape, device="meta")
        local = torch.zeros(-(-shape[0] // ranks), *shape[1:])
        return DTensor.from_local(local, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride())

    return {name: tensor(shape) for name, shape in shapes.items()} | {"loader": {"rank_0": 0}}


def main(workload: Path, ranks: int, call: str, path: str) -> None:
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=ranks)
    state = state_of_rank_0(json.loads(workload.read_text()), ranks)
    world: Any = dist.group.WORLD
    threading.Thread(
        target=lambda: print(handshake.Subscriber(world).receive(60).launch, flush=True)
    ).start()
    start = time.thread_time()
    getattr(shardkeep, call)(state, checkpoint_id=path)
    print(time.thread_time() - start, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
