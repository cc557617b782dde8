"""One DCP rank of `scripts/bench io`. Usage: torch_rank.py MODEL STORE_FILE

Carries out each line of standard input, "ACTION PATH", and prints a line when it is done.
"""

import os
import sys

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, empty
from workloads import training_state


def main(model: str, store: str) -> None:
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world_size)
    mesh = init_device_mesh("cpu", (world_size,))
    rows, columns = {}, {}
    for name, shape in training_state(model).items():
        rows[name] = empty(shape, device_mesh=mesh, placements=[Shard(0)])
        columns[name] = empty(shape, device_mesh=mesh, placements=[Shard(len(shape) - 1)])
        rows[name].to_local().uniform_()
        columns[name].to_local().zero_()
    print("ready", flush=True)
    for line in sys.stdin:
        action, path = line.rstrip("\n").split(" ", 1)
        if action == "save":
            dcp.save(rows, checkpoint_id=path)
        elif action == "save-4-threads":
            dcp.save(rows, storage_writer=dcp.FileSystemWriter(path, thread_count=4))
        else:
            dcp.load(rows if action == "load" else columns, checkpoint_id=path)
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
