"""Plots the coordination time of the `8b` workload against the number of ranks."""

import argparse
import math
import statistics
from pathlib import Path

from coordination import Case, measure, measure_dcp, measure_python
from matplotlib import pyplot
from processes import BIN
from table import print_table

RANKS = [64, 256, 1024, 4096, 8192, 16384]
# With fewer, a rank's bytes would outweigh what Python adds.
FEWEST_FOR_PYTHON = 1024
MOST_FOR_DCP = 1024
ESTIMATED_RANKS = 131_072
OURS = {
    "first": "Shardkeep, first save",
    "load": "Shardkeep, first load",
    "unchanged": "Shardkeep, unchanged save",
    "floor": "Floor: connecting and empty calls",
}
RATIOS = {
    "First save, times the floor": ("first", "floor"),
    "First load, times the floor": ("load", "load_floor"),
}
PYTHON = ("One Python rank's own time, first save", "One Python rank's own time, first load")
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
        if seconds:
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
    parser.add_argument("--ranks", type=int, nargs="+", default=RANKS)
    parser.add_argument("--no-dcp", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="where to put the files")
    args = parser.parse_args()
    if args.repeats < 1 or min(args.ranks) < 2:
        parser.error("it takes at least 1 repeat and 2 ranks")
    lines: Lines = {name: {} for name in (*DCP, *OURS.values())}
    beside: Lines = {name: {} for name in (*RATIOS, *PYTHON)}
    for ranks in args.ranks:
        case = Case("8b", ranks, 1, connections=ranks, load_share=1)
        figures = measure(case, args.dir, args.repeats)
        for work, name in OURS.items():
            lines[name][ranks] = figures[f"{work}_seconds"]
        for name, (work, floor) in RATIOS.items():
            beside[name][ranks] = figures[f"{work}_seconds"] / figures[f"{floor}_seconds"]
        if ranks >= FEWEST_FOR_PYTHON:
            beside[PYTHON[0]][ranks], beside[PYTHON[1]][ranks] = measure_python(case, args.dir)
        if ranks <= MOST_FOR_DCP and not args.no_dcp:
            lines[DCP[0]][ranks], lines[DCP[1]][ranks] = measure_dcp(case)
    rows = [["Seconds", *map(str, args.ranks), f"{ESTIMATED_RANKS}, estimated"]]
    for name, seconds in (lines | beside).items():
        rows.append([name, *(f"{seconds[n]:.3f}" if n in seconds else "" for n in args.ranks)])
        has_trend = name in OURS.values() and len(seconds) >= 3
        rows[-1].append(f"{extrapolate(seconds):.0f}" if has_trend else "")
    print_table(rows)
    plot(lines, args.plot)
    print(f"The plot is {args.plot}")


if __name__ == "__main__":
    main()
