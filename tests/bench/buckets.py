"""Saving to and loading from MinIO on loopback, beside DCP and s5cmd, taking turns."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import workloads
from data import RANKS, Ask, Figures, medians, ranks_with, report
from object_servers import BUCKET, TOOLS, Minio, settings_for
from processes import BIN, HERE, running

MODEL = "shallow"
PLACE = f"s3://{BUCKET}/run/step-1"
LIBRARIES = ["Shardkeep", "DCP with s3fs", "DCP with s3fs, 8 threads"]
LIBRARIES += ["DCP with s3torchconnector", "DCP with s3torchconnector, 8 threads"]
# The parts in flight for each file, and their size in MiB. The first pair is s5cmd's default.
S5CMD = [(5, 50), (16, 8), (8, 32)]


def s5cmd(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run([TOOLS / "s5cmd", "--log", "error", *map(str, words)], check=True)
    return time.perf_counter() - start


def clear() -> None:
    s5cmd("rm", f"s3://{BUCKET}/run/*")
    os.sync()


def s5cmd_turn(parts: int, mebibytes: int, memory: Path) -> dict[str, float]:
    """Moves one file for each rank, from and to a folder in memory."""
    flags = "cp", "--concurrency", parts, "--part-size", mebibytes
    seconds = {"save": s5cmd(*flags, memory / "*", f"{PLACE}/")}
    for file in memory.iterdir():
        file.unlink()
    seconds["load"] = s5cmd(*flags, f"{PLACE}/*", f"{memory}/")
    clear()
    return seconds


def turn(ask: Ask, memory: Path) -> Figures:
    figures = {}
    for who in LIBRARIES:
        figures[who] = {action: ask(who, action) for action in ("save", "load", "reshard")}
        clear()
    for parts, size in S5CMD:
        figures[f"s5cmd, {parts} parts of {size} MiB"] = s5cmd_turn(parts, size, memory)
    return figures


def measure(server: Minio, delay_s: float, memory: Path, repeats: int) -> None:
    with ExitStack() as stack:
        endpoint = server.endpoint
        if delay_s:
            proxy = running(sys.executable, HERE / "delay_proxy.py", server.ports[0], delay_s)
            endpoint = stack.enter_context(proxy).read_address()
        os.environ.update(settings_for(endpoint), S3_ENDPOINT_URL=endpoint)
        ask = stack.enter_context(ranks_with(MODEL, PLACE))
        seconds = medians(lambda: turn(ask, memory), repeats)
    title = f"{workloads.size_bytes(MODEL) / 1e9:.2f} GB, {delay_s * 1000:.0f} ms added"
    report(title, seconds, lambda taken: f"{taken:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench buckets", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--delay-ms", type=float, nargs="+", default=[0, 30])
    parser.add_argument("--dir", type=Path, default=BIN.parent, help="where MinIO keeps its files")
    args = parser.parse_args()
    print(f"{RANKS} ranks, medians of {args.repeats}", flush=True)
    with (
        tempfile.TemporaryDirectory(dir=args.dir.resolve()) as disk,
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        Minio(Path(disk)) as server,
    ):
        for rank in range(RANKS):
            Path(memory, f"rank-{rank}").write_bytes(
                os.urandom(workloads.size_bytes(MODEL) // RANKS)
            )
        for delay_ms in args.delay_ms:
            measure(server, delay_ms / 1000, Path(memory), args.repeats)


if __name__ == "__main__":
    main()
