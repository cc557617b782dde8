"""The memory tier beside DCP, on two nodes whose shared storage gives 100 MB/s in all."""

import argparse
import functools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import goodput
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from nodes import Launch, some_nodes
from processes import BIN
from slow_storage import PLACE, slow_bucket
from table import print_table
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import shardkeep

NODES, TENSORS, SHARD_BYTES = 2, 64, 16 << 20
SAVES, RESTARTS = 8, 3
RUN = f"{PLACE}/tier"

Tell = Callable[..., None]


def new_state(number: float) -> dict[str, Any]:
    mesh = init_device_mesh("cpu", (NODES,))
    shards = (torch.full((SHARD_BYTES // 4096, 1024), number + i) for i in range(TENSORS))
    return {str(i): DTensor.from_local(one, mesh, [Shard(0)]) for i, one in enumerate(shards)}


def timed(work: Callable[[], object]) -> float:
    dist.barrier()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_a_copy(state: dict[str, Any]) -> float:
    """Returns the time in which all ranks at once copy their shards into memory that is in use."""
    pairs = [(one.to_local().clone(), one.to_local()) for one in state.values()]
    return statistics.median(timed(lambda: [a.copy_(b) for a, b in pairs]) for _ in range(5))


def check(state: dict[str, Any], number: int) -> None:
    if any(not one.to_local().eq(number + int(name)).all() for name, one in state.items()):
        raise ValueError("the state has wrong numbers")


def save_often(local: Path, tell: Tell) -> None:
    state = new_state(0.0)
    tell("copy", time_a_copy(state))
    checkpointer = shardkeep.Checkpointer(RUN, local=local, durable_every=1000)
    for step in range(1, SAVES + 1):
        for tensor in state.values():
            tensor.add_(1)
        stall = timed(functools.partial(checkpointer.save, step, state))
        tell("first stall" if step == 1 else "stall", stall)
        tell("replicated", stall + timed(checkpointer.wait))
    dcp.save(state, checkpoint_id=f"{PLACE}/dcp")


def restart(name: str, local: Path, tell: Tell) -> None:
    state = new_state(-1.0)
    checkpointer = shardkeep.Checkpointer(RUN, local=local, durable_every=1000)
    tell(name, timed(lambda: checkpointer.restore(state)))
    check(state, SAVES)
    tell(f"{name} again", timed(lambda: checkpointer.restore(state)))


def load_with_dcp(local: Path, tell: Tell) -> None:
    state = new_state(-1.0)
    # With a cache, s3fs would read ahead past each tensor, which the cap would punish.
    reader = FsspecReader(f"{PLACE}/dcp", default_cache_type="none")
    tell("DCP", timed(lambda: dcp.load(state, storage_reader=reader)))
    check(state, SAVES)


def saves_and_restarts(nodes: list[Any]) -> None:
    times: dict[str, list[float]] = {}

    def run(program: Callable[[Path, Tell], None]) -> None:
        launch = Launch(nodes, program)
        heard = launch.hear_all()
        launch.end()
        for name in {name for name, _ in heard}:
            figures = [figure for other, figure in heard if other == name]
            if name == "failed":
                raise SystemExit(figures[0])
            # Each figure is the slowest rank's.
            rounds = range(0, len(figures), NODES)
            times.setdefault(name, []).extend(max(figures[i : i + NODES]) for i in rounds)

    run(save_often)
    for _ in range(RESTARTS):
        run(functools.partial(restart, "same nodes"))
    nodes[1].replace()
    for _ in range(RESTARTS):
        run(functools.partial(restart, "lost node"))
    run(load_with_dcp)

    median = {name: statistics.median(figures) for name, figures in times.items()}
    rows = [
        [
            f"{NODES * TENSORS * SHARD_BYTES / 1e9:.2f} GB on {NODES} nodes",
            "time",
            "memory copies",
            "speed against DCP",
        ]
    ]
    for name, title in {
        "copy": "a memory copy of the state",
        "first stall": "stall of the first fast save",
        "stall": "stall of a later one",
        "replicated": "from the call until it is replicated",
        "same nodes": "restore on the same nodes",
        "same nodes again": "restore there again, with the coordinator started",
        "lost node": "restore with one node replaced",
        "DCP": "DCP's load from storage",
    }.items():
        speed = f"{median['DCP'] / median[name]:.1f} x" if title.startswith("restore") else ""
        rows.append([title, f"{median[name]:.3f} s", f"{median[name] / median['copy']:.2f}", speed])
    print_table(rows)


PARTS = {"restarts": saves_and_restarts, "goodput": goodput.compare}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench tier", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch")
    with (
        tempfile.TemporaryDirectory(dir=BIN.parent) as folder,
        slow_bucket(Path(folder)),
        some_nodes(NODES) as nodes,
    ):
        for part in [args.only] if args.only else PARTS:
            PARTS[part](nodes)
            for node in nodes:
                node.replace()


if __name__ == "__main__":
    main()
