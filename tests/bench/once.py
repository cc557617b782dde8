"""Moving each byte once: incremental saves, and loads that read storage once, beside DCP."""

import argparse
import json
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from non_finite import summary
from processes import BIN, HERE, running
from slow_storage import PLACE, nodes, slow_bucket
from table import print_table

RANK = HERE / "once_rank.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAVES, PAIRS, REPLICAS = 24, 15, 8
CHANGING_BYTES, REPLICA_BYTES = 1 << 30, 48 << 23


def lora(folder: Path) -> None:
    with running(sys.executable, RANK, "lora", MODEL, folder, SAVES) as process:
        saves = json.loads(process.read_line())
    rows = [
        [f"LoRA on {MODEL}", "changed", "Shardkeep wrote", "DCP wrote", "Shardkeep", "DCP", "speed"]
    ]
    parts = {f"save {n}": saves[n - 1 : n] for n in (1, 2, 3, 4)} | {
        f"mean of saves 4-{SAVES}": saves[3:]
    }
    for title, some in parts.items():
        mean = {name: statistics.mean(one[name] for one in some) for name in some[0]}
        best = min(mean["DCP"], mean["DCP, 4 threads"])
        sizes = [f"{mean[name] / 1e6:.2f} MB" for name in rows[0][1:4]]
        rows.append(
            [
                title,
                *sizes,
                f"{mean['Shardkeep']:.3f} s",
                f"{best:.3f} s",
                f"{best / mean['Shardkeep']:.1f} x",
            ]
        )
    print_table(rows)


def changing(folder: Path) -> None:
    times: dict[str, list[float]] = {"auto": [], "never": []}
    with ExitStack() as stack:
        savers = {
            mode: stack.enter_context(
                running(
                    sys.executable,
                    RANK,
                    "changing",
                    folder / mode,
                    CHANGING_BYTES,
                    SHARDKEEP_INCREMENTAL=mode,
                )
            )
            for mode in times
        }
        for pair in range(PAIRS + 1):
            for mode in sorted(savers, reverse=pair % 2 == 1):
                savers[mode].tell("")
                times[mode].append(float(savers[mode].read_line()))
    ratios = [on / off for on, off in zip(times["auto"][1:], times["never"][1:], strict=True)]
    print_table(
        [
            [f"Everything changes, {PAIRS} pairs", "processor time, not incremental", "added"],
            [
                f"{CHANGING_BYTES / 1e9:.2f} GB",
                f"{statistics.median(times['never']):.3f} s",
                summary(ratios),
            ],
        ]
    )


def read_once(folder: Path) -> None:
    def job(who: str, action: str, count: int, mode: str = "auto") -> list[list[float]]:
        command = RANK, "replica", who, action, f"{PLACE}/{who}/step-1", REPLICA_BYTES
        with nodes(count, *command, SHARDKEEP_READ_ONCE=mode) as ranks:
            return [json.loads(rank.read_line()) for rank in ranks]

    with slow_bucket(folder):
        for who in ("Shardkeep", "DCP"):
            job(who, "save", 2)
        loads = {
            "Shardkeep": job("Shardkeep", "load", REPLICAS),
            "Shardkeep, SHARDKEEP_READ_ONCE=never": job("Shardkeep", "load", REPLICAS, "never"),
            "DCP with s3fs": job("DCP", "load", REPLICAS),
        }
    title = f"{REPLICAS} replicas of {REPLICA_BYTES / 1e6:.0f} MB, storage at 100 MB/s"
    rows = [[title, "load", "from storage", "from peers", "Shardkeep's speed"]]
    for who, ranks in loads.items():
        seconds, *sizes = zip(*ranks, strict=True)
        moved = [f"{sum(one) / 1e6:.0f} MB" if sum(sizes[0]) else "" for one in sizes]
        rows.append(
            [
                who,
                f"{max(seconds):.1f} s",
                *moved,
                f"{max(seconds) / max(loads['Shardkeep'])[0]:.1f} x",
            ]
        )
    print_table(rows)


PARTS = {"lora": lora, "changing": changing, "read-once": read_once}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench once", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="a folder on the disk to test")
    args = parser.parse_args()
    for part in [args.only] if args.only else PARTS:
        with tempfile.TemporaryDirectory(dir=args.dir.resolve()) as folder:
            PARTS[part](Path(folder))


if __name__ == "__main__":
    main()
