"""A run whose weights turn to NaN, as a user and an operator meet it."""

import logging
import math
import os
import shutil
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import launch
from service import ask, browse, cli, eventually
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import shardkeep as dcp

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning")


def new_state():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    model.register_buffer("mask", torch.full((4, 4), -math.inf).triu(1))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters()), "step": 0}


def train(state):
    state["model"](torch.ones(2, 4)).sum().backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()
    state["step"] += 1


def diverge_at_step_4(run):
    state = new_state()
    dcp.set_retention(run, keep_last=2)
    for step in range(1, 8):
        train(state)
        if step == 4 and dist.get_rank() == 1:
            state["model"].weight.to_local().detach()[0, 0] = math.nan
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", dcp.CheckpointWarning)
            dcp.save(state, checkpoint_id=run / f"step-{step}")
        said = [str(one.message) for one in caught if one.category is dcp.CheckpointWarning]
        assert len(said) == (step >= 4)
        assert all(
            "'model.weight' has 1 NaN on rank 1" in text and "step-3" in text for text in said
        )


def resume(run):
    with pytest.warns(dcp.CheckpointWarning, match="step-7 is not clean.*resume from step-3"):
        assert dcp.load_latest(new_state(), run).clean is False
    state, expected = new_state(), new_state()
    assert dcp.load_latest(state, run, clean=True).clean and state["step"] == 3
    for _ in range(3):
        train(expected)
    assert torch.equal(state["model"].weight.full_tensor(), expected["model"].weight.full_tensor())
    train(state)
    dcp.save(state, checkpoint_id=run / "step-4")


def test_a_run_that_diverges_at_step_4_resumes_from_step_3(service, monkeypatch):
    run = service.root / "run"
    monkeypatch.setenv("SHARDKEEP_JOB", "lm")
    launch(2, diverge_at_step_4, run=run)
    eventually(lambda: sorted(os.listdir(run))[1:] == ["step-3", "step-6", "step-7"])

    assert "Not clean: since step-4, 'model.weight' on rank 1" in cli("ls", run).stdout
    listed = ask("ls", run)["checkpoints"]
    assert [one["clean"] for one in listed] == [True, False, False]
    assert listed[-1]["divergence"]["first_step"] == 4
    assert ask("show", run / "step-7")["non_finite"] == [
        {
            "name": "model.weight",
            "nans": 1,
            "infinities": 0,
            "rank": 1,
            "rank_count": 1,
            "diverged": True,
        },
        {
            "name": "model.mask",
            "nans": 0,
            "infinities": 6,
            "rank": 0,
            "rank_count": 1,
            "diverged": False,
        },
    ]
    assert "no: since step-4" in cli("show", run / "step-7").stdout
    assert "not clean" in cli("verify", run / "step-7").stdout
    assert "is not clean" in cli("latest", run).stderr and "is not clean" in cli("status").stdout
    for variables in (os.environ, {}):
        assert cli("latest", run, "--clean", env=variables).stdout == f"{run}/step-3\n"
    metrics = service.metrics()
    assert metrics['shardkeep_diverged_tensors{training_job="lm"}'] == 1
    assert metrics['shardkeep_diverged_since_step{training_job="lm"}'] == 4
    with browse(service.url) as page:
        page.wait_for_selector(".badge:text('diverged')")
        page.click("summary")
        page.wait_for_selector("#runs td:has-text('not clean since step-4')")

    launch(3, resume, run=run)
    assert service.metrics()['shardkeep_diverged_tensors{training_job="lm"}'] == 0
    assert dcp.latest(run, clean=True) == f"{run}/step-4"


def test_the_counts_are_pytorchs_for_every_bit_pattern_of_the_narrow_dtypes(tmp_path):
    dtypes = {one for one in vars(torch).values() if isinstance(one, torch.dtype)}
    narrow = [one for one in dtypes if one.is_floating_point and one.itemsize <= 2]
    state = {}
    for dtype in (one for one in narrow if "float4" not in str(one)):
        whole = torch.uint8 if dtype.itemsize == 1 else torch.int16
        # Past a block's end, and not a whole number of vectors.
        state[str(dtype)] = torch.arange(70_001).to(whole).view(dtype)
    state["complex"] = torch.view_as_complex(torch.tensor([[math.nan, math.inf], [0, -math.inf]]))
    state["strided"] = torch.full((300, 300), math.nan, dtype=torch.float64).triu().T[::2]
    state["integers"] = torch.full((100,), -1)
    dcp.save(state, checkpoint_id=tmp_path / "a")
    expected = {}
    for name, tensor in state.items():
        numbers = torch.view_as_real(tensor) if tensor.is_complex() else tensor.float()
        expected[name] = [numbers.isnan().sum().item(), numbers.isinf().sum().item()]
    found = {
        one["name"]: [one["nans"], one["infinities"]]
        for one in ask("show", tmp_path / "a")["non_finite"]
    }
    assert len(found) >= 8 and found | {"integers": [0, 0]} == expected


def test_an_asynchronous_save_logs_it_and_numbers_that_are_meant_can_be_accepted(tmp_path, caplog):
    dcp.save({"w": torch.ones(3)}, checkpoint_id=tmp_path / "step-1")
    state = {"w": torch.tensor([1, math.inf, 1])}
    with caplog.at_level(logging.WARNING, "shardkeep"):
        dcp.async_save(state, checkpoint_id=tmp_path / "step-2").result()
    assert "'w' has 1 infinity on rank 0" in caplog.text
    with pytest.warns(dcp.CheckpointWarning, match="not clean"):
        assert dcp.latest(tmp_path).endswith("step-2")
    dcp.save(state, checkpoint_id=tmp_path / "step-3", accept_non_finite=True)
    dcp.save(state, checkpoint_id=tmp_path / "step-4")
    assert dcp.latest(tmp_path, clean=True).endswith("step-4")


def test_the_first_releases_checkpoint_stays_while_no_other_is_clean(tmp_path):
    run = tmp_path / "run"
    shutil.copytree(Path(__file__).parents[1] / "fixtures/release-0d49302/root", run)
    dcp.set_retention(run, keep_last=1)
    for step in (2, 3):
        with pytest.warns(dcp.CheckpointWarning, match="not clean"):
            dcp.save(
                {"model": {"w": torch.full((2, 3), math.nan)}}, checkpoint_id=run / f"step-{step}"
            )
    eventually(lambda: not (run / "step-2").exists())
    report = dcp.load_latest(
        {"model": {"w": torch.zeros(2, 3, dtype=torch.bfloat16)}}, run, clean=True
    )
    assert (report.step, report.clean) == (1, None)
