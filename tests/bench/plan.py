"""Coordination: simulated ranks against a real shardkeepd, beside DCP's planner and the floor."""

import argparse
from pathlib import Path

import workloads
from coordination import Case, measure, measure_dcp
from processes import BIN
from table import print_table

# DCP needs minutes and gigabytes beyond a thousand ranks.
WITH_DCP = Case("8b", 1024, 1, 1024)
LARGE = [Case("405b", 16384, 1, 2048), Case("405b", 1024, 16, 2048), Case("405b", 16384, 1, 16384)]
UNEVEN = [Case("uneven", 400, 1, 50), Case("uneven", 4000, 1, 500)]


def report(case: Case, figures: dict[str, float], with_dcp: bool = False) -> None:
    print(
        f"{case.model}: {case.ranks} ranks ({case.shards} shards x {case.replicas} replicas) "
        f"on {figures['connections']:.0f} connections"
    )
    rows = [["", "seconds", "floor", "x floor", "bytes a rank", "steps", "heartbeats"]]

    def add(title: str, seconds: float, floor: str, *traffic: str) -> None:
        least = figures[f"{floor}_seconds"]
        rows.append([title, f"{seconds:.3f}", f"{least:.3f}", f"{seconds / least:.2f}", *traffic])

    for work, title, floor in (
        ("first", "First save", "floor"),
        ("unchanged", "Unchanged layout", "floor_connected"),
        ("load", f"Load on {case.loaders} ranks", "load_floor"),
    ):
        calls = (f"{figures[f'{work}_{kind}']:.1f}" for kind in ("steps", "heartbeats"))
        add(
            title, figures[f"{work}_seconds"], floor, f"{figures[f'{work}_wire_bytes']:.0f}", *calls
        )
    busiest = figures["first_busiest_bytes"] / figures["first_mean_bytes"]
    facts = [
        ["Manifest", f"{figures['manifest_bytes'] / 1e6:.2f} MB"],
        ["Coordinator's peak memory", f"{figures['save_memory_bytes'] / 1e6:.0f} MB"],
        ["The same, for the load", f"{figures['load_memory_bytes'] / 1e6:.0f} MB"],
        ["Busiest writer", f"{busiest:.3f} x the mean"],
    ]
    if with_dcp:
        for work, seconds in zip(("first", "unchanged"), measure_dcp(case), strict=True):
            add(f"DCP: {work} plan alone, one run", seconds, "floor", "", "", "")
            ratio = seconds / figures[f"{work}_seconds"]
            facts.append([f"Against DCP, {work}", f"{ratio:.0f} times faster"])
    print_table(rows)
    print_table(facts)


def report_growth(less: dict[str, float], more: dict[str, float]) -> None:
    def memory(figures: dict[str, float]) -> float:
        return figures["save_memory_bytes"] - figures["idle_memory_bytes"]

    print_table(
        [
            ["Uneven layouts, ten times the boxes", "costs"],
            ["First save", f"{more['first_seconds'] / less['first_seconds']:.1f} x"],
            ["Memory above an idle coordinator's", f"{memory(more) / memory(less):.1f} x"],
            ["Load", f"{more['load_seconds'] / less['load_seconds']:.1f} x"],
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench plan", description=__doc__)
    models = [*workloads.MODELS, "uneven"]
    parser.add_argument("--model", choices=models, help="run one case, not the usual set")
    parser.add_argument("--shards", type=int, default=1024)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--connections", type=int, help="default: one for each rank")
    parser.add_argument("--no-dcp", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="where to put the files")
    args = parser.parse_args()
    if min(args.shards, args.replicas, args.repeats, args.connections or 1) < 1:
        parser.error("counts must be at least 1")
    print(f"Medians of {args.repeats}", flush=True)

    def run(case: Case, with_dcp: bool = False) -> dict[str, float]:
        figures = measure(case, args.dir, args.repeats)
        report(case, figures, with_dcp and not args.no_dcp)
        return figures

    if args.model:
        connections = args.connections or args.shards * args.replicas
        run(Case(args.model, args.shards, args.replicas, connections), args.model != "uneven")
        return
    run(WITH_DCP, with_dcp=True)
    for case in LARGE:
        run(case)
    report_growth(*map(run, UNEVEN))


if __name__ == "__main__":
    main()
