"""A large mapping of plain data is one value in the checkpoint, and loads as a small one does."""

import copy
import random
import warnings
from collections import Counter, OrderedDict, defaultdict

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as stock
from ranks import launch
from states import Holder, assert_same, numbered

import shardkeep as dcp
from shardkeep._state import encoder

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is", "error::shardkeep.CheckpointWarning"
)
LARGE = encoder.MAX_PLAIN_ENTRIES + 1


def counts(prefix="", size=LARGE):
    return Counter({f"{prefix}{n}": n for n in range(size)})


@pytest.mark.parametrize(
    "make",
    [
        counts,
        lambda: {n: n / 2 for n in range(LARGE)},
        lambda: {str(n): dict.fromkeys(range(101), n) for n in range(100)},
    ],
)
def test_a_large_mapping_is_one_entry(tmp_path, make):
    state = {"seen": make(), "listed": [make()], "w": numbered(2)}
    assert len(dcp.save(state, checkpoint_id=tmp_path).state_dict_metadata) == 3
    for seen in ({}, None, make()):
        dcp.load(
            target := {"seen": seen, "listed": [], "w": torch.zeros(2)}, checkpoint_id=tmp_path
        )
        assert target == state | {"w": target["w"]} and list(target["seen"]) == list(make())
        assert type(target["seen"]) is type(target["listed"][0]) is type(make())


def random_mapping(rng, depth):
    def child():
        return random_mapping(rng, depth - 1) if depth and rng.random() < 0.5 else rng.randrange(9)

    keys = rng.sample(rng.choice(["abcd", "abcd", [0, 1, 2, 3]]), rng.randrange(5))
    kind = rng.choice([dict, dict, OrderedDict, Counter, lambda items: defaultdict(dict, items)])
    return kind({key: child() for key in keys})


def outcome(path, target, partial):
    planner = dcp.DefaultLoadPlanner(allow_partial_load=partial)
    state = {"x": copy.deepcopy(target), "n": 0}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "not in the checkpoint, and kept")
            dcp.load(state, checkpoint_id=path, planner=planner)
    except dcp.CheckpointError:
        return "refused"
    return state["x"]


def test_packed_mappings_load_as_entries_do(tmp_path, monkeypatch):
    for seed in range(40):
        rng = random.Random(seed)
        state = {"x": random_mapping(rng, 2), "n": 1}
        for name, limit in [("entries", LARGE), ("packed", rng.randrange(6))]:
            monkeypatch.setattr(encoder, "MAX_PLAIN_ENTRIES", limit)
            dcp.save(state, checkpoint_id=tmp_path / name)
        assert_same(dcp.read(tmp_path / "packed"), state, f"seed {seed}")
        for target in (state["x"], *(random_mapping(rng, 2) for _ in range(3))):
            for partial in (False, True):
                both = (outcome(tmp_path / name, target, partial) for name in ("packed", "entries"))
                assert_same(*both, f"seed {seed}")


def test_keys_within_a_pack_are_selected_and_missed(tmp_path):
    dcp.save({"a": {"seen": dict(counts()) | {"x.y": {"z": 1, "w": 2}}}}, checkpoint_id=tmp_path)
    picked = dcp.read(tmp_path, ["a.seen.7", "a.seen.x.y.z"])
    assert_same(picked, {"a": {"seen": {"7": 7, "x.y": {"z": 1}}}})
    with pytest.raises(dcp.CheckpointError, match="no a.seen.absent"):
        dcp.read(tmp_path, "a.seen.absent")
    target = {"a": {"seen": {"7": 0, "absent": 1}}}
    with pytest.raises(dcp.CheckpointError, match="'a.seen.absent'"):
        dcp.load(target, checkpoint_id=tmp_path)
    assert target["a"]["seen"] == {"7": 0, "absent": 1}
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    with pytest.warns(dcp.CheckpointWarning, match="kept: 'a.seen.absent'"):
        dcp.load(target, checkpoint_id=tmp_path, planner=planner)
    assert (target["a"]["seen"]["7"], target["a"]["seen"]["absent"]) == (7, 1)
    stock.load(flat := {"a.seen.9": 0}, storage_reader=dcp.ShardkeepReader(tmp_path))
    assert flat == {"a.seen.9": 9}


def test_an_object_gets_its_large_state(tmp_path):
    dcp.save({"x": {"sampler": Holder(counts()), "n": 1}}, checkpoint_id=tmp_path)
    dcp.load({"x": {"sampler": (holder := Holder(Counter(old=1))), "n": 0}}, checkpoint_id=tmp_path)
    assert holder.state == counts()


def own_counts(rank):
    """Rank 2's mapping is small, and so is stored key by key."""
    return counts(f"{rank}-", 3 if rank == 2 else LARGE)


def save_and_load_on_each_rank(path):
    rank = dist.get_rank()
    state = {"own": own_counts(rank), "same": counts(), "marked": dcp.PerRank(counts(str(rank)))}
    dcp.save(state, checkpoint_id=path / "a", strict_replicas=True)
    target = {"own": Counter(), "same": Counter(), "marked": dcp.PerRank({})}
    dcp.load(target, checkpoint_id=path / "a")
    assert target == state
    dcp.load(target := {"own": {"1-5": 0, "2-1": 0}}, checkpoint_id=path / "a")
    assert target["own"] == dict(own_counts(rank)) | {"1-5": 5, "2-1": 1}
    with pytest.warns(dcp.CheckpointWarning, match="differ.*seen|seen.*differ"):
        dcp.save({"seen": counts() | Counter({"1": 7 + rank})}, checkpoint_id=path / "b")
    dcp.save({"seen": counts() + Counter({"1": rank, f"r{rank}": 1})}, checkpoint_id=path / "c")


def test_ranks_keep_their_own_keys(tmp_path):
    launch(3, save_and_load_on_each_rank, path=tmp_path)
    merged = {key: n for rank in range(3) for key, n in own_counts(rank).items()}
    assert dict(dcp.read(tmp_path / "a", "own")["own"]) == merged
    with pytest.warns(dcp.CheckpointWarning, match="different values in 'seen'.*'1'"):
        assert dcp.read(tmp_path / "c", rank=1)["seen"]["1"] == 2
