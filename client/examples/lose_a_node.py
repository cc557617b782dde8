"""Trains on four nodes, loses one, and resumes from the step before without reading the store.

python lose_a_node.py

Each node is played by one process with a folder of its own.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

import shardkeep

NODES, LOST_NODE = 4, 2
STEPS, FAILING_STEP, DURABLE_EVERY = 20, 18, 10


def train(rank: int, run: Path, memory: Path, store: Path, fails: bool) -> None:
    os.environ.update(
        SHARDKEEP_NODE=f"node-{rank}", LOCAL_WORLD_SIZE=str(NODES), GLOO_SOCKET_IFNAME="lo"
    )
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=NODES)
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512)
    )
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    state = {"model": model, "optimizer": optimizer}

    local = memory / f"node-{rank}"
    with shardkeep.Checkpointer(run, local=local, durable_every=DURABLE_EVERY) as checkpointer:
        resumed = checkpointer.restore(state)
        if resumed:
            # One write keeps the ranks' lines apart.
            sys.stdout.write(
                f"rank {rank} resumes from step {resumed.step}: "
                f"{resumed.bytes_from_node:,} bytes from its node, "
                f"{resumed.bytes_from_peers:,} from peers "
                f"and {resumed.bytes_read:,} from the store\n"
            )
            sys.stdout.flush()
        for step in range((resumed.step or 0) + 1 if resumed else 1, STEPS + 1):
            if fails and step == FAILING_STEP:
                checkpointer.wait()
                if rank == LOST_NODE:
                    print(
                        f"step {step - 1} is {checkpointer.last_save.level}; node {rank} now fails",
                        flush=True,
                    )
                    os.kill(os.getpid(), signal.SIGKILL)
                signal.pause()
            batch = torch.randn(
                8, 512, generator=torch.Generator().manual_seed(step * NODES + rank)
            )
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(parallel(batch), batch).backward()
            optimizer.step()
            checkpointer.save(step, state)
    if rank == 0:
        print(f"step {STEPS} is {checkpointer.last_save.level}", flush=True)


def launch(run: Path, memory: Path, fails: bool) -> None:
    """Does what a launcher does: it starts the ranks, and kills the others if one dies."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = run, memory, Path(scratch, "store"), fails
        ranks = [
            multiprocessing.get_context("fork").Process(target=train, args=(r, *arguments))
            for r in range(NODES)
        ]
        for rank in ranks:
            rank.start()
        for rank in [ranks[LOST_NODE]] if fails else ranks:
            rank.join()
        for rank in ranks:
            rank.kill()
            rank.join()
        if not fails and any(rank.exitcode for rank in ranks):
            raise SystemExit("a rank has failed")


def main() -> None:
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory(dir="/dev/shm") as shm:
        run, memory = Path(store, "run"), Path(shm)
        launch(run, memory, fails=True)
        shutil.rmtree(memory / f"node-{LOST_NODE}")
        print("the job restarts, with an empty node in its place", flush=True)
        launch(run, memory, fails=False)


if __name__ == "__main__":
    main()
