"""Moving bytes: durable saves and cold loads, beside DCP and fio, taking turns."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import workloads
from processes import BIN, HERE, Process, coordinator, running
from table import print_table

MODEL = "small"
RANKS = 2
# Engine, jobs, depth, block size.
FIO = [
    ("io_uring", 2, 4, "8M"),
    ("libaio", 2, 8, "4M"),
    ("psync", 1, 1, "4M"),
    ("psync", 16, 1, "4M"),
]

# By who, then by work: the seconds of each turn.
Times = dict[str, dict[str, list[float]]]


def evict(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def remove(folder: Path) -> None:
    shutil.rmtree(folder)
    os.sync()


def time_ranks(ranks: list[Process], action: str, path: Path) -> float:
    start = time.perf_counter()
    for rank in ranks:
        rank.tell(f"{action} {path}")
    for rank in ranks:
        rank.read_line()
    return time.perf_counter() - start


def library_turn(ranks: list[Process], save: str, path: Path) -> dict[str, float]:
    seconds = {"save": time_ranks(ranks, save, path)}
    for load in ("load", "reshard"):
        evict(path)
        seconds[load] = time_ranks(ranks, load, path)
    remove(path)
    return seconds


def fio_turn(engine: str, jobs: int, depth: int, block: str, path: Path) -> dict[str, float]:
    """Seconds for the workload's bytes, at the rate that fio reports."""
    size = workloads.size_bytes(MODEL)
    path.mkdir()
    seconds = {}
    for work, direction in (("save", "write"), ("load", "read")):
        flags = (
            f"--name=limit --rw={direction} --ioengine={engine} --numjobs={jobs} --iodepth={depth} "
            f"--bs={block} --size={size // jobs >> 23 << 23} --direct=1 --end_fsync=1 "
            "--group_reporting --output-format=json"
        )
        # Buffers in huge pages, which Shardkeep uses too, can double fio's rate.
        environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        output = subprocess.check_output(["fio", *flags.split()], cwd=path, env=environment)
        seconds[work] = size / json.loads(output)["jobs"][0][direction]["bw_bytes"]
    remove(path)
    return seconds


def start_ranks(stack: ExitStack, *command: object, **variables: object) -> list[Process]:
    ranks = [
        stack.enter_context(running(*command, RANK=rank, WORLD_SIZE=RANKS, **variables))
        for rank in range(RANKS)
    ]
    for rank in ranks:
        rank.read_line()
    return ranks


def measure(folder: Path, repeats: int) -> Times:
    times: Times = defaultdict(lambda: defaultdict(list))
    path = folder / "step-1"
    with ExitStack() as stack:
        address = stack.enter_context(coordinator(folder)).read_address()
        ours = start_ranks(
            stack,
            BIN / "io_rank",
            workloads.write_json(MODEL, folder),
            SHARDKEEP_ADDRESS=address,
            SHARDKEEP_LAUNCH="bench",
        )
        peer = start_ranks(
            stack,
            sys.executable,
            HERE / "torch_rank.py",
            MODEL,
            folder / "store",
            OMP_NUM_THREADS=1,
            GLOO_SOCKET_IFNAME="lo",
        )
        for turn in range(repeats + 1):
            results = {
                "Shardkeep": library_turn(ours, "save", path),
                "DCP": library_turn(peer, "save", path),
                "DCP, 4 threads": library_turn(peer, "save-4-threads", path),
            } | {"fio {}, {} jobs, depth {}, {}".format(*fio): fio_turn(*fio, path) for fio in FIO}
            if turn == 0:  # It warms everything up.
                continue
            for who, seconds in results.items():
                for work in seconds:
                    times[who][work].append(seconds[work])
    return times


def report(times: Times) -> None:
    gigabytes = workloads.size_bytes(MODEL) / 1e9
    works = {"save": "durable save", "load": "cold load", "reshard": "cold load, other cut"}
    rates = {
        who: {work: gigabytes / statistics.median(turns) for work, turns in of_work.items()}
        for who, of_work in times.items()
    }
    rows = [["GB/s", *works.values()]]
    for who, rate in rates.items():
        rows.append([who, *(f"{rate[work]:.2f}" if work in rate else "" for work in works)])
    for other in ("fio", "DCP"):
        rows.append([f"Shardkeep / best {other}"])
        for work in works:
            best = max(rate.get(work, 0) for who, rate in rates.items() if who.startswith(other))
            rows[-1].append(f"{rates['Shardkeep'][work] / best:.2f} x" if best else "")
    print(f"{MODEL}: {gigabytes:.1f} GB on {RANKS} ranks, median of {len(times['DCP']['save'])}")
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench io", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="a folder on the disk to test")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.dir.resolve()) as folder:
        report(measure(Path(folder), args.repeats))


if __name__ == "__main__":
    main()
