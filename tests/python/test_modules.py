"""Modules with tied weights, without memory, or with state that changes its shape."""

import pytest
import torch
import torch.distributed.checkpoint as stock
from ranks import on_ranks
from safetensors.torch import save_file
from states import assert_same, network, numbered, whole
from torch.distributed.fsdp import fully_shard

import shardkeep as dcp

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is", "error::shardkeep.CheckpointWarning"
)
PARTIAL = dcp.DefaultLoadPlanner(allow_partial_load=True)


def tied(seed, device="cpu"):
    torch.manual_seed(seed)
    with torch.device(device):
        model = torch.nn.Sequential(torch.nn.Embedding(7, 5), torch.nn.Linear(5, 7))
    model[1].weight = model[0].weight
    return model


def without(key, state):
    return {name: tensor for name, tensor in state.items() if name != key}


@pytest.mark.parametrize("saver", [dcp, stock])
@pytest.mark.parametrize("planner", [None, PARTIAL])
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("absent", ["0.weight", "1.weight"])
def test_a_weight_saved_under_one_name_fills_both(tmp_path, absent, device, planner, saver):
    expected = tied(0).state_dict()
    saver.save({"model": without(absent, expected)}, checkpoint_id=tmp_path)
    model, plain = tied(1, device), tied(1, device).state_dict()
    weight = model[0].weight
    for target in (model, plain):
        assert dcp.load({"model": target}, checkpoint_id=tmp_path, planner=planner).missing == []
    assert model[0].weight is model[1].weight is weight
    assert plain["0.weight"].data_ptr() == plain["1.weight"].data_ptr()
    assert_same([model.state_dict(), plain], [expected, expected])


def test_a_tie_between_two_modules_is_followed(tmp_path):
    embedding, head = tied(0)
    dcp.save({"embedding": embedding, "a head": {"bias": head.bias}}, checkpoint_id=tmp_path)
    model = tied(1, "meta")
    dcp.load({"embedding": model[0], "a head": model[1]}, checkpoint_id=tmp_path)
    assert model[0].weight is model[1].weight
    assert_same(model.state_dict(), tied(0).state_dict())


def test_a_weight_that_is_not_tied_is_still_missing(tmp_path):
    dcp.save(without("1.weight", tied(0).state_dict()), checkpoint_id=tmp_path)
    for device in ("cpu", "meta"):
        model = tied(1, device)
        model[1].weight = torch.nn.Parameter(torch.zeros_like(model[0].weight))
        with pytest.raises(dcp.CheckpointError, match=r"1\.weight"):
            dcp.load(model.state_dict(), checkpoint_id=tmp_path)


@on_ranks(2)
def test_a_tie_under_fsdp_is_followed(tmp_path):
    expected = tied(0).state_dict()
    dcp.save({"model": without("1.weight", expected)}, checkpoint_id=tmp_path)
    for device in ("cpu", "meta"):
        model = fully_shard(tied(1, device))
        dcp.load({"model": model}, checkpoint_id=tmp_path)
        assert model[0].weight is model[1].weight
        assert_same([whole(one) for one in model.state_dict().values()], list(expected.values()))
        assert_same(model(torch.arange(7)), tied(0)(torch.arange(7)))


def test_a_safetensors_file_of_a_tied_model_loads(tmp_path):
    save_file(without("1.weight", tied(0).state_dict()), tmp_path / "model.safetensors")
    dcp.load((model := tied(1)).state_dict(), checkpoint_id=tmp_path)
    assert_same(model.state_dict(), tied(0).state_dict())


def test_what_stays_on_the_meta_device_is_named(tmp_path):
    dcp.save({"model": without("1.bias", tied(0).state_dict())}, checkpoint_id=tmp_path)
    model = tied(1, "meta")
    model.register_buffer("angles", torch.empty(3, device="meta"), persistent=False)
    with pytest.warns(dcp.CheckpointWarning, match=r"meta device.*'model.1.bias', 'model.angles'"):
        dcp.load({"model": model}, checkpoint_id=tmp_path, planner=PARTIAL)


class Extra(torch.nn.Linear):
    def __init__(self, extra):
        super().__init__(2, 2)
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, extra):
        self.extra = extra


@pytest.mark.parametrize("saver", [dcp, stock])
@pytest.mark.parametrize(
    ("saved", "fresh"),
    [
        (numbered(2322, dtype=torch.uint8), torch.zeros(4, dtype=torch.uint8)),
        (numbered(4, dtype=torch.uint8), torch.zeros(4)),
        (numbered(3), None),
        ({"history": numbered(9, 2)}, {"history": torch.zeros(1, 2)}),
        ({"history": numbered(9, 2)}, torch.zeros(0)),
        (numbered(3), {"history": torch.zeros(1, 2)}),
    ],
)
def test_extra_state_comes_back_whatever_its_shape(tmp_path, saved, fresh, saver):
    saver.save({"model": torch.nn.Sequential(Extra(saved))}, checkpoint_id=tmp_path)
    model, plain = torch.nn.Sequential(Extra(fresh)), torch.nn.Sequential(Extra(fresh)).state_dict()
    for target in (model, plain):
        dcp.load({"model": target}, checkpoint_id=tmp_path)
    assert_same([model[0].extra, plain["0._extra_state"]], [saved, saved])


class Growing(torch.nn.Module):
    def __init__(self, seen):
        super().__init__()
        self.register_buffer("seen", seen)


class OwnLoader(Growing):
    def _load_from_state_dict(self, state, prefix, *others):
        self.seen = torch.empty_like(state[prefix + "seen"])
        super()._load_from_state_dict(state, prefix, *others)


def hooked(seen):
    def resize(module, state, prefix, *_):
        module.seen.resize_(state[prefix + "seen"].shape)

    module = Growing(seen)
    module.register_load_state_dict_pre_hook(resize)
    return module


class Wrapper:
    def __init__(self, model):
        self.parts = [model]

    def state_dict(self):
        return dict(self.parts[0].state_dict())

    def load_state_dict(self, state):
        self.parts[0].load_state_dict(state)


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapper])
@pytest.mark.parametrize("kind", [OwnLoader, hooked])
def test_a_modules_own_loader_gets_a_buffer_with_its_saved_shape(tmp_path, kind, wrap):
    dcp.save({"model": torch.nn.Sequential(kind(numbered(5, 2)))}, checkpoint_id=tmp_path)
    model = torch.nn.Sequential(kind(torch.zeros(0)))
    dcp.load({"model": wrap(model)}, checkpoint_id=tmp_path)
    assert_same(model[0].seen, numbered(5, 2))


def test_a_lazy_module_takes_its_shapes_from_the_checkpoint(tmp_path):
    dcp.save({"model": network()[0]}, checkpoint_id=tmp_path)
    dcp.load({"model": (model := torch.nn.LazyLinear(7))}, checkpoint_id=tmp_path)
    assert_same(model.state_dict(), network()[0].state_dict())


@pytest.mark.parametrize(
    "make", [lambda n: Growing(torch.zeros(n)), lambda n: torch.nn.BatchNorm1d(n, affine=False)]
)
def test_other_buffers_of_another_shape_are_refused_before_anything_changes(tmp_path, make):
    dcp.save({"model": network(0).append(make(3))}, checkpoint_id=tmp_path)
    model = network(1).append(make(4))
    with pytest.raises(dcp.CheckpointError, match=r"model\.3\..*\[3\].*\[4\]"):
        dcp.load({"model": model}, checkpoint_id=tmp_path)
    assert_same(model[:3].state_dict(), network(1).state_dict())


def test_a_buffer_that_its_loader_does_not_resize_is_reported(tmp_path):
    class Lenient(torch.nn.Module):
        def __init__(self, size):
            super().__init__()
            self.register_buffer("table", torch.ones(size))

        def load_state_dict(self, state):
            pass

    dcp.save({"model": Lenient(3)}, checkpoint_id=tmp_path)
    with pytest.warns(dcp.CheckpointWarning, match="did not give them that shape: 'model.table'"):
        dcp.load({"model": Lenient(4)}, checkpoint_id=tmp_path)
