"""Prints the seconds that the coordinating rank of torch.distributed.checkpoint needs for a plan.

Usage: dcp_plan.py MODEL SHARDS REPLICAS

It times unpickling the ranks' plans, the global plan, and pickling the replies and the metadata.
It then prints the same for an unchanged layout, with enable_plan_caching.
In DCP's favour the garbage collector is off, and no network or disk is involved.
"""

import gc
import pickle
import sys
import time

import torch
from torch.distributed.checkpoint import (
    ChunkStorageMetadata,
    DefaultSavePlanner,
    SavePlan,
    WriteItem,
)
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from workloads import Workload, training_state, with_counters


def pickled_plan(state: Workload, shard: int, shards: int) -> bytes:
    items = []
    for name, shape in state.items():
        offsets, sizes = [0] * len(shape), list(shape)
        if shape:
            step = -(-shape[0] // shards)
            offsets[0] = min(shard * step, shape[0])
            sizes[0] = min(step, shape[0] - offsets[0])
        chunk = ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes))
        data = TensorWriteData(chunk, TensorProperties(torch.float32), torch.Size(shape))
        kind = WriteItemType.SHARD if shape else WriteItemType.TENSOR
        items.append(WriteItem(MetadataIndex(name, chunk.offsets), kind, tensor_data=data))
    return pickle.dumps(SavePlan(items, planner_data={name: (name,) for name in state}))


def main(model: str, shards: int, replicas: int) -> None:
    gc.disable()
    state = with_counters(training_state(model))
    received = [pickled_plan(state, shard, shards) for shard in range(shards)] * replicas
    planner = DefaultSavePlanner(enable_plan_caching=True)
    planner.set_up_planner({}, is_coordinator=True)
    unchanged = [pickle.dumps(SavePlan([], usable=False))] * len(received)
    for plans in (received, unchanged):
        start = time.perf_counter()
        replies, metadata = planner.create_global_plan([pickle.loads(plan) for plan in plans])
        for message in (*replies, metadata):
            pickle.dumps(message)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
