"""What ranks hold differently, and how they fail together."""

import os
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist
from ranks import launch, on_ranks
from states import Holder, assert_same, numbered
from torch.distributed.checkpoint.api import CheckpointException

import shardkeep as dcp


@on_ranks(2)
def test_values_that_differ_draw_a_warning_and_are_never_mixed(tmp_path):
    rank = dist.get_rank()
    own = {"position": 100 + rank, "seed": 200 + rank, "rng": numbered(2) + rank}
    with pytest.warns(dcp.CheckpointWarning, match=r"loader\.position"):
        dcp.save({"loader": own}, checkpoint_id=tmp_path)
    target = {"loader": {"position": 0, "seed": 0, "rng": torch.zeros(2)}}
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target["loader"], {"position": 100, "seed": 200, "rng": numbered(2)})
    with pytest.raises(dcp.CheckpointError, match=r"loader\.position"):
        dcp.save({"loader": own}, checkpoint_id=tmp_path, strict_replicas=True)
    dcp.save({"loader": dcp.PerRank(own)}, checkpoint_id=tmp_path, strict_replicas=True)
    marked = dcp.PerRank(target["loader"])
    dcp.load({"loader": marked}, checkpoint_id=tmp_path)
    assert_same(marked.value, own)


def own_state(rank):
    return {"seen": list(range(rank)), f"only{rank}": numbered(rank + 1)}


def save_own(path):
    dcp.save({"own": dcp.PerRank(own_state(dist.get_rank())), "step": 1}, checkpoint_id=path)


def load_own(path):
    target = {"own": dcp.PerRank({}), "step": 0}
    with pytest.warns(dcp.CheckpointWarning, match="3"):
        dcp.load(target, checkpoint_id=path)
    assert_same(target["own"].value, own_state(dist.get_rank()) if dist.get_rank() < 3 else {})
    assert target["step"] == 1


def test_per_rank_parts_after_the_world_size_changes(tmp_path):
    launch(3, save_own, path=tmp_path)
    launch(2, load_own, path=tmp_path)
    launch(4, load_own, path=tmp_path)
    assert_same(dcp.read(tmp_path, rank=2)["own"], own_state(2))


@on_ranks(2)
def test_keys_that_only_other_ranks_saved_stay_out(tmp_path):
    rank = dist.get_rank()
    state = {"loader": {f"dp_rank_{rank}": {"position": rank}}, "stage": {f"w{rank}": numbered(2)}}
    dcp.save(state, checkpoint_id=tmp_path)
    target = {"loader": {}, "stage": {f"w{rank}": torch.zeros(2)}}
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target, state)


def stage(number):
    return {"losses": {"first": number}, "queue": [numbered(2) + number]}


def save_stages(path):
    number = dist.get_rank() // 2
    own = {f"stage{number}": stage(number), f"loader{number}": {dist.get_rank(): 1, "seed": 2}}
    dcp.save(own, checkpoint_id=path)


def test_containers_are_rebuilt_on_the_rank_that_a_stage_moved_to(tmp_path):
    launch(4, save_stages, path=tmp_path)
    target = {f"stage{n}": {"losses": {}, "queue": []} for n in range(2)} | {"loader1": {}}
    with pytest.warns(dcp.CheckpointWarning, match="'loader1'.*'2', '3'"):
        dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target, {"stage0": stage(0), "stage1": stage(1), "loader1": {"seed": 2}})


@on_ranks(2)
def test_a_per_rank_target_for_a_shared_value_draws_a_warning(tmp_path):
    own = f"seed{dist.get_rank()}"
    dcp.save({"seed": 1, own: 2}, checkpoint_id=tmp_path)
    dcp.load({own: dcp.PerRank(0)}, checkpoint_id=tmp_path)
    with pytest.warns(dcp.CheckpointWarning, match="'seed' was not saved per rank"):
        dcp.load({"seed": dcp.PerRank(0)}, checkpoint_id=tmp_path)


class Faulty:
    def __init__(self, method):
        self.method = method if dist.get_rank() == 1 else None

    def state_dict(self):
        if self.method == "state_dict":
            raise KeyError("no state")
        return {"a": 1}

    def load_state_dict(self, state):
        if self.method == "load_state_dict":
            raise KeyError("no state")


@on_ranks(3)
def test_one_ranks_exception_reaches_all(tmp_path):
    dcp.save({"part": Faulty(None)}, checkpoint_id=tmp_path)
    calls = [
        (dcp.save, "state_dict"),
        (lambda *args, **kwargs: dcp.async_save(*args, **kwargs).result(), "state_dict"),
        (dcp.load, "state_dict"),
        (dcp.load, "load_state_dict"),
    ]
    for call, method in calls:
        with pytest.raises(CheckpointException, match="rank 1.*no state") as caught:
            call({"part": Faulty(method)}, checkpoint_id=tmp_path)
        assert isinstance(caught.value, Exception) and list(caught.value.failures) == [1]
        assert isinstance(caught.value.failures[1][0], KeyError) == (dist.get_rank() == 1)
    dcp.save({"part": 2}, checkpoint_id=tmp_path)


@on_ranks(2)
def test_training_communicates_during_an_asynchronous_save(tmp_path):
    weight = torch.zeros(1 << 20)
    for step in range(5):
        future = dcp.async_save({"w": weight}, checkpoint_id=tmp_path / str(step))
        weight += 1
        for _ in range(20):
            dist.all_reduce(total := torch.ones(1))
            assert total == 2
    assert future.result().plan_cached
    assert [dcp.read(tmp_path / str(s))["w"].unique().item() for s in range(5)] == list(range(5))


@on_ranks(2)
def test_an_asynchronous_save_waits_for_no_other_rank(tmp_path):
    if dist.get_rank() == 1:
        dist.barrier()
    future = dcp.async_save({"w": numbered(2)}, checkpoint_id=tmp_path)
    if dist.get_rank() == 0:
        dist.barrier()
    assert future.result().total_bytes > 0


@on_ranks(4)
def test_subgroups_and_lone_ranks_work_beside_the_world(tmp_path):
    rank = dist.get_rank()
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    dcp.save({"all": 1}, checkpoint_id=tmp_path / "all")
    dcp.save(
        {f"r{rank}": rank}, checkpoint_id=tmp_path / f"g{rank % 2}", process_group=groups[rank % 2]
    )
    dcp.save({"r": rank}, checkpoint_id=tmp_path / f"r{rank}", no_dist=True)
    with pytest.raises(ValueError, match="not in the process group"):
        dcp.save({}, checkpoint_id=tmp_path, process_group=groups[1 - rank % 2])
    dcp.collectives.barrier()
    assert dcp.read(tmp_path / "g1") == {"r1": 1, "r3": 3}
    assert dcp.read(tmp_path / "r2") == {"r": 2}


@on_ranks(2)
def test_a_configured_coordinator_is_used(root):
    dcp.save({"a": 1}, checkpoint_id=root / "a")
    with pytest.raises(dcp.CheckpointError) as caught:
        dcp.save({"a": 1}, checkpoint_id=root.parent.parent / "outside")
    assert caught.value.code == "PERMISSION_DENIED"


@on_ranks(2)
def test_a_late_rank_is_named_and_the_next_save_works(tmp_path):
    os.environ["SHARDKEEP_TIMEOUT_S"] = "1"
    dcp.save({"a": 1}, checkpoint_id=tmp_path)
    if dist.get_rank() == 1:
        dist.barrier()
    with pytest.raises(dcp.CheckpointError, match="Missing: 1"):
        dcp.save({"a": 2}, checkpoint_id=tmp_path)
    if dist.get_rank() == 0:
        dist.barrier()
    dcp.save({"a": 3}, checkpoint_id=tmp_path)


@on_ranks(2)
def test_ctrl_c_interrupts_a_wait(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dcp.save({"a": 1}, checkpoint_id=tmp_path)
    if dist.get_rank() == 0:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            dcp.save({"a": 2}, checkpoint_id=tmp_path)
    dist.barrier()
    if dist.get_rank() == 1:
        with pytest.raises(dcp.CheckpointError, match="rank 0"):
            dcp.save({"a": 2}, checkpoint_id=tmp_path)
    assert dcp.read(tmp_path) == {"a": 1}
    dcp.save({"a": 3}, checkpoint_id=tmp_path)


def save_with_rank_0_last(path, value):
    dist.barrier()
    time.sleep(0.3 * (dist.get_rank() == 0))
    dcp.save({"a": value}, checkpoint_id=path)


@on_ranks(2)
def test_a_store_with_an_earlier_launchs_keys(tmp_path):
    save_with_rank_0_last(tmp_path, 1)
    dist.barrier()
    # As after a restart: the coordinator is gone, and its address is still in the store.
    dcp._runtime.connection.close_all()
    save_with_rank_0_last(tmp_path, 2)
    assert dcp.read(tmp_path) == {"a": 2}


def flat_stage(number, fill):
    """One pipeline stage of many, with its flat optimizer state and its loader's position."""
    names = [f"layers.{number}.{i}.weight" for i in range(20)]
    optimizer = {f"state.{name}.exp_avg": torch.full((2,), fill) for name in names}
    optimizer |= {f"param_groups.{name}.lr": fill for name in names}
    return {
        "model": {name: torch.full((2,), fill) for name in names},
        "optimizer": Holder(optimizer),
        "loader": {f"rank_{dist.get_rank()}": {"position": fill}},
    }


@on_ranks(3)
def test_a_load_looks_only_at_what_its_rank_asks_for(tmp_path):
    rank, made = dist.get_rank(), []
    others = {f"expert.{rank}.{i}": torch.ones(2) for i in range(1000)}
    saved = flat_stage(rank, rank + 1.0)
    dcp.save(saved | {"model": saved["model"] | others}, checkpoint_id=tmp_path)
    begin = dcp._restore.load.Load.begin
    dcp._restore.load.Load.begin = lambda load, tree, reads: made.append(tree) or begin(
        load, tree, reads
    )
    # The second time, each stage has moved to another rank.
    for number in (rank, (rank + 1) % 3):
        dcp.load(target := flat_stage(number, 0.0), checkpoint_id=tmp_path)
        expected = flat_stage(number, number + 1.0)
        assert_same(target["model"], expected["model"])
        assert_same(target["optimizer"].state, expected["optimizer"].state)
        assert target["loader"] == saved["loader"]
    assert list(dcp.read(tmp_path, "model.layers.1")["model"]) == list(flat_stage(1, 0.0)["model"])
    assert [len(tree._nodes) for tree in made] == [66, 66, 22]
