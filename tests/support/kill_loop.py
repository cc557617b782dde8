"""Kills ranks and the coordinator with SIGKILL at random moments during a series of saves."""

import collections
import os
import random
import select
import shutil
import time

from service import Job, ask, cli
from soak import SEED

RANKS = 2
KEEP_LAST, KEEP_EVERY = 2, 100
# There are more orders than a launch lives to finish, but few enough for a pipe to hold.
ORDERS = 300


def new_job():
    """A third of the job's state never changes, and its loads pass that part between the ranks."""
    job = Job(RANKS, SHARDKEEP_READ_ONCE="always")
    job.tell("frozen", 7)
    return job


class Record:
    """Records the ranks' orders and answers, outside all processes under test."""

    def __init__(self):
        self.step = self.number = self.acknowledgements = 0
        # For each step: the numbers that may be found there, and the newest acknowledged number.
        self.possible = collections.defaultdict(set)
        self.acknowledged = {}
        self.deleted = set()
        self.reusing = 0

    def plan(self, dice):
        """Returns (step, number) pairs. A third of the saves overwrite the one before."""
        orders, step = [], self.step
        for _ in range(ORDERS):
            self.number += 1
            step += dice.random() < 2 / 3
            orders.append((step, self.number))
        return orders

    def note(self, orders, answers):
        """Records a launch. `answers` has the answers that each rank gave before it died."""
        reached = max(map(len, answers))
        assert reached < len(orders), "the ranks were idle when they were killed"
        for index, (step, number) in enumerate(orders[: reached + 1]):
            heard = {own[index] for own in answers if index < len(own)}
            assert len(heard) <= 1, heard
            if heard == {"saved"}:
                self.acknowledged[step] = number
                self.acknowledgements += 1
            if heard <= {"saved"}:
                self.possible[step].add(number)
            self.step = step
        self.step += self.step in self.deleted

    def check(self, job, run, steps):
        listed = ask("ls", run)["checkpoints"]
        present = [one["step"] for one in listed if one["state"] == "committed"]
        self.reusing += any(one.get("reused_bytes", 0) > 0 for one in listed)
        present += self.deleted
        for step in set(steps) - self.deleted:
            found = job.do("read", run / f"step-{step}")
            if found.isdigit():
                assert int(found) in self.possible[step], f"step {step} holds {found}"
                assert int(found) >= self.acknowledged.get(step, 0), f"step {step} has gone back"
                continue
            assert found.startswith("NOT_FOUND"), found
            pruned = step % KEEP_EVERY and sum(other > step for other in present) >= KEEP_LAST
            assert pruned or step not in self.acknowledged, f"step {step} is lost"


def kill(process):
    assert process.poll() is None, "it had ended by itself"
    process.kill()
    process.wait()


def read_lines(rank, wait):
    """Returns the lines that a rank has written. A rank writes each line whole."""
    ready, _, _ = select.select([rank.stdout], [], [], 100 if wait else 0)
    assert ready or not wait, "the saves have not resumed"
    return os.read(rank.stdout.fileno(), 1 << 20).decode().splitlines() if ready else []


def restart(service, dice, kills):
    kill(service.process)
    lost = dice.random() < 1 / 3
    if lost:
        shutil.rmtree(service.catalog)
    kills["coordinator, with its catalog" if lost else "coordinator"] += 1
    service.start()


def live_one_launch(job, service, run, record, dice, kills, spread_s, delete):
    orders = record.plan(dice)
    for step, number in orders:
        job.tell("number", number)
        job.tell(dice.choice(["save", "async"]), run / f"step-{step}")
    answers = [[] for _ in job.ranks]

    def await_a_save():
        """Waits for a save that ends after now, so that the next kill finds the ranks at work."""
        for own, rank in zip(answers, job.ranks, strict=True):
            own += read_lines(rank, wait=False) + read_lines(rank, wait=True)
            assert set(own) == {"saved"}, own
        # The save that is under way may be reusing the files of this very folder.
        done = min(map(len, answers))
        if (
            dice.random() < 1 / 4
            and 0 < done < len(orders)
            and orders[done - 1][0] < orders[done][0]
        ):
            record.deleted.add(orders[done - 1][0])
            delete(run / f"step-{orders[done - 1][0]}")
        time.sleep(dice.uniform(0, spread_s))

    for _ in range(dice.randrange(3)):
        await_a_save()
        restart(service, dice, kills)
    await_a_save()
    first, *rest = dice.sample(job.ranks, RANKS)
    kill(first)
    kills["rank"] += 1
    if dice.random() < 1 / 4:
        restart(service, dice, kills)
    time.sleep(dice.uniform(0, 0.03))
    for rank in rest:
        kill(rank)
    for own, rank in zip(answers, job.ranks, strict=True):
        own += read_lines(rank, wait=True)
    record.note(orders, answers)


def delete_folder(folder):
    shutil.rmtree(folder, ignore_errors=True)


def run_kill_loop(
    service, run, count, spread_s=0.08, before_launch=lambda kills: None, delete=delete_folder
):
    """Returns the first unused step. Each kill comes up to `spread_s` after a save has ended."""
    dice, record, kills = random.Random(SEED), Record(), collections.Counter()
    with new_job() as job:
        job.save(run, 0)
    record.possible[0].add(0)
    cli("retention", run, "--keep-last", KEEP_LAST, "--keep-every", KEEP_EVERY)
    while kills.total() < count:
        before_launch(kills.total())
        with new_job() as job:
            record.check(job, run, range(max(record.step - 3, 0), record.step + 1))
            live_one_launch(job, service, run, record, dice, kills, spread_s, delete)
    with new_job() as job:
        record.check(job, run, range(record.step + 1))
    print(f"{kills.total()} kills {dict(kills)}, {record.acknowledgements} acknowledged saves")
    print(f"{len(record.deleted)} folders deleted, {record.reusing} listings with reused files")
    assert len(kills) == 3 and record.acknowledgements > 0 and record.reusing > 0
    return record.step + 1
