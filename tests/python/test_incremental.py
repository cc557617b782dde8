"""Saves runs in which much of the state stays the same."""

import os
import shutil

import pytest
import torch
import torch.distributed as dist
from ranks import launch, on_ranks
from service import ask, cli
from states import assert_same
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

import shardkeep

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning")

FROZEN_BYTES = 8 << 20


def state_at(step):
    torch.manual_seed(0)
    frozen = {f"frozen{i}": torch.randn(FROZEN_BYTES // 16) for i in range(4)}
    return frozen | {"adapter": torch.full((5000,), float(step)), "step": step}


def save(run, *steps, change=lambda state: None):
    """Returns the bytes that each save has reused."""
    reused = []
    for step in steps:
        change(state := state_at(step))
        reused.append(shardkeep.save(state, checkpoint_id=run / f"step-{step}").reused_bytes)
    return reused


def largest_file(checkpoint):
    return max(checkpoint.glob("shards-*/*"), key=os.path.getsize)


def flip_a_bit(file):
    with file.open("r+b") as stream:
        stream.seek(1 << 20)
        byte = stream.read(1)[0]
        stream.seek(1 << 20)
        stream.write(bytes([byte ^ 1]))


def test_from_the_fourth_save_only_what_changed_is_written(tmp_path):
    assert min(save(tmp_path, 1, 2, 3, 4, 5)[3:]) >= FROZEN_BYTES
    shown = ask("show", tmp_path / "step-5")
    assert shown["reused_bytes"] >= FROZEN_BYTES and 20_000 < shown["written_bytes"] < 30_000
    assert ask("ls", tmp_path)["checkpoints"][-1]["reused_bytes"] == shown["reused_bytes"]
    assert largest_file(tmp_path / "step-5").samefile(largest_file(tmp_path / "step-4"))


def test_a_checkpoint_outlives_the_deletion_the_move_and_the_copy_of_any(tmp_path):
    run = tmp_path / "run"
    save(run, 1, 2, 3, 4, 5)
    shutil.copytree(run / "step-4", tmp_path / "copy")
    (run / "step-5").rename(tmp_path / "moved")
    cli("cp", run / "step-4", tmp_path / "cp")
    shutil.rmtree(run)
    with pytest.warns(shardkeep.CheckpointWarning, match="moved or deleted"):
        save(run, 6)
    for path, step in {"copy": 4, "cp": 4, "moved": 5, "run/step-6": 6}.items():
        assert_same(shardkeep.read(tmp_path / path), state_at(step))
        cli("verify", tmp_path / path)


@pytest.mark.parametrize("index", [0, 123_457, -1])
def test_one_changed_number_is_saved_whatever_the_version_counter_says(tmp_path, index):
    def change(state):
        state["frozen2"].data[index] += 1

    save(tmp_path, 1, 2, 3, 4)
    save(tmp_path, 5, change=change)
    change(expected := state_at(5))
    assert_same(shardkeep.read(tmp_path / "step-5"), expected)
    assert_same(shardkeep.read(tmp_path / "step-4"), state_at(4))


def test_an_asynchronous_save_reuses_files_too(tmp_path):
    for step in range(1, 6):
        saved = shardkeep.async_save(state_at(step), checkpoint_id=tmp_path / f"step-{step}")
    assert saved.result().reused_bytes >= FROZEN_BYTES
    assert_same(shardkeep.read(tmp_path / "step-5"), state_at(5))


def test_a_save_to_another_folder_shares_nothing(tmp_path):
    save(tmp_path / "disk1", 1, 2, 3, 4)
    assert save(tmp_path / "disk2", 4) == [0]


def test_values_and_tensors_that_grow_do_not_hinder_reuse(tmp_path):
    def change(state):
        state["losses"] = [0.5] * state["step"]
        state["history"] = torch.ones(100 * state["step"], dtype=torch.float64)

    assert min(save(tmp_path, 1, 2, 3, 4, 5, change=change)[3:]) >= FROZEN_BYTES


@pytest.mark.parametrize("reader", ["read", "cp"])
def test_damage_that_any_reader_finds_is_not_passed_on(tmp_path, reader):
    save(run := tmp_path / "run", 1, 2, 3, 4)
    flip_a_bit(largest_file(run / "step-4"))
    if reader == "cp":
        cli("cp", run / "step-4", tmp_path / "copy", status=3)
    else:
        pytest.raises(shardkeep.CheckpointError, shardkeep.read, run / "step-4")
    with pytest.warns(shardkeep.CheckpointWarning, match="written anew"):
        save(run, 5)
    cli("verify", run / "step-5")


def test_a_file_that_is_about_to_be_shared_is_checked_before_its_forerunners_go(tmp_path):
    save(tmp_path, 1, 2, 3)
    flip_a_bit(largest_file(tmp_path / "step-3"))
    cli("retention", tmp_path, "--keep-last", "1")
    assert "removed nothing" in cli("gc", tmp_path, status=1).stderr


def test_verify_names_all_that_share_the_damage_and_the_next_save_rewrites_it(tmp_path):
    save(tmp_path, 1, 2, 3, 4, 5)
    flip_a_bit(largest_file(tmp_path / "step-5"))
    output = cli("verify", tmp_path / "step-4", status=3).stdout
    assert "step-3" in output and "step-5" in output
    with pytest.warns(shardkeep.CheckpointWarning, match="written anew"):
        assert save(tmp_path, 6, 7)[0] == 0
    cli("verify", tmp_path / "step-7")


def test_silent_damage_is_found_within_sixteen_saves(tmp_path):
    save(tmp_path, 1, 2, 3, 4)
    flip_a_bit(largest_file(tmp_path / "step-4"))
    with pytest.warns(shardkeep.CheckpointWarning, match="damaged"):
        assert 0 in save(tmp_path, *range(5, 21))
    assert_same(shardkeep.read(tmp_path / "step-20"), state_at(20))


def test_the_last_independent_copy_stays_if_the_shared_one_is_damaged(tmp_path):
    save(tmp_path, 1, 2, 3, 4, 5)
    flip_a_bit(largest_file(tmp_path / "step-5"))
    cli("retention", tmp_path, "--keep-last", "2")
    assert "removed nothing" in cli("gc", tmp_path, status=1).stderr
    files = {step: largest_file(tmp_path / f"step-{step}") for step in range(1, 6)}
    independent = max(step for step, file in files.items() if not file.samefile(files[5]))
    with pytest.warns(shardkeep.CheckpointWarning, match="damaged"):
        assert shardkeep.load_latest(target := state_at(0), tmp_path).step == independent
    assert_same(target, state_at(independent))


def test_tied_tensors_are_stored_once_and_load_under_both_names(tmp_path):
    weight = torch.randn(1 << 20)
    state = {"embed": weight, "head": weight, "half": weight[: 1 << 19]}
    shardkeep.save(state, checkpoint_id=tmp_path / "a")
    assert 6 << 20 <= ask("show", tmp_path / "a")["total_bytes"] < 7 << 20
    assert_same(shardkeep.read(tmp_path / "a"), state)
    shardkeep.load(target := {"head": torch.zeros(1 << 20)}, checkpoint_id=tmp_path / "a")
    assert torch.equal(target["head"], weight)
    cli("export", tmp_path / "a", tmp_path / "hf")
    assert_same(shardkeep.read(tmp_path / "hf"), state)


@on_ranks(2)
def test_a_tie_on_one_rank_alone_is_no_tie(tmp_path):
    mesh = DeviceMesh("cpu", [0, 1])
    state = {name: distribute_tensor(torch.ones(1 << 20), mesh, [Shard(0)]) for name in "ab"}
    if dist.get_rank() == 0:
        state["b"] = state["a"]
    else:
        state["b"].to_local().fill_(2)
    shardkeep.save(state, checkpoint_id=tmp_path)
    assert shardkeep.read(tmp_path)["b"][[0, -1]].tolist() == [1, 2]


def save_sharded(run, steps, reusing):
    mesh = DeviceMesh("cpu", list(range(dist.get_world_size())))
    for step in steps:
        state = state_at(step)
        for name in ("frozen0", "frozen1", "adapter"):
            state[name] = distribute_tensor(state[name], mesh, [Shard(0)])
        saved = shardkeep.save(state, checkpoint_id=run / f"step-{step}")
        assert (saved.reused_bytes >= FROZEN_BYTES) == (step in reusing), step


def test_reuse_goes_on_after_a_restart_and_after_a_change_of_ranks(tmp_path, monkeypatch):
    launch(2, save_sharded, run=tmp_path, steps=[1, 2, 3, 4], reusing=[4])
    launch(2, save_sharded, run=tmp_path, steps=[5], reusing=[5])
    launch(3, save_sharded, run=tmp_path, steps=[6, 7], reusing=[7])
    monkeypatch.setenv("SHARDKEEP_INCREMENTAL", "never")
    launch(3, save_sharded, run=tmp_path, steps=[8], reusing=[])
    for step in range(4, 9):
        assert_same(shardkeep.read(tmp_path / f"step-{step}"), state_at(step))


def test_a_save_may_follow_a_checkpoint_of_the_first_release(tmp_path, request):
    shutil.copytree(request.config.rootpath / "tests/fixtures/run-1/step-7", tmp_path / "step-7")
    assert save(tmp_path, 8, 9, 10, 11)[-1] >= FROZEN_BYTES
    cli("verify", tmp_path / "step-7")
