"""Plots the coordination time of the `8b` workload against the number of ranks."""

import argparse
import math
import statistics
from pathlib import Path

from coordination import Case, measure, measure_dcp
from matplotlib import pyplot
from processes import BIN
from table import print_table

RANKS = [64, 256, 1024, 4096, 8192, 16384]
RANKS_PER_CONNECTION = 8
MOST_FOR_DCP = 1024
ESTIMATED_RANKS = 131_072
OURS = {"first": "Shardkeep, first save", "unchanged": "Shardkeep, unchanged", "floor": "Floor"}
DCP = ("DCP, first plan", "DCP, cached plan")

# By line, then by ranks: seconds.
Lines = dict[str, dict[int, float]]


def extrapolate(seconds: dict[int, float]) -> float:
    """Along the power law through the three largest jobs, but no slower than the job grows."""
    largest = sorted(seconds)[-3:]
    logs = [math.log(ranks) for ranks in largest], [math.log(seconds[ranks]) for ranks in largest]
    power = max(statistics.linear_regression(*logs).slope, 1)
    return seconds[largest[-1]] * math.pow(ESTIMATED_RANKS / largest[-1], power)


def plot(lines: Lines, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shardkeep"})
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for name, seconds in lines.items():
        axes.loglog(list(seconds), list(seconds.values()), marker="o", label=name)
    axes.set_xticks(RANKS, [f"{ranks:,}" for ranks in RANKS])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set(xlabel="Ranks", ylabel="Seconds")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench scale", description=__doc__)
    parser.add_argument("--plot", type=Path, default=BIN.parent / "coordination.svg")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="where to put the files")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    lines: Lines = {name: {} for name in (*DCP, *OURS.values())}
    for ranks in RANKS:
        case = Case("8b", ranks, 1, ranks // RANKS_PER_CONNECTION)
        figures = measure(case, args.dir, args.repeats)
        for work, name in OURS.items():
            lines[name][ranks] = figures[f"{work}_seconds"]
        if ranks <= MOST_FOR_DCP:
            lines[DCP[0]][ranks], lines[DCP[1]][ranks] = measure_dcp(case)
    rows = [["Seconds", *map(str, RANKS), f"{ESTIMATED_RANKS}, estimated"]]
    for name, seconds in lines.items():
        rows.append([name, *(f"{seconds[n]:.3f}" if n in seconds else "" for n in RANKS)])
        rows[-1].append("" if name in DCP else f"{extrapolate(seconds):.0f}")
    print_table(rows)
    plot(lines, args.plot)
    print(f"The plot is {args.plot}")


if __name__ == "__main__":
    main()
