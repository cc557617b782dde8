"""Moving bytes through the Python API, beside DCP and the machine's limits, taking turns."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import workloads
from processes import BIN, HERE, running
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

LIBRARIES = ["Shardkeep", "DCP", "DCP, 4 threads"]
TITLES = {
    "save": "durable save",
    "load": "cold load",
    "reshard": "cold load, other cut",
    "stall": "stall of async_save",
    "loop": "speed of a Python loop",
}

# By who, then by work.
Figures = dict[str, dict[str, float]]
# Given who and an action, has all ranks carry it out. Returns their largest answer.
Ask = Callable[[str, str], float]


def evict(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def remove(folder: Path) -> None:
    shutil.rmtree(folder)
    os.sync()


@contextmanager
def ranks_with(state: str, path: Path | str) -> Iterator[Ask]:
    """They find no coordinator, and so start their own, as a user's do."""
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store")
        command = sys.executable, HERE / "torch_rank.py", state, store
        variables = {"WORLD_SIZE": RANKS, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
        variables |= {"SHARDKEEP_ADDRESS": "", "SHARDKEEP_HOST": "127.0.0.1"}
        ranks = [stack.enter_context(running(*command, RANK=r, **variables)) for r in range(RANKS)]

        def ask(who: str, action: str) -> float:
            for rank in ranks:
                rank.tell(f"{who};{action};{path}")
            return max(float(rank.read_line()) for rank in ranks)

        yield ask


def library_turn(ask: Ask, who: str, actions: list[str], path: Path) -> dict[str, float]:
    figures = {}
    for action in actions:
        evict(path)
        figures[action] = ask(who, action)
    remove(path)
    return figures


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


def medians(turn: Callable[[], Figures], repeats: int) -> Figures:
    turn()  # It warms everything up.
    turns = [turn() for _ in range(repeats)]
    return {
        who: {work: statistics.median(one[who][work] for one in turns) for work in works}
        for who, works in turns[0].items()
    }


def report(title: str, seconds: Figures, show: Callable[[float], str]) -> None:
    works = list(seconds["Shardkeep"])
    rows = [[title, *(TITLES[work] for work in works)]]
    rows += [[who, *(show(of[w]) if w in of else "" for w in works)] for who, of in seconds.items()]
    others: dict[str, list[dict[str, float]]] = defaultdict(list)
    for who in list(seconds)[1:]:
        others[who.split(",")[0]].append(seconds[who])
    for other, settings in others.items():
        rows.append([f"Speed against the best {other}"])
        for work in works:
            best = min((one[work] for one in settings if work in one), default=0)
            rows[-1].append(f"{best / seconds['Shardkeep'][work]:.2f} x" if best else "")
    print_table(rows)


def large(path: Path, repeats: int) -> None:
    def turn() -> Figures:
        actions = ["save", "load", "reshard"]
        figures = {who: library_turn(ask, who, actions, path) for who in LIBRARIES}
        name = "fio, {}, {} jobs, depth {}, {}"
        return figures | {name.format(*fio): fio_turn(*fio, path) for fio in FIO}

    gigabytes = workloads.size_bytes(MODEL) / 1e9
    with ranks_with(MODEL, path) as ask:
        seconds = medians(turn, repeats)
    report(f"{MODEL}, {gigabytes:.1f} GB", seconds, lambda taken: f"{gigabytes / taken:.2f} GB/s")


def background_turn(ask: Ask, action: str, path: Path) -> Figures:
    libraries = ["Shardkeep", "DCP", "DCP, DefaultStager"]
    return {who: library_turn(ask, who, [action], path) for who in libraries}


def stall(path: Path, repeats: int) -> None:
    def turn() -> Figures:
        return background_turn(ask, "stall", path) | {"memcpy": {"stall": ask("", "memcpy")}}

    with ranks_with(MODEL, path) as ask:
        seconds = medians(turn, repeats)
    report(MODEL, seconds, lambda taken: f"{taken:.3f} s")


def loop(path: Path, repeats: int) -> None:
    with ranks_with(MODEL, path) as ask:
        shares = medians(lambda: background_turn(ask, "loop", path), repeats)
    print_table([[MODEL, TITLES["loop"]], *([w, f"{of['loop']:.0%}"] for w, of in shares.items())])


def tiny(path: Path, repeats: int) -> None:
    def turn() -> Figures:
        works = {"Shardkeep": ["save", "load"], "DCP": ["save", "load"]}
        works |= {"DCP, 4 threads": ["save"], "DCP, cached plan": ["save"]}
        return {who: library_turn(ask, who, actions, path) for who, actions in works.items()}

    for state, title in (("tiny whole", "whole on each rank"), ("tiny cut", "as DTensors")):
        with ranks_with(state, path) as ask:
            seconds = medians(turn, repeats)
        report(f"20,000 tensors of 4 KB, {title}", seconds, lambda taken: f"{taken:.3f} s")


PARTS = {"large": large, "stall": stall, "loop": loop, "tiny": tiny}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench io", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="a folder on the disk to test")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    args.dir.mkdir(parents=True, exist_ok=True)
    print(f"{RANKS} ranks, medians of {args.repeats}", flush=True)
    with tempfile.TemporaryDirectory(dir=args.dir.resolve()) as folder:
        for part in [args.only] if args.only else PARTS:
            PARTS[part](Path(folder, "step-1"), args.repeats)


if __name__ == "__main__":
    main()
