"""Runs one training job under the same seeded failures with DCP and with the memory tier.

Each side first measures what its saves cost, and then takes the interval that loses the least time.
The *lost time* is the job's whole time, less the time of the same job when nothing is saved and
nothing fails.
"""

import functools
import itertools
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fsspec
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from nodes import Launch
from slow_storage import PLACE
from table import print_table
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaForCausalLM

import shardkeep
from shardkeep._runtime.save_costs import Costs

STEPS, MEAN_TIME_BETWEEN_FAILURES_S, SEED = 120, 40, 0
# One failure in this many takes a node with it. The others take a process.
NODE_FAILURES = 2
# The first two saves of a start allocate their memory, whatever the interval is.
TRIAL_INTERVAL, WARM_UP_SAVES, TIMED_SAVES = 10, 2, 2
TRIAL_STEPS = (WARM_UP_SAVES + TIMED_SAVES + 1) * TRIAL_INTERVAL - 1

Tell = Callable[..., None]


class WithoutSaves:
    def __init__(self, *_: Any) -> None:
        pass

    def restore(self) -> int:
        return 0

    def save(self, step: int) -> None:
        pass


class WithShardkeep:
    def __init__(self, run: str, local: Path, every: int, model: Any, optimizer: Any) -> None:
        self._checkpointer = shardkeep.Checkpointer(
            run, every=every, local=local, durable_every=max(100 // every, 1)
        )
        self._state = {"model": model, "optimizer": optimizer}

    def restore(self) -> int:
        report = self._checkpointer.restore(self._state)
        return report.step or 0 if report else 0

    def save(self, step: int) -> Any:
        return self._checkpointer.save(step, self._state) and self._checkpointer.last_save


class WithDcp:
    def __init__(self, run: str, local: Path, every: int, model: Any, optimizer: Any) -> None:
        self._run, self._every, self._parts = run, every, (model, optimizer)
        # An asynchronous save must not share a process group with training.
        self._group: Any = dist.new_group(backend="gloo")
        self._pending: Any = None

    def restore(self) -> int:
        saved = fsspec.filesystem("s3").glob(f"{self._run}/*/.metadata")
        step = max((int(path.split("/")[-2]) for path in saved), default=0)
        if step:
            model, optimizer = get_state_dict(*self._parts)
            reader = FsspecReader(f"{self._run}/{step}", default_cache_type="none")
            dcp.load({"model": model, "optimizer": optimizer}, storage_reader=reader)
            set_state_dict(*self._parts, model_state_dict=model, optim_state_dict=optimizer)
        return step

    def save(self, step: int) -> Any:
        if step % self._every:
            return None
        if self._pending is not None:
            self._pending.result()
        state = dict(zip(("model", "optimizer"), get_state_dict(*self._parts), strict=True))
        self._pending = dcp.async_save(
            state, checkpoint_id=f"{self._run}/{step}", process_group=self._group
        )
        return self._pending


def train(side: Any, run: str, every: int, steps: int, local: Path, tell: Tell) -> None:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=16_000,
        hidden_size=512,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=8,
    )
    model = LlamaForCausalLM(config)
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters())
    saver = side(run, local, every, model, optimizer)
    report: Tell = tell if dist.get_rank() == 0 else lambda *_: None
    resumed = saver.restore()
    for step in range(resumed + 1, steps + 1):
        began = time.monotonic()
        generator = torch.Generator().manual_seed(step * 100 + dist.get_rank())
        tokens = torch.randint(config.vocab_size, (2, 128), generator=generator)
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        called = time.monotonic()
        if step < steps and (pending := saver.save(step)):
            pending.add_done_callback(lambda _, at=called: report("save", time.monotonic() - at))
        ended = time.monotonic()
        report("step", step, ended - began, loss.item(), ended - called)
    report("end")


def follow(launch: Any, seconds: float) -> list[list[Any]]:
    """Returns what the job says until it ends or the time is up, and then kills it."""
    deadline, heard = time.monotonic() + seconds, []
    while (message := launch.hear(deadline - time.monotonic())) is not None:
        if message[0] == "failed":
            raise SystemExit(message[1])
        heard.append(message)
        if message[0] == "end":
            break
    launch.end()
    return heard


def measure_costs(nodes: list[Any], side: Any) -> Costs:
    """A save's cost includes the time that its background work takes from the next steps."""
    program = functools.partial(
        train, side, f"{PLACE}/trial-{side.__name__}", TRIAL_INTERVAL, TRIAL_STEPS
    )
    heard = follow(Launch(nodes, program), 600)
    steps = [one for one in heard if one[0] == "step"]
    step = statistics.median(one[2] for one in steps[1:])
    timed = steps[(WARM_UP_SAVES + 1) * TRIAL_INTERVAL - 1 :]
    in_the_calls = sum(one[4] for one in timed)
    stall = max(sum(one[2] - step for one in timed), in_the_calls) / TIMED_SAVES
    return Costs(step, stall, [one[1] for one in heard if one[0] == "save"][-1])


def run_under_failures(nodes: list[Any], side: Any, every: int) -> tuple[float, int, list[Any]]:
    """Returns the job's time, its number of failures, and the steps that it has run."""
    dice = random.Random(SEED)
    program = functools.partial(train, side, f"{PLACE}/{side.__name__}", every, STEPS)
    began, steps, next_failure = time.monotonic(), [], 0.0
    for failures in itertools.count():
        next_failure += dice.expovariate(1 / MEAN_TIME_BETWEEN_FAILURES_S)
        heard = follow(Launch(nodes, program), began + next_failure - time.monotonic())
        steps += [one for one in heard if one[0] == "step"]
        if ["end"] in heard:
            return time.monotonic() - began, failures, steps
        node = dice.choice(nodes)
        if dice.randrange(NODE_FAILURES) == 0:
            node.replace()
    raise AssertionError


def compare(nodes: list[Any]) -> None:
    sides = {"DCP": WithDcp, "Shardkeep": WithShardkeep}
    costs = {name: measure_costs(nodes, side) for name, side in sides.items()}
    began = time.monotonic()
    heard = follow(Launch(nodes, functools.partial(train, WithoutSaves, "", 0, STEPS)), 3600)
    undisturbed = time.monotonic() - began
    title = f"{STEPS} steps, a failure every {MEAN_TIME_BETWEEN_FAILURES_S} s"
    rows = [
        [
            title,
            "cost of a save",
            "interval",
            "failures",
            "repeated steps",
            "time",
            "lost",
            "against DCP",
            "last loss",
        ],
        ["undisturbed", "", "", "0", "0", f"{undisturbed:.1f} s", "", "", repr(heard[-2][3])],
    ]
    lost: dict[str, float] = {}
    for name, side in sides.items():
        every = costs[name].best_interval(MEAN_TIME_BETWEEN_FAILURES_S)
        seconds, failures, steps = run_under_failures(nodes, side, every)
        lost[name] = seconds - undisturbed
        rows.append(
            [
                name,
                f"{costs[name].stall:.2f} s",
                str(every),
                str(failures),
                str(len(steps) - STEPS),
                f"{seconds:.1f} s",
                f"{lost[name]:.1f} s",
                f"{lost[name] / lost['DCP']:.2f}",
                repr(steps[-1][3]),
            ]
        )
    print_table(rows)
