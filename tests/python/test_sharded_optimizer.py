"""load_sharded_optimizer_state_dict, against PyTorch's and against the full tensors."""

import random

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as stock
from ranks import on_ranks
from states import assert_same, numbered
from torch.distributed._shard.sharded_tensor import Shard, ShardedTensor
from torch.utils._pytree import tree_map

import shardkeep as dcp


def local_view(leaf):
    if not isinstance(leaf, ShardedTensor):
        return leaf
    return leaf.size(), [(one.metadata.shard_offsets, one.tensor) for one in leaf.local_shards()]


@on_ranks(3)
def test_random_states_agree_with_pytorch(tmp_path):
    rng = random.Random(0)
    shapes = [[rng.choice([1, 2, 3, 4, 7]) for _ in range(rng.randrange(4))] for _ in range(60)]
    fields = {
        f"p{i}": {"avg": numbered(*shape), "step": numbered()} for i, shape in enumerate(shapes)
    }
    state = {
        "optim": {"param_groups": [{"lr": 0.1, "params": list(fields)}], "state": fields},
        "other": 1,
    }
    dcp.save(state, checkpoint_id=tmp_path / "ours")
    stock.save(state, checkpoint_id=tmp_path / "theirs")
    reader = stock.FileSystemReader(tmp_path / "theirs")
    expected = tree_map(local_view, stock.load_sharded_optimizer_state_dict({}, "optim", reader))
    for source in (tmp_path / "ours", dcp.FileSystemReader(tmp_path / "ours"), reader):
        loaded = tree_map(local_view, dcp.load_sharded_optimizer_state_dict({}, "optim", source))
        assert list(loaded) == ["optim"]
        assert_same(loaded["optim"]["param_groups"], state["optim"]["param_groups"])
        for name in fields:
            both = (sorted(one["optim"]["state"][name].items()) for one in (loaded, expected))
            assert_same(*both, name)
    assert dcp.load_sharded_optimizer_state_dict({}, "absent", tmp_path / "ours") == {}


def nested(full):
    """Columns are cut over tensor-parallel ranks, and rows over the groups {0, 2} and {1, 3}."""
    rank = dist.get_rank()
    group = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
    row, column = 3 * (rank // 2), 2 * (rank % 2)
    local = full[row : row + 3, column : column + 2].clone()
    shard = Shard.from_tensor_and_offsets(local, [row, 0], rank)
    inner = ShardedTensor._init_from_local_shards([shard], 5, 2, process_group=group)
    pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
    outer = Shard.from_tensor_and_offsets(torch.empty(5, 2), [0, column], rank)
    tensor = ShardedTensor._init_from_local_shards([outer], 5, 4, process_group=pair)
    tensor.local_shards()[0].tensor = inner
    return tensor, local


@on_ranks(4)
def test_each_rank_gets_its_rows_of_its_tensor_parallel_slice(tmp_path):
    full = numbered(5, 4)
    weight, local = nested(full)
    dcp.save(
        {"model": {"w": weight}, "optim": {"state": {"w": {"avg": full, "step": numbered()}}}},
        checkpoint_id=tmp_path,
    )
    assert_same(dcp.read(tmp_path)["model"]["w"], full)
    target, filled = nested(torch.zeros(5, 4))
    dcp.load({"model": {"w": target}}, checkpoint_id=tmp_path)
    assert_same(filled, local)
    state = dcp.load_sharded_optimizer_state_dict({"w": weight}, "optim", tmp_path)["optim"][
        "state"
    ]["w"]
    assert_same(
        local_view(state["avg"]), (torch.Size([5, 2]), [([3 * (dist.get_rank() // 2), 0], local)])
    )
    assert_same(state["step"], numbered())
