"""An optimizer, fresh or not, gets exactly the state that was saved."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as stock
from ranks import launch, on_ranks
from states import assert_same, network, numbered, train, whole
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import shardkeep as dcp

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning")

KINDS = ["Adam", "AdamW", "Adafactor", "Adagrad", "ASGD", "LBFGS", "NAdam", "RMSprop", "Rprop"]


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_training_goes_on_bit_for_bit(tmp_path, kind, steps_before):
    def start(seed):
        model = network(seed)
        return model, getattr(torch.optim, kind)(model.parameters(), lr=0.01 * (1 + seed))

    model, optimizer = start(0)
    train(model, optimizer)
    dcp.save({"model": model, "optimizer": optimizer}, checkpoint_id=tmp_path)
    resumed, fresh = start(1)
    train(resumed, fresh, steps_before)
    report = dcp.load({"model": resumed, "optimizer": fresh}, checkpoint_id=tmp_path)
    assert report.unused == []
    assert train(resumed, fresh) == train(model, optimizer)


def test_a_fresh_state_dict_gets_all_entries(tmp_path):
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    target = {"optimizer": optimizer.state_dict()}
    train(model, optimizer)
    dcp.save({"optimizer": optimizer.state_dict()}, checkpoint_id=tmp_path)
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target["optimizer"], optimizer.state_dict())


@pytest.mark.parametrize("held", [numbered(5), [numbered(5), numbered(2)], 3, {(1, 2): 3}])
def test_state_that_is_no_mapping_of_fields(tmp_path, held):
    def start():
        return torch.optim.SGD([torch.nn.Parameter(numbered(5))])

    optimizer, fresh = start(), start()
    optimizer.state[optimizer.param_groups[0]["params"][0]] = held
    optimizer.state["of all"] = held
    dcp.save({"optimizer": optimizer}, checkpoint_id=tmp_path)
    assert dcp.load({"optimizer": fresh}, checkpoint_id=tmp_path).unused == []
    assert_same(fresh.state_dict(), optimizer.state_dict())


def test_a_mapping_that_only_looks_like_an_optimizers(tmp_path):
    state = {"x": {"state": {"phase": "warm"}, "param_groups": []}}
    dcp.save(state, checkpoint_id=tmp_path)
    dcp.load(target := {"x": {"state": {"phase": ""}, "param_groups": []}}, checkpoint_id=tmp_path)
    assert_same(target, state)


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.idle = (torch.nn.Parameter(numbered(5)) for _ in range(2))

    def forward(self, x):
        return x * self.used


class App:
    """As in PyTorch's tutorial."""

    def __init__(self, model, optimizer):
        self.parts = model, optimizer

    def state_dict(self):
        return dict(zip(("model", "optim"), get_state_dict(*self.parts), strict=True))

    def load_state_dict(self, state):
        set_state_dict(
            *self.parts, model_state_dict=state["model"], optim_state_dict=state["optim"]
        )


@pytest.mark.parametrize("wrap", [App, lambda model, optimizer: {"m": model, "o": optimizer}])
def test_a_parameter_with_no_gradient_stays_without_state(tmp_path, wrap):
    def start():
        model = Pair()
        return model, torch.optim.Adam(model.parameters())

    model, optimizer = start()
    train(model, optimizer)
    dcp.save({"app": wrap(model, optimizer)}, checkpoint_id=tmp_path)
    resumed, fresh = start()
    dcp.load({"app": wrap(resumed, fresh)}, checkpoint_id=tmp_path)
    assert not fresh.state.get(resumed.idle)
    assert_same(fresh.state[resumed.used], optimizer.state[model.used])


def test_the_flat_form_loads(tmp_path):
    options = StateDictOptions(flatten_optimizer_state_dict=True)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    target = {"optim": copy.deepcopy(get_state_dict(model, optimizer, options=options)[1])}
    train(model, optimizer)
    state = {"optim": get_state_dict(model, optimizer, options=options)[1]}
    dcp.save(state, checkpoint_id=tmp_path)
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target, state)


def test_a_state_from_before_the_first_step_clears_a_used_optimizer(tmp_path):
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    dcp.save({"optimizer": optimizer}, checkpoint_id=tmp_path)
    train(model, optimizer)
    dcp.load({"optimizer": optimizer}, checkpoint_id=tmp_path)
    assert not optimizer.state


def sharded(seed):
    model = fully_shard(network(seed))
    return model, torch.optim.AdamW(model.parameters())


def save_sharded(path):
    model, optimizer = sharded(0)
    train(model, optimizer)
    dcp.save({"model": model, "optimizer": optimizer}, checkpoint_id=path / "ckpt")
    moments = [{k: whole(v) for k, v in one.items()} for one in optimizer.state.values()]
    if torch.distributed.get_rank() == 0:
        torch.save(moments, path / "expected")


def resume_sharded(path):
    for as_dict in (False, True):
        model, optimizer = sharded(1)
        state = {"model": model, "optimizer": optimizer.state_dict() if as_dict else optimizer}
        dcp.load(state, checkpoint_id=path / "ckpt")
        if as_dict:
            optimizer.load_state_dict(state["optimizer"])
        moments = [{k: whole(v) for k, v in one.items()} for one in optimizer.state.values()]
        assert_same(moments, torch.load(path / "expected"))
        train(model, optimizer)


def resume_from_meta(path):
    model = fully_shard(network(1).to("meta"))
    optimizer = torch.optim.AdamW(model.parameters())
    dcp.load({"model": model, "optimizer": optimizer}, checkpoint_id=path / "ckpt")
    reference = sharded(0)
    assert train(model, optimizer) == train(*reference, steps=4)[2:]


def test_an_fsdp_model_on_the_meta_device_resumes(tmp_path):
    launch(2, save_sharded, path=tmp_path)
    launch(2, resume_from_meta, path=tmp_path)


def test_a_fresh_fsdp_optimizer_resumes_on_another_world_size(tmp_path):
    launch(4, save_sharded, path=tmp_path)
    launch(3, resume_sharded, path=tmp_path)


def fine_tuning(seed, frozen, lists_frozen, wrap=lambda model: model):
    """Its layers have equal shapes, so only the groups tell whose state is whose."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(*(torch.nn.Linear(5, 5) for _ in range(3)))
    model[frozen].requires_grad_(False)
    listed = [one for one in wrap(model).parameters() if lists_frozen or one.requires_grad]
    return model, torch.optim.AdamW(listed, lr=0.01 * (1 + seed))


class FlatApp(App):
    options = StateDictOptions(flatten_optimizer_state_dict=True)

    def state_dict(self):
        both = get_state_dict(*self.parts, options=self.options)
        return dict(zip(("model", "optim"), both, strict=True))

    def load_state_dict(self, state):
        both = {"model_state_dict": state["model"], "optim_state_dict": state["optim"]}
        set_state_dict(*self.parts, **both, options=self.options)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("saver", [dcp, stock])
@pytest.mark.parametrize("saved_lists_frozen", [False, True])
@pytest.mark.parametrize("frozen", [0, 1, 2])
@pytest.mark.parametrize("form", [App, FlatApp, None])
def test_an_optimizer_may_list_frozen_parameters_that_the_saved_one_lacks(
    tmp_path, form, frozen, saved_lists_frozen, saver
):
    def state(model, optimizer):
        return {"app": form(model, optimizer)} if form else {"model": model, "optimizer": optimizer}

    original = fine_tuning(0, frozen, saved_lists_frozen)
    train(*original)
    saver.save(state(*original), checkpoint_id=tmp_path)
    resumed = fine_tuning(1, frozen, lists_frozen=True)
    train(*resumed, steps=frozen % 2)
    dcp.load(state(*resumed), checkpoint_id=tmp_path)
    assert train(*resumed, steps=3) == train(*original, steps=3)


class PlainApp:
    def __init__(self, model, optimizer):
        self.model, self.optimizer = model, optimizer

    def state_dict(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


def two_layers(frozen, width=4):
    model = torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.Linear(width, 4))
    model[frozen].requires_grad_(False)
    return model


def save_the_second_layers_state(path, width):
    model = two_layers(0, width)
    optimizer = torch.optim.Adam([one for one in model.named_parameters() if one[1].requires_grad])
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    dcp.save({"app": PlainApp(model, optimizer)}, checkpoint_id=path)
    return optimizer.state[model[1].weight]


@pytest.mark.parametrize("own_group", [False, True])
def test_a_wrapped_optimizer_may_list_frozen_parameters_in_any_group(tmp_path, own_group):
    saved = save_the_second_layers_state(tmp_path, 6)
    model = two_layers(0, 6)
    groups = [{"params": list(one.parameters())} for one in (model if own_group else [model])]
    optimizer = torch.optim.Adam(groups)
    dcp.load({"app": PlainApp(model, optimizer)}, checkpoint_id=tmp_path)
    assert_same(optimizer.state[model[1].weight], saved)
    assert not optimizer.state[model[0].weight]


@pytest.mark.parametrize(
    ("width", "parameters", "cause"),
    [(6, "parameters", "do not tell which"), (4, "named_parameters", "state for '1.weight'")],
)
def test_state_never_goes_to_another_layer_than_its_own(tmp_path, width, parameters, cause):
    save_the_second_layers_state(tmp_path, width)
    model = two_layers(1, width)
    optimizer = torch.optim.Adam(getattr(model, parameters)())
    before = model[0].weight.clone()
    with pytest.raises(dcp.CheckpointError, match=cause):
        dcp.load({"app": PlainApp(model, optimizer)}, checkpoint_id=tmp_path)
    assert torch.equal(model[0].weight, before)


@on_ranks(2)
def test_frozen_parameters_may_be_added_under_fsdp(tmp_path):
    model, optimizer = fine_tuning(0, 0, False, fully_shard)
    train(model, optimizer)
    dcp.save({"model": model, "optimizer": optimizer}, checkpoint_id=tmp_path)
    resumed, fresh = fine_tuning(1, 0, True, fully_shard)
    dcp.load({"model": resumed, "optimizer": fresh}, checkpoint_id=tmp_path)
    assert train(resumed, fresh, steps=3) == train(model, optimizer, steps=3)


def test_a_meta_optimizer_is_refused_before_anything_changes(tmp_path):
    model = network()
    train(model, optimizer := torch.optim.Adam(model.parameters()))
    dcp.save({"optimizer": optimizer, "w": numbered(2)}, checkpoint_id=tmp_path)
    target = {"optimizer": torch.optim.Adam(network().to("meta").parameters()), "w": torch.zeros(2)}
    with pytest.raises(dcp.CheckpointError, match="meta device"):
        dcp.load(target, checkpoint_id=tmp_path)
    assert not target["w"].any()
