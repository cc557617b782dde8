"""Staging and restoring a state on the GPU, beside DCP and a pinned cudaMemcpy."""

import argparse
import shutil
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed.checkpoint as dcp
from table import print_table
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from workloads import training_state

import shardkeep

MODEL = "8b"
RANKS = 8
LIMIT = "Pinned cudaMemcpy"
# This many products of two 8192 x 8192 matrices stand in for a forward and a backward pass.
PRODUCTS = 400

State = dict[str, torch.Tensor]
# The seconds that each repetition took, by mode and then by kind of work.
Times = dict[str, dict[str, list[float]]]


@dataclass
class Mode:
    name: str
    library: Any
    options: dict[str, Any]


def lasting_stager() -> DefaultStager:
    """Returns a pinned, asynchronous stager that keeps its buffers.

    PyTorch 2.11 would otherwise drop them after one use.
    """
    stager: Any = DefaultStager(StagingOptions(use_shared_memory=False))
    stager._state_dict_stager.close = lambda: None
    return cast(DefaultStager, stager)


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def fingerprint(state: State) -> list[int]:
    return torch.stack([one.view(torch.int32).sum() for one in state.values()]).tolist()


class Update(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            torch._foreach_add_(self.param_groups[0]["params"], 1.0)


class Trainer:
    """Holds one rank's part of the state, and runs a step that changes it only at the end."""

    def __init__(self) -> None:
        self.state = {
            name: torch.rand(rows // RANKS, *rest, device="cuda")
            for name, (rows, *rest) in training_state(MODEL).items()
        }
        self.optimizer = Update([torch.nn.Parameter(one) for one in self.state.values()], {})
        self.size_bytes = sum(one.nbytes for one in self.state.values())
        self._matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")

    def step(self, before_update: Callable[[], object] = lambda: None) -> None:
        for _ in range(PRODUCTS):
            torch.mm(self._matrix, self._matrix)
        before_update()
        self.optimizer.step()


def measure_limit(size_bytes: int) -> dict[str, float]:
    host = torch.ones(1 << 30, dtype=torch.uint8, pin_memory=True)
    device = torch.randint(256, host.shape, dtype=torch.uint8, device="cuda")

    def copy(to: torch.Tensor, source: torch.Tensor) -> None:
        for done in range(0, size_bytes, len(host)):
            to[: size_bytes - done].copy_(source[: size_bytes - done], non_blocking=True)

    return {
        "staging": seconds(lambda: copy(host, device)),
        "restoring": seconds(lambda: copy(device, host)),
    }


def measure_mode(mode: Mode, trainer: Trainer, path: Path) -> dict[str, float]:
    # A step before each timed one brings the GPU to its working clock.
    trainer.step()
    saved = fingerprint(trainer.state)
    times: dict[str, float] = {}
    torch.cuda.synchronize()
    start = time.perf_counter()

    def note(what: str) -> None:
        times[what] = time.perf_counter() - start

    response = mode.library.async_save(trainer.state, checkpoint_id=path, **mode.options)
    note("call")
    if isinstance(response, Future):
        if "overlap" not in mode.options:
            note("staging")
        trainer.step()
    else:
        response.staging_completion.add_done_callback(lambda _: note("staging"))
        trainer.step(response.staging_completion.result)
    torch.cuda.synchronize()
    note("delay")
    getattr(response, "upload_completion", response).result()

    times["restoring"] = seconds(lambda: mode.library.load(trainer.state, checkpoint_id=path))
    if fingerprint(trainer.state) != saved:
        raise SystemExit(f"{mode.name} restored another state than it saved")
    shutil.rmtree(path)
    trainer.step()
    times["step"] = seconds(trainer.step)
    times["delay"] -= times["step"]
    return times


def report(times: Times, size_bytes: int) -> None:
    def median(who: str, work: str) -> float:
        return statistics.median(times[who][work][1:])

    def rate(who: str, work: str) -> str:
        if work not in times[who]:
            return ""
        ratio = median(LIMIT, work) / median(who, work)
        return f"{size_bytes / median(who, work) / 1e9:.1f} GB/s ({ratio:.2f}x)"

    rows = [["", "Staging", "Call", "Delay to training", "First delay", "Restoring", "Step"]]
    rows.append([LIMIT, rate(LIMIT, "staging"), "", "", "", rate(LIMIT, "restoring"), ""])
    for who in (who for who in times if who != LIMIT):
        delay = median(who, "delay")
        rows.append(
            [
                who,
                rate(who, "staging"),
                f"{median(who, 'call') * 1e3:.0f} ms",
                f"{delay * 1e3:.0f} ms",
                f"{times[who]['delay'][0]:.1f} s",
                rate(who, "restoring"),
                f"{median(who, 'step') * 1e3:.0f} ms",
            ]
        )
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="/dev/shm", help="best in memory (%(default)s)")
    parser.add_argument("--repeats", type=int, default=5, help="turns after the first (5)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    warnings.filterwarnings("ignore", "torch.distributed is disabled")

    trainer = Trainer()
    modes = [
        Mode("Shardkeep", shardkeep, {}),
        Mode("Shardkeep, overlap", shardkeep, {"overlap": trainer.optimizer}),
        Mode("Shardkeep, gpu_snapshot", shardkeep, {"gpu_snapshot": True}),
        Mode("DCP, DefaultStager", dcp, {"async_stager": lasting_stager()}),
    ]
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: "
        f"{trainer.size_bytes / 1e9:.2f} GB in {len(trainer.state)} tensors, saved in "
        f"{options.folder}. Medians of {options.repeats}, from the second save on."
    )
    times: Times = defaultdict(lambda: defaultdict(list))

    def record(who: str, turn: dict[str, float]) -> None:
        for work, taken in turn.items():
            times[who][work].append(taken)

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        # Measure one mode at a time: a change of mode frees or allocates the snapshot on the GPU.
        for mode in modes:
            for _ in range(1 + options.repeats):
                record(LIMIT, measure_limit(trainer.size_bytes))
                record(mode.name, measure_mode(mode, trainer, Path(folder, "step")))
            report(times, trainer.size_bytes)


if __name__ == "__main__":
    main()
