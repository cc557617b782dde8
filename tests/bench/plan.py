"""Coordination: simulated ranks against a real shardkeepd, beside DCP's planner and the floor."""

import argparse
import json
import resource
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import workloads
from processes import BIN, HERE, coordinator, running
from table import print_table


class Case(NamedTuple):
    model: str
    shards: int
    replicas: int
    connections: int
    # DCP needs minutes and gigabytes beyond a thousand ranks.
    with_dcp: bool = False


CASES = [
    Case("8b", 1024, 1, 1024, True),
    Case("405b", 16384, 1, 2048),
    Case("405b", 1024, 16, 2048),
]


def measure(case: Case, parent: Path) -> dict[str, Any]:
    """One run, on a new coordinator with an empty catalog."""
    with (
        tempfile.TemporaryDirectory(dir=parent) as name,
        coordinator(folder := Path(name)) as daemon,
        running(BIN / "floor_server", case.shards * case.replicas) as floor,
    ):
        flags = {
            "address": (address := daemon.read_address()),
            "floor": floor.read_address(),
            "workload": workloads.write_json(case.model, folder),
            "root": folder,
            "shards": case.shards,
            "replicas": case.replicas,
            "connections": case.connections,
        }
        with running(BIN / "simulated_ranks", *(f"--{k}={v}" for k, v in flags.items())) as ranks:
            result: dict[str, Any] = json.loads(ranks.read_line())
            return result | {
                "connections": daemon.count_connections(address),
                "memory_bytes": daemon.peak_memory_bytes(),
                "manifest_bytes": (folder / "step-1" / ".metadata").stat().st_size,
            }


def report(case: Case, parent: Path, repeats: int) -> None:
    runs = [measure(case, parent) for _ in range(repeats)]
    ranks = case.shards * case.replicas
    last = runs[-1]
    print(
        f"{case.model}: {ranks} ranks ({case.shards} shards x {case.replicas} replicas) "
        f"on {last['connections']} connections, median of {repeats}"
    )
    floor = statistics.median(run["floor_seconds"] for run in runs)
    rows = [["", "seconds", "x floor", "bytes a rank"]]
    rows.append(["Floor: two rounds of empty RPCs", f"{floor:.3f}", "1.00", "0"])
    seconds = {}
    for key, title, count in (
        ("first", "Shardkeep: first save", ranks),
        ("unchanged", "Shardkeep: unchanged layout", ranks),
        ("load", f"Shardkeep: load on {ranks * 3 // 4} ranks", max(ranks * 3 // 4, 1)),
    ):
        seconds[key] = statistics.median(run[key]["seconds"] for run in runs)
        wire = last[key]["wire_bytes"] // count
        rows.append([title, f"{seconds[key]:.3f}", f"{seconds[key] / floor:.2f}", str(wire)])
    facts = [
        ["Manifest", f"{last['manifest_bytes'] / 1e6:.2f} MB"],
        ["Coordinator's peak memory", f"{max(run['memory_bytes'] for run in runs) / 1e6:.0f} MB"],
        [
            "Busiest writer",
            f"{last['first']['busiest_bytes'] / last['first']['mean_bytes']:.3f} x the mean",
        ],
    ]
    if case.with_dcp:
        with running(sys.executable, HERE / "dcp_plan.py", *case[:3]) as peer:
            dcp = float(peer.read_line())
        rows.append(["DCP: first plan alone, one run", f"{dcp:.3f}", f"{dcp / floor:.2f}", ""])
        facts.append(["First save against DCP", f"{dcp / seconds['first']:.0f} times faster"])
    print_table(rows)
    print_table(facts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench plan", description=__doc__)
    parser.add_argument("--model", choices=workloads.MODELS, help="run one case, not the usual set")
    parser.add_argument("--shards", type=int, default=1024)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--connections", type=int, help="default: one for each rank")
    parser.add_argument("--no-dcp", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="where to put the files")
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    connections = args.connections or args.shards * args.replicas
    own = Case(args.model, args.shards, args.replicas, connections, True)
    for case in [own] if args.model else CASES:
        report(
            case._replace(with_dcp=case.with_dcp and not args.no_dcp),
            args.dir.resolve(),
            args.repeats,
        )


if __name__ == "__main__":
    main()
