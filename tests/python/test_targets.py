"""Targets that are not shaped like the state that was saved."""

import enum
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
import torch
from states import Holder, assert_same, network, numbered, train

import shardkeep as dcp

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning")


@pytest.fixture
def reload(tmp_path):
    def call(saved, target, **options):
        dcp.save({"x": saved}, checkpoint_id=tmp_path / "a")
        dcp.load(state := {"x": target}, checkpoint_id=tmp_path / "a", **options)
        return state["x"]

    return call


def test_containers_that_grew_or_shrank_are_rebuilt(tmp_path):
    def fresh():
        return {
            "seen": Counter(old=1),
            "losses": [],
            "best": {},
            "queue": deque(maxlen=2),
            "stack": [1, 2],
            "kept": [],
        }

    grown = {
        "seen": Counter(a=2),
        "losses": [1.0, 2.0],
        "best": {7: numbered(3)},
        "queue": deque([numbered(2)], 2),
        "stack": [5],
        "kept": [numbered(2), numbered(3)],
    }
    dcp.save({"plain": grown, "holder": Holder(grown)}, checkpoint_id=tmp_path)
    target = {"plain": fresh(), "holder": Holder(fresh())}
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target["plain"], grown)
    assert_same(target["holder"].state, grown)


def test_a_meta_model_gets_memory(tmp_path):
    dcp.save({"model": network()}, checkpoint_id=tmp_path)
    model, plain = network(1).to("meta"), network(1).to("meta").state_dict()
    dcp.load({"model": model}, checkpoint_id=tmp_path)
    dcp.load({"model": plain}, checkpoint_id=tmp_path)
    assert_same(model.state_dict(), network().state_dict())
    assert_same(plain, network().state_dict())
    with pytest.raises(dcp.CheckpointError, match=r"'model\.0\.weight'.*meta"):
        dcp.save({"model": network().to("meta")}, checkpoint_id=tmp_path)


@pytest.mark.parametrize(
    ("saved", "fresh"),
    [
        ({"n": 3, "order": numbered(4)}, {"n": 0}),
        ({"sum": numbered(2), "best": numbered(2), "at": 7}, {"sum": torch.zeros(2)}),
        ({"fc.weight": numbered(2), "best": 7}, {"fc.weight": torch.zeros(2)}),
        (defaultdict(list, a=[numbered(2)], b=[numbered(3)]), defaultdict(list, a=[])),
        (defaultdict(list, a=[numbered(2)]), {}),
        (OrderedDict(a=numbered(2)), {}),
        (deque([numbered(2)] * 4, 4), deque(maxlen=2)),
        ((numbered(2),), []),
    ],
)
def test_an_object_gets_all_that_it_saved(reload, saved, fresh):
    assert_same(reload(Holder(saved), Holder(fresh)).state, saved)


def test_a_mapping_that_is_restored_in_part_draws_a_warning(reload):
    with pytest.warns(dcp.CheckpointWarning, match="'x'.*'order'"):
        assert reload({"n": 3, "at": 7, "order": numbered(4)}, {"n": 0}) == {"n": 3, "at": 7}
    with pytest.warns(dcp.CheckpointWarning, match="'x'.*'optim'"):
        held = reload(Holder({"n": 3, "optim": {"m": numbered(4)}}), Holder({"n": 0}))
    assert held.state == {"n": 3}


@pytest.mark.parametrize("form", [lambda state: state, dict])
def test_a_part_of_a_model_gains_nothing(reload, form):
    larger = network().append(torch.nn.BatchNorm1d(3))
    larger.scale = torch.nn.Parameter(torch.tensor(2.0))
    assert_same(reload(larger, form(network(1).state_dict())), form(network().state_dict()))


def test_an_empty_root_asks_for_nothing(tmp_path):
    dcp.save({"a": 1}, checkpoint_id=tmp_path)
    assert dcp.load(target := {}, checkpoint_id=tmp_path).unused == ["a"] and target == {}


def test_a_modules_extra_state_is_data(reload):
    class Counting(torch.nn.Module):
        def __init__(self, seen):
            super().__init__()
            self.seen = seen

        def get_extra_state(self):
            return self.seen

        def set_extra_state(self, seen):
            self.seen = seen

    for fresh in (Counter(old=1), {}):
        assert_same(reload(Counting(Counter(new=2)), Counting(fresh)).seen, Counter(new=2))


@pytest.mark.parametrize("key", ["a", (1, 2)])
def test_a_defaultdict_keeps_the_targets_factory(reload, key):
    def fresh():
        return defaultdict(lambda: defaultdict(lambda: 5))

    saved = fresh()
    saved[key]["n"] += 1
    (loaded,) = reload([saved], [fresh()])
    for one in (loaded, reload(saved, fresh())):
        assert (one[key]["n"], one[key]["new"], one["new"]["new"]) == (6, 5, 5)


def test_a_defaultdict_makes_the_objects_that_it_gains(reload):
    loaded = reload({"a": Holder({"n": 1})}, defaultdict(lambda: Holder({"n": 0})))
    assert loaded["a"].state == {"n": 1}


def test_keys_that_are_no_literals(reload):
    mode = enum.Enum("Mode", "TRAIN")
    assert_same(reload({np.int64(3): numbered(2)}, {}), {3: numbered(2)})
    saved = {mode.TRAIN: numbered(2)}
    assert_same(reload(saved, {mode.TRAIN: torch.zeros(2)}), saved)
    for target in ({}, None):
        with pytest.warns(dcp.CheckpointWarning, match="as text.*Mode.TRAIN"):
            reload(saved, target)


def test_a_mapping_that_answers_for_attributes(reload):
    class Attributes(dict):
        __getattr__ = dict.__getitem__

    loaded = reload(Holder(Attributes(w=numbered(2))), Holder(Attributes(w=torch.zeros(2))))
    assert_same(loaded.state.w, numbered(2))


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_one_tensor_in_two_places_takes_equal_values_only(reload, shape):
    value = numbered(*shape) * torch.nan
    assert_same(reload([value, value.clone()], [torch.zeros(shape)] * 2), [value, value])
    with pytest.raises(dcp.CheckpointError, match=r"'x\.0' and 'x\.1' are one tensor"):
        reload([value, numbered(*shape)], [torch.zeros(shape)] * 2)


def test_a_meta_model_keeps_its_ties_and_its_optimizer(tmp_path):
    def start(device):
        with torch.device(device):
            model = torch.nn.Sequential(torch.nn.Linear(5, 5), torch.nn.Linear(5, 5))
        model[1].weight = model[0].weight
        return {"adam": torch.optim.Adam(model.parameters()), "model": model}

    saved, target = start("cpu"), start("meta")
    train(saved["model"], saved["adam"])
    dcp.save(saved, checkpoint_id=tmp_path)
    with pytest.raises(dcp.CheckpointError, match="'adam' has parameters on the meta device"):
        dcp.load({"adam": target["adam"]}, checkpoint_id=tmp_path)
    dcp.load(target, checkpoint_id=tmp_path)
    assert target["model"][1].weight is target["model"][0].weight
    assert train(target["model"], target["adam"]) == train(saved["model"], saved["adam"])


def test_a_partial_load_deletes_nothing(reload):
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    assert reload({1: "saved"}, {1: "", 2: "own"}, planner=planner) == {1: "saved", 2: "own"}
    saved = {"state": {"a": {"m": numbered(2)}}, "param_groups": [{"params": ["a"], "lr": 1}]}
    own = {"a": {"m": torch.zeros(2), "v": numbered(3)}, "b": {"m": numbered(4)}}
    groups = [{"params": ["a", "b"], "lr": 0, "decay": 2}]
    loaded = reload(saved, {"state": own, "param_groups": groups}, planner=planner)
    expected = {"a": {"m": numbered(2), "v": numbered(3)}, "b": {"m": numbered(4)}}
    assert_same(loaded["state"], expected)
    assert (loaded["param_groups"][0]["lr"], loaded["param_groups"][0]["decay"]) == (1, 2)
