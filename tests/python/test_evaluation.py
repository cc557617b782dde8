"""Following a run, leases and scores."""

import os
import subprocess
import threading
import time

import pytest
import ranks
import torch
from programs import BIN
from service import ask, cli, eventually

import shardkeep as dcp

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning")


@pytest.fixture
def run(tmp_path):
    dcp.set_retention(tmp_path / "run", keep_last=1)
    return tmp_path / "run"


def save(run, *steps, size=4):
    for step in steps:
        dcp.save({"w": torch.full((size,), step)}, checkpoint_id=run / f"step-{step}")


def expect_steps(run, expected):
    def steps():
        return sorted(int(path.name[5:]) for path in run.glob("step-*"))

    eventually(lambda: steps() == expected, seconds=20)


def test_a_slow_evaluator_loses_no_checkpoint_to_the_retention(run):
    save(run, 0)
    seen = []
    with dcp.follow(run, timeout_s=0) as checkpoints:
        save(run, 1, 2, 3, 4)
        for checkpoint in checkpoints:
            if checkpoint.step <= 4:
                save(run, checkpoint.step + 4)
            assert checkpoint.protected and checkpoint.clean
            seen.append(dcp.read(checkpoint)["w"][0].item())
    assert seen == list(range(1, 9))
    save(run, 9)
    expect_steps(run, [9])
    assert not list(run.rglob(".shardkeep-lease*")) and not list(run.glob(".shardkeep-follow*"))


def test_the_one_in_hand_and_the_newest_that_wait_are_kept(run):
    with dcp.follow(run, max_waiting=2) as checkpoints:
        save(run, 1)
        assert next(checkpoints).step == 1
        save(run, 2, 3, 4, 5)
        expect_steps(run, [1, 4, 5])
        assert "a reader holds a lease" in cli("rm", run / "step-1", status=1).stderr
        assert "leased" in cli("ls", run).stdout
        assert next(checkpoints).step == 4
        cli("gc", run)
        expect_steps(run, [4, 5])


def test_it_takes_what_is_there_only_when_asked_and_each_version_once(tmp_path):
    save(tmp_path, 1, 2, 3)
    (tmp_path / "latest").symlink_to("step-3")
    assert list(dcp.follow(tmp_path, timeout_s=0)) == []
    assert [os.path.basename(one) for one in dcp.follow(tmp_path, after=1, timeout_s=0)] == [
        "step-2",
        "step-3",
    ]
    checkpoints = dcp.follow(tmp_path / "not yet")
    ids = set()
    for _ in range(2):
        threading.Timer(0.05, save, (tmp_path / "not yet", 1)).start()
        ids.add(next(checkpoints).id)
    assert len(ids) == 2
    with pytest.raises(dcp.CheckpointError, match="itself a checkpoint"):
        dcp.follow(tmp_path / "step-1")


def hold_for_ever(run, holding):
    checkpoints = dcp.follow(run, after=0, lease_s=1)
    next(checkpoints)
    holding.set()
    time.sleep(100)


def test_a_lease_is_renewed_expires_with_its_holder_and_leaves_a_pin_alone(run):
    save(run, 1)
    holding = ranks._CONTEXT.Event()
    evaluator = ranks._CONTEXT.Process(target=hold_for_ever, args=(run, holding))
    evaluator.start()
    try:
        assert holding.wait(100)
        first = set(run.glob("step-1/.shardkeep-lease*"))
        eventually(lambda: set(run.glob("step-1/.shardkeep-lease*")) - first)
        save(run, 2, 3)
        expect_steps(run, [1, 2, 3])
        dcp.pin(run / "step-2")
    finally:
        evaluator.kill()
        evaluator.join()
    eventually(
        lambda: cli("gc", run)
        and not (run / "step-1").exists()
        and not list(run.glob(".shardkeep-f*"))
    )
    assert [one.step for one in dcp.follow(run, after=0, timeout_s=0)] == [2, 3]
    save(run, 4)
    expect_steps(run, [2, 4])


def test_keep_best_ranks_by_the_scores_that_come_later(run):
    dcp.set_retention(run, keep_last=1, keep_best=1, metric="accuracy", maximize=True)
    with dcp.follow(run, timeout_s=0) as checkpoints:
        save(run, 1, 2, 3, 4)
        for checkpoint in checkpoints:
            checkpoint.score({"eval/loss": 0.5}, accuracy=torch.tensor(-abs(checkpoint.step - 2.0)))
    save(run, 5)
    expect_steps(run, [2, 5])
    assert ask("ls", run)["checkpoints"][0]["scores"] == {"accuracy": 0, "eval/loss": 0.5}
    cli("score", run / "step-5", "accuracy=0.75")
    assert "accuracy=0.75" in cli("ls", run).stdout
    assert "accuracy = 0.75" in cli("show", run / "step-5").stdout
    save(run, 6)
    expect_steps(run, [5, 6])


def test_a_score_belongs_to_the_version_that_was_loaded(run):
    save(run, 1)
    report = dcp.load({"w": torch.zeros(4, dtype=torch.int64)}, checkpoint_id=run / "step-1")
    dcp.set_scores(report.path, {"loss": 1}, id=report.id)
    save(run, 1)
    with pytest.raises(dcp.CheckpointError, match="replaced or removed") as raised:
        dcp.set_scores(report.path, {"loss": 2}, id=report.id)
    assert raised.value.code == "NOT_FOUND"
    cli("score", run / "step-1", "loss=2", "--id", report.id, status=1)
    cli("score", run / "step-1", "loss", status=2)
    assert ask("ls", run)["checkpoints"][0]["scores"] == {} and len(os.listdir(run / "step-1")) == 2


def test_loads_and_verifies_beside_a_job_that_keeps_one_checkpoint(run):
    size, done = 1 << 18, threading.Event()

    def train():
        for step in range(1, 10**6):
            save(run, step, size=size)
            if done.is_set():
                return

    save(run, 0, size=size)
    (trainer := threading.Thread(target=train)).start()
    steps = set()
    try:
        while len(steps) < 40:
            state = {"w": torch.zeros(size, dtype=torch.int64)}
            report = dcp.load_latest(state, run)
            assert state["w"].eq(report.step).all()
            steps.add(report.step)
            verified = subprocess.run(
                [BIN / "shardkeep", "verify", report.path], capture_output=True
            )
            assert verified.returncode in (0, 1), verified
    finally:
        done.set()
        trainer.join()
