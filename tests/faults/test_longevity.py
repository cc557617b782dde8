"""Saves many times under retention rules. Neither a process nor the catalog may keep growing."""

import contextlib
import os
import re
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import launch
from soak import rounds

import shardkeep

SAVES = rounds(300)
# The history and the catalog keep a job's last thousand attempts, and grow until they have them.
SETTLED_AFTER, RECORD_BYTES = 1250, 4096
# How far the peak in the last quarter of the saves may exceed the peak in the second quarter.
SLACK = {"descriptors": 4, "threads": 8, "memory": 3 << 20, "size": 1 << 20}


def measure(name, pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        (name, "memory"): 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1]),
        (name, "threads"): int(re.search(r"Threads:\s+(\d+)", status)[1]),
        (name, "descriptors"): len(os.listdir(f"/proc/{pid}/fd")),
    }


def size_of(folder):
    total = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def train(run, coordinator, catalog):
    rank = dist.get_rank()
    state = {"model": {f"layer{i}": torch.zeros(64, 64) for i in range(20)}, "step": 0}
    shardkeep.set_retention(run, keep_last=3)
    most = [{}, {}, {}, {}]
    for step in range(SAVES):
        # The layout changes now and then, so that old plans and structures have to be dropped.
        state |= {"step": step, f"buffer{rank}": torch.full((1 + step // 10,), step)}
        path = run / f"step-{step}"
        if step % 2:
            shardkeep.async_save(state, checkpoint_id=path).result()
        else:
            shardkeep.save(state, checkpoint_id=path)
        if step % 10:
            continue
        state["step"] = -1
        shardkeep.load(state, checkpoint_id=path)
        assert state["step"] == step
        now = measure("client", "self") | measure("coordinator", coordinator)
        quarter = most[4 * step // SAVES]
        for key, value in (now | {("catalog", "size"): size_of(catalog)}).items():
            quarter[key] = max(quarter.get(key, 0), value)

    for (owner, kind), last in most[3].items():
        series = [quarter[owner, kind] for quarter in most]
        if rank == 0:
            print(f"{SAVES} saves, the most in each quarter: {owner} {kind} {series}", flush=True)
        fills_up = owner != "client" and kind in ("memory", "size")
        records = max(0, min(SAVES, SETTLED_AFTER) - SAVES // 2) if fills_up else 0
        assert last <= series[1] + SLACK[kind] + records * RECORD_BYTES, f"{owner} {kind}: {series}"


def test_memory_descriptors_and_the_catalog_stay_flat(service, root):
    watched = {"coordinator": service.process.pid, "catalog": service.catalog}
    launch(2, train, seconds=max(SAVES, 300), run=root, **watched)
    assert len(list(root.glob("step-*"))) == 3
