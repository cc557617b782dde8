"""Measures one job's coordination: by Shardkeep, by DCP's planner, and at the floor."""

import json
import resource
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import workloads
from processes import BIN, HERE, Process, coordinator, running


class Case(NamedTuple):
    model: str
    shards: int
    replicas: int
    connections: int
    # How many ranks load, as a share of those that saved.
    load_share: float = 0.75

    @property
    def ranks(self) -> int:
        return self.shards * self.replicas

    @property
    def loaders(self) -> int:
        return max(int(self.ranks * self.load_share), 1)


def measure(case: Case, parent: Path, repeats: int) -> dict[str, float]:
    """Medians. Each run has a new coordinator with an empty catalog."""
    runs = [_run(case, parent.resolve()) for _ in range(repeats)]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def measure_dcp(case: Case) -> tuple[float, float]:
    """The seconds of the first plan and of an unchanged one, from one run."""
    with running(sys.executable, HERE / "dcp_plan.py", *case[:3]) as peer:
        return float(peer.read_line()), float(peer.read_line())


def measure_python(case: Case, parent: Path) -> tuple[float, float]:
    """The processor time of a real rank's first save and first load, both on all ranks."""
    seconds = []
    with (
        tempfile.TemporaryDirectory(dir=parent.resolve()) as name,
        coordinator(folder := Path(name)) as daemon,
        _simulated(case, folder, case.shards, case.replicas) as ranks,
    ):
        address, path = daemon.read_address(), folder / "step-1"
        program = [
            sys.executable,
            HERE / "python_rank.py",
            workloads.write_json(case.model, folder),
        ]
        for call in ("save", "load"):
            with running(*program, case.ranks, call, path, SHARDKEEP_ADDRESS=address) as real:
                _order(ranks, "launch", address, real.read_line().strip())
                _order(ranks, call, path)
                seconds.append(float(real.read_line()))
    return seconds[0], seconds[1]


@contextmanager
def _simulated(case: Case, folder: Path, shards: int, replicas: int) -> Iterator[Process]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    flags = {
        "workload": workloads.write_json(case.model, folder),
        "uneven": case.model == "uneven",
        "shards": shards,
        "replicas": replicas,
        "connections": case.connections,
    }
    with running(BIN / "simulated_ranks", *(f"--{k}={v}" for k, v in flags.items())) as ranks:
        yield ranks


def _order(ranks: Process, *words: object) -> Any:
    ranks.tell(" ".join(map(str, words)))
    return json.loads(ranks.read_line())


def _floor(case: Case, folder: Path, count: int) -> Any:
    # In a new process, as the job is, so that neither finds the other's memory ready.
    with running(BIN / "floor_server", count) as floor, _simulated(case, folder, count, 1) as ranks:
        return _order(ranks, "floor", floor.read_address())


def _run(case: Case, parent: Path) -> dict[str, float]:
    works: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        works["floor"] = _floor(case, folder, case.ranks)
        with (
            coordinator(folder) as daemon,
            _simulated(case, folder, case.shards, case.replicas) as ranks,
        ):
            address = daemon.read_address()
            figures: dict[str, float] = {"idle_memory_bytes": daemon.peak_memory_bytes()}
            _order(ranks, "launch", address)
            works["first"] = _order(ranks, "save", folder / "step-1")
            works["unchanged"] = _order(ranks, "save", folder / "step-2")
            figures["save_memory_bytes"] = daemon.peak_memory_bytes()
            figures["connections"] = daemon.count_connections(address)
        works["load_floor"] = _floor(case, folder, case.loaders)
        # The job that loads is a new one, with a new coordinator.
        with coordinator(folder) as daemon, _simulated(case, folder, case.loaders, 1) as ranks:
            _order(ranks, "launch", daemon.read_address())
            works["load"] = _order(ranks, "load", folder / "step-2")
            figures["load_memory_bytes"] = daemon.peak_memory_bytes()
        figures["manifest_bytes"] = (folder / "step-1" / ".metadata").stat().st_size
    return figures | {f"{w}_{key}": value for w, of in works.items() for key, value in of.items()}
