"""What counting NaNs and infinities adds to a save.

A save counts them in floating-point tensors only. So the same memory, viewed as integers of the
same width, gives a save that differs in nothing else.
"""

import argparse
import math
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import torch
from table import print_table

import shardkeep

TENSOR_BYTES = 32 << 20
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def timed_save(state: dict[str, torch.Tensor], run: Path) -> tuple[float, float]:
    """The processor time of all of this process's threads, and the wall time."""
    processor, wall = time.process_time(), time.perf_counter()
    shardkeep.save(state, checkpoint_id=run / "step-1")
    taken = time.process_time() - processor, time.perf_counter() - wall
    shutil.rmtree(run / "step-1")
    return taken


def summary(ratios: list[float]) -> str:
    """The mean of the paired ratios, with two standard errors."""
    error = 2 * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return f"{statistics.mean(ratios) - 1:+.1%} +- {error:.1%}"


def measure(dtype: torch.dtype, fill: float, size_bytes: int, pairs: int, run: Path) -> list[str]:
    one = torch.randn(TENSOR_BYTES // dtype.itemsize).add_(fill).to(dtype)
    counted = {str(i): one.clone() for i in range(size_bytes // TENSOR_BYTES)}
    plain = {name: tensor.view(INTEGERS[dtype.itemsize]) for name, tensor in counted.items()}
    timed_save(counted, run)
    with_count: list[tuple[float, float]] = []
    without: list[tuple[float, float]] = []
    for pair in range(pairs):
        for is_counted in (pair % 2 == 0, pair % 2 == 1):
            taken = timed_save(counted if is_counted else plain, run)
            (with_count if is_counted else without).append(taken)
    row = [str(dtype).removeprefix("torch."), "all NaN" if math.isnan(fill) else "finite"]
    for clock in (0, 1):
        ratios = [a[clock] / b[clock] for a, b in zip(with_count, without, strict=True)]
        row += [f"{statistics.median(b[clock] for b in without):.3f} s", summary(ratios)]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--folder", type=Path, default=Path("build"), help="on the disk to use")
    flags = parser.parse_args()
    cases = [
        (one, 0.0) for one in (torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.float64)
    ]
    rows = [["dtype", "numbers", "processor", "added", "wall", "added"]]
    with tempfile.TemporaryDirectory(dir=flags.folder) as run:
        for dtype, fill in [*cases, (torch.bfloat16, math.nan)]:
            rows.append(measure(dtype, fill, int(flags.gigabytes * 1e9), flags.pairs, Path(run)))
    print_table(rows)


if __name__ == "__main__":
    main()
