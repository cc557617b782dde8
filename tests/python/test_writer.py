"""ShardkeepWriter, and saves with a custom planner."""

import dataclasses
import io
import json
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import on_ranks
from releases import RELEASE
from states import assert_same, network, numbered, train
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.fsdp import fully_shard

import shardkeep
from shardkeep import CheckpointError, CheckpointWarning, ShardkeepReader, ShardkeepWriter


def trained(seed, steps):
    model = fully_shard(network(seed))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1 + seed)
    train(model, optimizer, steps)
    plain = [numbered(3) * seed, {"a": numbered(2) * seed, "b": seed}, numbered(4) * seed]
    return {"model": model, "optimizer": optimizer, "plain": plain}


class Renaming(dcp.DefaultSavePlanner):
    def set_up_planner(self, state_dict, *args, **kwargs):
        super().set_up_planner({"inner": state_dict}, *args, **kwargs)


@pytest.mark.parametrize("way", ["save", "async_save", "cached", "shardkeep"])
@on_ranks(3)
def test_dcp_writes_a_checkpoint_that_shardkeep_resumes_exactly(tmp_path, way):
    if way == "cached" and RELEASE < (2, 7):
        return
    state = trained(0, 2)
    for folder in (tmp_path / "step-1", tmp_path / "step-2"):
        planner = dcp.DefaultSavePlanner(**{"enable_plan_caching": True} if way == "cached" else {})
        arguments = {"storage_writer": ShardkeepWriter(folder), "planner": planner}
        if way == "async_save":
            dcp.async_save(state, **arguments).result()
        else:
            (shardkeep.save if way == "shardkeep" else dcp.save)(state, **arguments)
    assert shardkeep.checkpoint_format(tmp_path / "step-2") == "shardkeep"
    fresh = trained(1, 0)
    assert shardkeep.load_latest(fresh, tmp_path).unused == []
    assert_same(fresh["plain"], state["plain"])
    assert train(fresh["model"], fresh["optimizer"]) == train(state["model"], state["optimizer"])


@pytest.mark.parametrize("save", [shardkeep.save, shardkeep.async_save])
@on_ranks(2)
def test_a_custom_planner_gets_shardkeeps_format(tmp_path, save):
    state = trained(0, 2)
    save(state, checkpoint_id=tmp_path, planner=Renaming(), side_files={"a": "b"})
    assert shardkeep.checkpoint_format(tmp_path) == "shardkeep"
    fresh = trained(1, 0)
    shardkeep.load({"inner": fresh}, checkpoint_id=tmp_path)
    assert train(fresh["model"], fresh["optimizer"]) == train(state["model"], state["optimizer"])


class Encoding(dcp.DefaultSavePlanner):
    """Writes values as JSON, and halves tensors in one buffer that it uses again and again."""

    buffer = torch.empty(3, dtype=torch.float16)

    def transform_object(self, item, value):
        if item.type == WriteItemType.BYTE_IO:
            return io.BytesIO(json.dumps(value).encode())
        return self.buffer.copy_(value)


class Decoding(dcp.DefaultLoadPlanner):
    def load_bytes(self, item, value):
        assert item.type == LoadItemType.BYTE_IO
        self.original_state_dict[item.dest_index.fqn] = json.load(value)


@on_ranks(2)
def test_a_planners_own_encoding_comes_back_only_to_its_load_planner(tmp_path):
    state = {"a": numbered(3), "b": -numbered(3), "list": [numbered(3)] * 2, "text": "x"}
    dcp.save(state, storage_writer=ShardkeepWriter(tmp_path), planner=Encoding())
    target = {"a": torch.zeros(3), "b": torch.zeros(3), "list": list(torch.zeros(2, 3)), "text": ""}
    with pytest.raises(CheckpointError, match="'text' was encoded by a custom save planner"):
        shardkeep.load(target, checkpoint_id=tmp_path)
    dcp.load(target, storage_reader=ShardkeepReader(tmp_path), planner=Decoding())
    assert_same(target, state)


class Dropping(dcp.DefaultSavePlanner):
    def create_global_plan(self, plans):
        kept = [[one for one in plan.items if one.index.fqn != "secret"] for plan in plans]
        pairs = zip(plans, kept, strict=True)
        return super().create_global_plan([dataclasses.replace(p, items=i) for p, i in pairs])


@on_ranks(2)
def test_an_item_that_the_global_plan_drops_is_not_saved(tmp_path):
    shardkeep.save({"secret": 1, "open": 2}, checkpoint_id=tmp_path, planner=Dropping())
    assert shardkeep.read(tmp_path) == {"open": 2}


class Compressing(dcp.DefaultSavePlanner):
    def transform_object(self, item, value):
        return value[:1].clone()


@on_ranks(2)
def test_data_that_the_format_cannot_hold_goes_to_dcp_and_says_so_once(tmp_path):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for _ in range(2):
            shardkeep.save({"w": numbered(3)}, checkpoint_id=tmp_path, planner=Compressing())
    (message,) = [str(one.message) for one in warned if one.category is CheckpointWarning]
    assert "a Compressing (the planner gave the shape [1]" in message
    assert shardkeep.checkpoint_format(tmp_path) == "dcp"


class Failing(dcp.DefaultSavePlanner):
    def resolve_data(self, item):
        if dist.get_rank() == 1:
            raise OSError("out of luck")
        return super().resolve_data(item)


@on_ranks(2)
def test_a_failure_on_one_rank_leaves_the_old_checkpoint_and_the_ranks_in_step(tmp_path):
    writer = ShardkeepWriter(tmp_path)
    dcp.save({"step": 1}, storage_writer=writer)
    for save in (dcp.save, shardkeep.save):
        with pytest.raises(dcp.CheckpointException, match="out of luck"):
            save({"step": 2}, storage_writer=writer, planner=Failing())
    with pytest.raises(dcp.CheckpointException, match="already exists"):
        dcp.save({"step": 2}, storage_writer=ShardkeepWriter(tmp_path, overwrite=False))
    assert shardkeep.read(tmp_path) == {"step": 1}
    dcp.save({"step": 3}, storage_writer=writer)
    assert shardkeep.read(tmp_path) == {"step": 3}


@on_ranks(3)
def test_a_subgroup_and_a_lone_rank_can_save(tmp_path):
    group = dist.new_group([1, 2])
    if dist.get_rank() == 0:
        dcp.save({"a": 1}, storage_writer=ShardkeepWriter(tmp_path / "a"), no_dist=True)
    else:
        with pytest.raises(dcp.CheckpointException, match="the same process_group"):
            dcp.save({"b": 1}, storage_writer=ShardkeepWriter(tmp_path / "b"), process_group=group)
        writer = ShardkeepWriter(tmp_path / "b", process_group=group)
        dcp.save({"b": 1}, storage_writer=writer, process_group=group)
    dist.barrier()
    assert [shardkeep.read(tmp_path / name) for name in "ab"] == [{"a": 1}, {"b": 1}]
