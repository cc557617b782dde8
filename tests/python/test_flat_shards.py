"""Flat ranges of tensors, as ZeRO and FSDP1 hold them."""

import itertools
import math
import random

import pytest
import torch
import torch.distributed as dist
from programs import example
from ranks import launch, on_ranks
from states import numbered, train, whole
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

import shardkeep
from shardkeep import FlatShard, flat_shards
from shardkeep.integrations.fsdp1 import FlatModel, FlatOptimizer


@on_ranks(3)
def test_any_flat_cut_loads_into_any_other_and_into_whole_tensors(tmp_path):
    for seed in range(25):
        dice = random.Random(seed)
        shapes = {
            f"t{i}": [dice.randint(0 if i == 3 else 1, 5) for _ in range(dice.randint(0, 4))]
            for i in range(4)
        }
        sizes = [math.prod(shape) for shape in shapes.values()]
        buffer = numbered(sum(sizes) + dice.randint(0, 3))
        saved, loaded = (
            list(itertools.pairwise([0, *sorted(dice.choices(range(len(buffer)), k=2)), None]))
            for _ in range(2)
        )
        start, end = saved[dist.get_rank()]
        shardkeep.save(flat_shards(buffer[start:end], shapes, start), checkpoint_id=tmp_path)

        start, end = loaded[dist.get_rank()]
        partition = torch.zeros_like(buffer[start:end])
        shardkeep.load(flat_shards(partition, shapes, start), checkpoint_id=tmp_path)
        buffer[sum(sizes) :] = 0
        assert torch.equal(partition, buffer[start:end]), seed
        read = shardkeep.read(tmp_path)
        for (name, shape), part in zip(
            shapes.items(), buffer[: sum(sizes)].split(sizes), strict=True
        ):
            assert torch.equal(read[name], part.view(shape)), seed
        dist.barrier()


@on_ranks(2)
def test_the_example_of_the_guide(tmp_path):
    rank = dist.get_rank()
    names = {"shardkeep": shardkeep, "rank": rank, "path": tmp_path}
    exec(example("flat-shards.md"), names | {"partition": numbered(16).chunk(2)[rank]})
    assert shardkeep.read(tmp_path)["master"]["bias"].tolist() == [13, 14, 15]


@on_ranks(2)
def test_a_gap_between_the_ranges_fails_the_save(tmp_path):
    shard = FlatShard(torch.ones(2), (2, 3), 3 * dist.get_rank())
    with pytest.raises(shardkeep.CheckpointError, match="'w'"):
        shardkeep.save({"w": shard}, checkpoint_id=tmp_path)


@pytest.mark.parametrize(
    ("local", "start", "message"),
    [
        (torch.ones(4), 3, "3 to 7 lie outside"),
        (torch.ones(1), -1, "outside"),
        (torch.ones(1, 1), 0, "one dimension"),
    ],
)
def test_a_wrong_range_is_refused(local, start, message):
    with pytest.raises(ValueError, match=message):
        FlatShard(local, (2, 3), start)


def tied_network(seed):
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(*sizes) for sizes in ((5, 7), (7, 7), (7, 7), (7, 3))]
    layers[2].weight = layers[1].weight
    model = torch.nn.Sequential(layers[0], torch.nn.Sequential(*layers[1:3]), layers[3])
    model.register_buffer("scale", torch.rand(2))
    return model


def under_fsdp1(seed, use_orig_params):
    model = FullyShardedDataParallel(
        tied_network(seed),
        device_id="cpu",
        use_orig_params=use_orig_params,
        auto_wrap_policy=ModuleWrapPolicy([torch.nn.Sequential]),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 + seed)
    state = {"model": FlatModel(model), "optimizer": FlatOptimizer(model, optimizer)}
    return model, optimizer, state


def losses_of_a_plain_model():
    model = tied_network(0)
    return train(model, torch.optim.AdamW(model.parameters(), lr=0.1), 4)


def save_fsdp1(folder, use_orig_params):
    model, optimizer, state = under_fsdp1(0, use_orig_params)
    train(model, optimizer)
    shardkeep.save(state, checkpoint_id=folder / "flat")


def load_fsdp1(folder, use_orig_params):
    expected = pytest.approx(losses_of_a_plain_model()[2:], rel=1e-4)
    model = fully_shard(tied_network(1))
    optimizer = torch.optim.AdamW(model.parameters())
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    shardkeep.load(state, checkpoint_id=folder / "flat")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    shardkeep.save(state, checkpoint_id=folder / "fsdp2")
    assert train(model, optimizer) == expected
    assert torch.equal(whole(model.scale), tied_network(0).scale)

    for name in ("flat", "fsdp2"):
        model, optimizer, state = under_fsdp1(1, use_orig_params)
        assert shardkeep.load(state, checkpoint_id=folder / name).unused == []
        assert train(model, optimizer) == expected


@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp1_loads_at_another_size_and_to_and_from_fsdp2(tmp_path, use_orig_params):
    launch(2, save_fsdp1, folder=tmp_path, use_orig_params=use_orig_params)
    launch(3, load_fsdp1, folder=tmp_path, use_orig_params=not use_orig_params)
