"""Checkpointer, side files and discard."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from programs import BIN, example, run
from ranks import on_ranks
from states import assert_same, network, train

import shardkeep
from shardkeep import Checkpointer, CheckpointError, CheckpointWarning


def names_in(folder):
    return sorted(one.name for one in folder.iterdir() if not one.name.startswith("."))


def save(path, value=1.0, **options):
    shardkeep.save({"w": torch.full((2,), value)}, checkpoint_id=path, **options)


def test_the_example_of_the_guide_resumes_exactly(tmp_path, monkeypatch):
    def run_until(last):
        model, taken = network(), []
        optimizer = torch.optim.Adam(model.parameters())

        def train_one_step():
            if len(taken) == last:
                raise KeyboardInterrupt
            taken.extend(train(model, optimizer, 1))

        names = {"model": model, "optimizer": optimizer, "train_one_step": train_one_step}
        # The example must not take over the signals of the process that runs the tests.
        code = example("checkpointer.md").replace("every=100", "every=100, on_preemption=None")
        try:
            exec(code, names)
        except KeyboardInterrupt:
            names["checkpointer"].wait()
        return taken

    monkeypatch.chdir(tmp_path)
    first, second = run_until(250), run_until(None)
    assert (len(second), second[:50]) == (800, first[200:])
    assert names_in(tmp_path / "ckpt") == ["step-1000", "step-800", "step-900"]


@pytest.mark.parametrize("asynchronous", [True, False])
@on_ranks(2)
def test_it_saves_at_its_interval_and_restores(tmp_path, asynchronous):
    state = {"w": torch.zeros(2)}
    with Checkpointer(tmp_path / "run", every=3, asynchronous=asynchronous) as checkpointer:
        assert checkpointer.restore(state) is None
        saved = [checkpointer.save(step, {"w": state["w"].add_(1)}) for step in range(1, 8)]
        assert saved == [False, False, True, False, False, True, False]
        assert checkpointer.restore(state).step == 6 and state["w"].tolist() == [6, 6]
        assert checkpointer.save(7, state, force=True, metrics={"loss": 0.5})
    assert names_in(tmp_path / "run") == ["step-3", "step-6", "step-7"]


@on_ranks(2)
def test_a_failed_save_is_raised_once_on_all_ranks_and_nothing_is_discarded_for_it(tmp_path):
    checkpointer = Checkpointer(tmp_path)
    for step in (1, 2):
        checkpointer.save(step, {"w": torch.zeros(2)})
    checkpointer.save(3, {"w": torch.zeros(2 + dist.get_rank())})
    checkpointer.discard(tmp_path / "step-1")
    with pytest.raises(CheckpointError, match="step-3"):
        checkpointer.save(4, {"w": torch.zeros(2)})
    assert (tmp_path / "step-1/.metadata").exists()
    dist.barrier()
    checkpointer.save(4, {"w": torch.zeros(2)})
    checkpointer.wait()
    dist.barrier()
    assert not (tmp_path / "step-1").exists()


@pytest.mark.parametrize("on_preemption", ["exit", "continue"])
@on_ranks(2)
def test_a_preemption_of_one_rank_makes_all_save(tmp_path, on_preemption):
    checkpointer, exits = Checkpointer(tmp_path, every=10**9, on_preemption=on_preemption), []
    try:
        for step in range(1, 10**9):
            if checkpointer.save(step, {"step": step}):
                break
            if (step, dist.get_rank()) == (3, 1):
                os.kill(os.getpid(), signal.SIGTERM)
            dist.barrier()
    except SystemExit as exit:
        exits.append(exit.code)
        assert (tmp_path / f"step-{step}/.metadata").exists()
    assert checkpointer.preempted and exits == ([143] if on_preemption == "exit" else [])
    assert shardkeep.latest(tmp_path) == checkpointer.path(step)


@pytest.mark.parametrize(
    "wrong", [{"every": 0}, {"name": "last"}, {"name": "{epoch}"}, {"on_preemption": True}]
)
def test_a_wrong_argument_is_named(tmp_path, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} is"):
        Checkpointer(tmp_path, **wrong)


def test_a_name_that_retention_cannot_count_is_refused(tmp_path):
    with pytest.raises(ValueError, match="retention needs the step at the end"):
        Checkpointer(tmp_path, name="model_{step}.pt", keep_last=1)
    Checkpointer(tmp_path, name="model_step_{step}.pt", keep_last=1)


def test_it_leaves_an_operators_rules_alone(tmp_path):
    shardkeep.set_retention(tmp_path, keep_last=1)
    with Checkpointer(tmp_path, on_preemption=None) as checkpointer:
        for step in (1, 2):
            checkpointer.save(step, {"step": step})
    assert names_in(tmp_path) == ["step-2"]


@pytest.mark.parametrize(
    "name", ["epoch={1}-step={0}.ckpt", "step-{0}.ckpt", "checkpoint-{0}", "iter_{0:07d}"]
)
def test_retention_knows_the_frameworks_names_and_removes_only_listed_files(tmp_path, name):
    shardkeep.set_retention(tmp_path, keep_last=2)
    folders = [tmp_path / name.format(step, step // 100) for step in (90, 100, 110, 200, 1000)]
    for folder in folders:
        save(folder, side_files={"state.json": "{}", "config.json": b"1"})
        if folder is folders[1]:
            (folder / "notes.txt").write_text("mine")
            (folder / "config.json").write_text("edited")
    assert names_in(tmp_path) == sorted(one.name for one in (folders[1], *folders[3:]))
    assert sorted(os.listdir(folders[1])) == ["config.json", "notes.txt"]
    assert run(BIN / "shardkeep", "latest", tmp_path).stdout.strip() == str(folders[-1])
    listed = json.loads(run(BIN / "shardkeep", "ls", tmp_path, "--json").stdout)["checkpoints"]
    assert [one["step"] for one in listed] == [200, 1000]
    shardkeep.set_retention(tmp_path, keep_last=1)
    run(BIN / "shardkeep", "gc", tmp_path)
    assert names_in(tmp_path) == sorted(one.name for one in (folders[1], folders[-1]))


@on_ranks(2)
def test_rank_0s_side_files_are_committed_checked_and_restored(tmp_path):
    files = {"état.json": f"rank {dist.get_rank()}", "empty": b""}
    state = {"w": torch.ones(2)}
    shardkeep.async_save(state, checkpoint_id=tmp_path / "step-1", side_files=files).result()
    assert shardkeep.read_side_files(tmp_path / "step-1") == {"empty": b"", "état.json": b"rank 0"}
    shardkeep.save(state, checkpoint_id=tmp_path / "step-2", side_files=files)
    if dist.get_rank() == 0:
        assert (tmp_path / "step-2/état.json").read_text() == "rank 0"
        assert "état.json, 6 B" in run(BIN / "shardkeep", "show", tmp_path / "step-2").stdout
        next(tmp_path.glob("step-2/shards-*/side-files")).write_text("rank 1")
        assert "état.json" in run(BIN / "shardkeep", "verify", tmp_path / "step-2", status=3).stdout
        (tmp_path / "step-1/empty").unlink()
        shardkeep.restore_side_files(tmp_path / "step-1")
        assert (tmp_path / "step-1/empty").exists()
    dist.barrier()
    with pytest.warns(CheckpointWarning, match="passed over a damaged"):
        assert shardkeep.load_latest(state, tmp_path).step == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../x": b""}, "has no '/'"),
        ({".metadata": b""}, "start with a dot"),
        ({"x": 3}, "not a int"),
        ({str(number): b"" for number in range(257)}, "257 side files exceed"),
    ],
)
def test_wrong_side_files_are_refused_and_the_old_checkpoint_stays(tmp_path, files, message):
    save(tmp_path / "a", side_files={"x": b"1"})
    with pytest.raises(CheckpointError, match=message):
        save(tmp_path / "a", 2.0, side_files=files)
    assert_same(shardkeep.read(tmp_path / "a"), {"w": torch.ones(2)})
    assert shardkeep.read_side_files(tmp_path / "a") == {"x": b"1"}


def test_discard_spares_what_is_protected(tmp_path):
    def path(step):
        return tmp_path / f"step={step}-loss={4.5 - step:.2f}.ckpt"

    removed = []
    torch.distributed.checkpoint.save({"w": torch.ones(2)}, checkpoint_id=path(1))
    assert not shardkeep.discard(path(1), remove_other=removed.append)
    for step in (2, 3, 4, 5):
        save(path(step))
    with pytest.warns(CheckpointWarning, match="not clean"):
        for step in (6, 7):
            save(path(step), float("nan"))
    shardkeep.pin(path(2))
    (tmp_path / "best.ckpt").symlink_to(path(3))
    gone = {step: shardkeep.discard(path(step)) for step in range(1, 9)}
    assert [step for step in gone if gone[step]] == [4, 6, 8]
    assert [step for step in gone if not path(step).exists()] == [4, 6, 8]
    assert shardkeep.discard(path(1), remove_other=removed.append) and removed == [str(path(1))]


def test_discard_keeps_a_checkpoint_whose_successor_is_damaged(tmp_path):
    for step in (1, 2):
        save(tmp_path / f"step-{step}")
    next(tmp_path.glob("step-2/shards-*/rank*")).write_bytes(b"cut short")
    assert not shardkeep.discard(tmp_path / "step-1")
    assert shardkeep.discard(tmp_path / "step-2") and names_in(tmp_path) == ["step-1"]


def test_the_commands_name_the_command_that_converts_dcps_folders(tmp_path):
    folder = tmp_path / "step-1"
    torch.distributed.checkpoint.save({"w": torch.ones(2)}, checkpoint_id=folder)
    advice = "`python -m shardkeep convert SOURCE DESTINATION` converts it"
    assert advice in run(BIN / "shardkeep", "ls", tmp_path).stdout
    for command in (["show", folder], ["verify", folder], ["export", folder, tmp_path / "out"]):
        assert advice in run(BIN / "shardkeep", *command, status=1).stderr
    subprocess.run([sys.executable, "-m", "shardkeep", "convert", folder, tmp_path / "new"])
    assert shardkeep.checkpoint_format(tmp_path / "new") == "shardkeep"
