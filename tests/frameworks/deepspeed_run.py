"""Checks the DeepSpeed recipe of docs/how-to/flat-shards.md on CPU ranks.

CI leaves it out, because DeepSpeed builds from source. To run it:

    scripts/venv deepspeed && .venv/bin/pytest tests/frameworks/deepspeed_run.py
"""

import os

import job
import pytest
import torch
import torch.distributed as dist
from programs import example
from ranks import launch

import shardkeep


def train(folder, stage, steps, name):
    job.as_under_torchrun()
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    # This spares the minutes in which DeepSpeed would compile its shared-memory collectives.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model = job.llama()
    config = {"train_batch_size": job.BATCH, "zero_optimization": {"stage": stage}}
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    exec(example("flat-shards.md", 2), names := {"shardkeep": shardkeep, "dist": dist})

    def take(step):
        engine.backward(job.loss_at(step, engine))
        engine.step()

    if steps[0] > 1:
        take(10)
        shardkeep.load_latest(names["zero_state"](engine), folder)
        engine.optimizer.update_lp_params()
    for step in steps:
        take(step)
        if step == 2:
            shardkeep.save(names["zero_state"](engine), checkpoint_id=folder / "step-2")
    if dist.get_rank() == 0:
        torch.save([one.clone() for one in job.weights_of(model)], folder / name)


@pytest.mark.parametrize("stage", [1, 2])
def test_zero_resumes_on_another_number_of_ranks(tmp_path, stage):
    launch(2, train, folder=tmp_path, stage=stage, steps=[1, 2, 3, 4], name="whole")
    launch(3, train, folder=tmp_path, stage=stage, steps=[3, 4], name="resumed")
    resumed, expected = (torch.load(tmp_path / name) for name in ("resumed", "whole"))
    torch.testing.assert_close(resumed, expected, atol=2e-5, rtol=0)
