"""async_save with `overlap`, on host tensors. tests/gpu has the same on a GPU."""

import copy

import pytest
import torch
from releases import asynchronous_stager, needs_stager

import shardkeep as dcp


def start():
    """Its copy takes far longer than the way to the next step."""
    model = torch.nn.ModuleDict(
        {"large": torch.nn.Linear(4096, 8192), "norm": torch.nn.BatchNorm1d(4)}
    )
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    return model


def assert_saved(path, expected):
    torch.testing.assert_close(dcp.read(path, "model")["model"], expected, rtol=0, atol=0)


def test_buffers_and_steps_right_after_the_call_are_not_saved(tmp_path):
    model = start()
    optimizers = [torch.optim.SGD(part.parameters(), momentum=0.9) for part in model.values()]

    def earlier_hook(*_):
        model.norm.bias.detach().add_(1)

    optimizers[1].register_step_pre_hook(earlier_hook)
    for step in range(3):
        expected = copy.deepcopy(model.state_dict())
        momentum = copy.deepcopy(optimizers[1].state_dict()["state"])
        pending = dcp.async_save(
            {"model": model, "optimizers": optimizers}, checkpoint_id=tmp_path, overlap=optimizers
        )
        model.norm(torch.randn(8, 4))
        for optimizer in reversed(optimizers):
            optimizer.step()
        pending.result()
        assert_saved(tmp_path, expected)
        saved = dcp.read(tmp_path)["optimizers"][1]["state"]
        torch.testing.assert_close(saved, momentum, rtol=0, atol=0)
        assert len(saved) == (2 if step else 0)


def test_a_change_outside_the_step_is_never_saved(tmp_path):
    model = start()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        dcp.save({"model": model}, checkpoint_id=tmp_path)
        expected = copy.deepcopy(model.state_dict())
        pending = dcp.async_save({"model": model}, checkpoint_id=tmp_path, overlap=optimizer)
        model.large.weight.data.add_(1)
        if error := pending.exception():
            assert "'model.large.weight' was changed while" in str(error)
        assert_saved(tmp_path, expected)


class StandIn(torch.optim.Optimizer):
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def __getattr__(self, name):
        return getattr(self.optimizer, name)

    def step(self):
        self.optimizer.step()


def test_a_stand_in_for_an_optimizer_waits(tmp_path):
    model = start()
    expected = copy.deepcopy(model.state_dict())
    optimizer = StandIn(torch.optim.SGD(model.parameters(), fused=True))
    pending = dcp.async_save({"model": model}, checkpoint_id=tmp_path, overlap=optimizer)
    optimizer.step()
    pending.result()
    assert_saved(tmp_path, expected)


def test_a_save_within_a_step_is_copied_before_the_call_returns(tmp_path):
    model = start()
    expected = copy.deepcopy(model.state_dict())
    optimizer = torch.optim.SGD(model.parameters(), fused=True)
    with pytest.warns(dcp.CheckpointWarning, match="within an optimizer's step"):
        optimizer.step(
            lambda: dcp.async_save({"model": model}, checkpoint_id=tmp_path, overlap=optimizer)
        ).result()
    assert_saved(tmp_path, expected)


def test_an_interrupted_call_leaves_the_state_free_and_saves_nothing(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = start()
    optimizer = torch.optim.SGD(model.parameters(), fused=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dcp._state.overlap.Overlap, "delay_steps", interrupt)
        dcp.async_save({"model": model}, checkpoint_id=tmp_path / "a", overlap=optimizer)
    optimizer.step()
    dcp.save({"model": model}, checkpoint_id=tmp_path / "b")
    assert_saved(tmp_path / "b", model.state_dict())
    assert not (tmp_path / "a/.metadata").exists()


def test_parameters_may_be_given_other_memory(tmp_path):
    model = start()
    expected = {name: one.detach().clone() for name, one in model.named_parameters()}
    state = {"model": dict(model.named_parameters())}
    optimizer = torch.optim.SGD(model.parameters())
    pending = dcp.async_save(state, checkpoint_id=tmp_path, overlap=optimizer)
    for parameter in model.parameters():
        parameter.data = torch.empty(0)
    pending.result()
    assert_saved(tmp_path, expected)


@needs_stager
def test_anything_may_change_once_it_is_staged(tmp_path):
    model = start()
    expected = copy.deepcopy(model.state_dict())
    response = dcp.async_save(
        {"model": model},
        checkpoint_id=tmp_path,
        overlap=torch.optim.SGD(model.parameters()),
        async_stager=asynchronous_stager(),
    )
    response.staging_completion.result()
    model.large.weight.detach().zero_()
    response.upload_completion.result()
    assert_saved(tmp_path, expected)


def test_a_capturable_optimizer_is_copied_before_the_call_returns(tmp_path):
    model = start()
    expected = copy.deepcopy(model.state_dict())
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    with pytest.warns(dcp.CheckpointWarning, match="capturable"):
        pending = dcp.async_save({"model": model}, checkpoint_id=tmp_path, overlap=optimizer)
    model.norm.weight.detach().zero_()
    pending.result()
    assert_saved(tmp_path, expected)


@pytest.mark.parametrize(
    "option, message",
    [
        ({"overlap": True}, "takes PyTorch's optimizers, not a bool"),
        ({"overlap": torch.nn.Linear(1, 1)}, "takes PyTorch's optimizers, not a Linear"),
        ({"gpu_snapshot": "8GB"}, "gpu_snapshot is '8GB'"),
        ({"gpu_snapshot": -1}, "gpu_snapshot is -1"),
    ],
)
def test_wrong_options_are_named(tmp_path, option, message):
    with pytest.raises(dcp.CheckpointError, match=message):
        dcp.async_save({"w": torch.ones(1)}, checkpoint_id=tmp_path, **option)


@pytest.mark.parametrize("limit", [True, 0, 8e9, 1 << 70])
def test_a_gpu_snapshot_leaves_host_tensors_as_they_were(tmp_path, limit):
    dcp.async_save({"w": torch.ones(3)}, checkpoint_id=tmp_path, gpu_snapshot=limit).result()
    assert dcp.read(tmp_path)["w"].tolist() == [1, 1, 1]
