"""Measures one job's coordination: by Shardkeep, by DCP's planner, and at the floor."""

import json
import resource
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import workloads
from processes import BIN, HERE, coordinator, running


class Case(NamedTuple):
    model: str
    shards: int
    replicas: int
    connections: int

    @property
    def ranks(self) -> int:
        return self.shards * self.replicas

    @property
    def loaders(self) -> int:
        return max(self.ranks * 3 // 4, 1)


def measure(case: Case, parent: Path, repeats: int) -> dict[str, float]:
    """Medians. Each run has a new coordinator with an empty catalog."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    runs = [_run(case, parent.resolve()) for _ in range(repeats)]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def measure_dcp(case: Case) -> tuple[float, float]:
    """The seconds of the first plan and of an unchanged one, from one run."""
    with running(sys.executable, HERE / "dcp_plan.py", *case[:3]) as peer:
        return float(peer.read_line()), float(peer.read_line())


def _run(case: Case, parent: Path) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory(dir=parent) as name,
        coordinator(folder := Path(name)) as daemon,
        running(BIN / "floor_server", case.ranks) as floor,
        running(BIN / "floor_server", case.loaders) as load_floor,
    ):
        flags = {
            "address": (address := daemon.read_address()),
            "floor": floor.read_address(),
            "load-floor": load_floor.read_address(),
            "workload": workloads.write_json(case.model, folder),
            "uneven": case.model == "uneven",
            "root": folder,
            "shards": case.shards,
            "replicas": case.replicas,
            "connections": case.connections,
        }
        figures: dict[str, float] = {"idle_memory_bytes": daemon.peak_memory_bytes()}
        with running(BIN / "simulated_ranks", *(f"--{k}={v}" for k, v in flags.items())) as ranks:
            works: dict[str, Any] = json.loads(ranks.read_line())
            figures["save_memory_bytes"] = daemon.peak_memory_bytes()
            figures["connections"] = daemon.count_connections(address)
            ranks.tell("")
            works |= json.loads(ranks.read_line())
            figures["load_memory_bytes"] = daemon.peak_memory_bytes()
        figures["manifest_bytes"] = (folder / "step-1" / ".metadata").stat().st_size
    return figures | {f"{w}_{key}": value for w, of in works.items() for key, value in of.items()}
