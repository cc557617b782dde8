"""Kills ranks, whole nodes and the coordinator of a job that saves to the memory tier at each step.

SHARDKEEP_ROUNDS sets the number of kills, and SHARDKEEP_SEED the seed.
"""

import collections
import functools
import itertools
import logging
import os
import random
import sys
import time
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from network import HOST, make_switch, run_on_own_switch
from nodes import Launch, some_nodes
from service import Service, cli
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import shardkeep

ROWS, COLUMNS = 120, 4099
# This holds two generations on two nodes, and a flush beside them.
BUDGET_BYTES = 7 * ROWS * COLUMNS * 2


def test_no_replicated_step_is_lost(tmp_path):
    print(run_on_own_switch(__file__, tmp_path))


def numbers_of(tag):
    """A tag is the number of a launch and a step. It decides every byte of the state."""
    generator = torch.Generator().manual_seed(tag[0] * 100_000 + tag[1])
    return torch.rand(ROWS, COLUMNS, generator=generator).chunk(dist.get_world_size())[
        dist.get_rank()
    ]


def train(run, launch, local, tell):
    warnings.simplefilter("ignore", shardkeep.CheckpointWarning)
    logging.disable()
    shard = numbers_of((0, 0)).zero_()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    state = {"w": DTensor.from_local(shard, mesh, [Shard(0)]), "tag": (0, 0)}
    checkpointer = shardkeep.Checkpointer(
        run, local=local, durable_every=5, keep_last=2, local_budget=BUDGET_BYTES
    )
    report = checkpointer.restore(state)
    if report:
        assert report.step == state["tag"][1] and torch.equal(shard, numbers_of(state["tag"]))
    tell("resumed", state["tag"], report and report.bytes_read, report and report.warnings)

    def tell_level(save):
        if save.level is not None:
            tell(save.level, (launch, save.step))

    for step in itertools.count(state["tag"][1] + 1):
        state["tag"] = launch, step
        shard.copy_(numbers_of(state["tag"]))
        checkpointer.save(step, state)
        checkpointer.last_save.add_done_callback(tell_level)


def survives(holders, names):
    pairs = (
        (name, holders[(i + len(holders) // 2) % len(holders)]) for i, name in enumerate(holders)
    )
    return all(set(pair) & set(names) for pair in pairs)


class History:
    """What the ranks have reported, and so what the next resume owes."""

    def __init__(self):
        self.counts = collections.Counter()
        # For each launch, the tag that it resumed from.
        self.parents = {}
        self.last_to_save = 0
        self.replicated_step = 0
        # The nodes of the launch that replicated that step, and of each launch since.
        self.layouts = []

    def includes(self, launch, tag):
        """Returns whether the history of `launch` has the tag."""
        last_step = float("inf")
        while launch > tag[0]:
            launch, last_step = self.parents[launch]
        return launch == tag[0] and tag[1] <= last_step

    def resumed(self, launch, names, answers):
        [tag] = {tuple(tag) for _, tag, _, _ in answers}
        later = [one for one in self.parents if one >= self.last_to_save]
        assert not later or any(self.includes(one, tag) for one in later), f"{tag} was rolled back"
        self.parents[launch] = tag
        if all(survives(holders, names) for holders in self.layouts):
            assert tag[1] >= self.replicated_step, f"{tag} is older than {self.replicated_step}"
            self.counts["resumes that owed a replicated step"] += bool(self.layouts)
        elif tag[1] < self.replicated_step:
            assert tag == (0, 0) or answers[0][3], "the job has fallen back without a warning"
            self.counts["fallbacks after both holders were lost"] += 1
            self.replicated_step, self.layouts = 0, []
        self.counts["resumes that read the store"] += any(answer[2] for answer in answers)
        self.layouts += [names] if self.layouts else []

    def hear(self, message, names):
        kind, tag = message[:2]
        if kind in ("local", "replicated", "durable"):
            self.last_to_save = tag[0]
        if kind == "replicated" and tag[1] >= self.replicated_step:
            self.replicated_step, self.layouts = tag[1], [names]


def kill_once(number, dice, layout, service, history):
    """Runs one launch until it is killed."""
    names = list(dict.fromkeys(node.name for node in layout))
    is_private = dice.random() < 0.5
    program = functools.partial(train, service.root / "run", number)
    launch = Launch(layout, program, SHARDKEEP_ADDRESS="" if is_private else service.address)
    heard, answers = [], []

    def listen(until):
        while not until(heard):
            message = launch.hear()
            assert message and message[0] != "failed", message and message[1]
            (answers if message[0] == "resumed" else heard).append(message)

    try:
        listen(lambda _: len(answers) == len(layout))
        history.resumed(number, names, answers)
        # One launch in five is killed during its first save, which also records its start.
        if dice.random() < 0.8:
            listen(len)
        time.sleep(dice.uniform(0, 0.15 if heard else 0.04))
        kind = dice.choice(["a rank", "a node", "a node", "two nodes", "the coordinator"])
        history.counts[f"kills of {kind}"] += 1
        lost = dice.sample(list(dict.fromkeys(layout)), {"a node": 1, "two nodes": 2}.get(kind, 0))
        launch.kill([rank for rank, node in enumerate(layout) if node in lost])
        if kind == "a rank":
            launch.kill([dice.randrange(len(layout))])
        elif kind == "the coordinator" and is_private:
            launch.kill_private_coordinator()
        elif kind == "the coordinator":
            service.process.kill()
            service.process.wait()
            service.start()
            heard += iter(lambda: launch.hear(0), None)
            before = len(heard)
            # The job rides out the restart of a deployed coordinator.
            listen(lambda _: len(heard) > before + 2 * len(layout))
        # The other ranks go on for a moment, as they do until a launcher notices.
        time.sleep(dice.uniform(0, 0.05))
    finally:
        heard += launch.end()
    for message in heard:
        history.hear(message, names)
    for node in layout:
        assert (
            sum(one.stat().st_size for one in node.folder.rglob("*") if one.is_file())
            <= BUDGET_BYTES
        )
    for node in lost:
        node.replace()


def main(folder):
    make_switch()
    dice, history = random.Random(int(os.environ.get("SHARDKEEP_SEED", 1))), History()
    (folder / "token").write_text(os.urandom(16).hex())
    os.environ["SHARDKEEP_TOKEN_FILE"] = str(folder / "token")
    with (
        some_nodes(4) as nodes,
        Service(folder, "--token-file", folder / "token", host=HOST) as service,
    ):
        layout = nodes
        for number in range(1, int(os.environ.get("SHARDKEEP_ROUNDS", 12)) + 1):
            if dice.random() < 0.4:
                chosen = dice.sample(nodes, dice.choice([2, 3, 4, 4]))
                layout = [
                    chosen[rank % len(chosen)] for rank in range(dice.randint(len(chosen), 4))
                ]
            kill_once(number, dice, layout, service, history)
        for checkpoint in (service.root / "run").glob("step-*/.metadata"):
            cli("verify", checkpoint.parent)
    assert history.counts["resumes that owed a replicated step"] > 0
    print("done:", dict(sorted(history.counts.items())))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
