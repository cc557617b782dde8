"""torchtitan's own checkpoint manager, optimizers and schedulers, with the guide's option."""

import dataclasses
import json
import os
import shlex
import signal
import sys

import job
import pytest
import torch
import torch.distributed as dist
from programs import example
from ranks import on_ranks
from releases import asynchronous_stager
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.optim import AdamW, LRSchedulersContainer, OptimizersContainer
from torchtitan.config import ConfigLoader, Configurable
from torchtitan.config.override import OverrideConfig, apply_overrides

import shardkeep

name = "step-{}".format


@dataclasses.dataclass(kw_only=True, slots=True)
class Recipe(Configurable.Config):
    checkpointer: CheckpointManager.Config | None = None
    override: OverrideConfig = dataclasses.field(default_factory=OverrideConfig)


def recipe():
    return Recipe()


def build(folder, stock=False, suffix="", **settings):
    words = shlex.split(example("torchtitan.md", language="sh").replace("\\\n", ""))
    words[-1] += suffix
    option = [] if stock else words[words.index("--override") :]
    config = ConfigLoader().load(["--module", __name__, "--config", "recipe", *option])
    settings = {"interval": 2, "keep_latest_k": 0 if stock else 2} | settings
    config.checkpointer = CheckpointManager.Config(folder=folder.name, **settings)
    apply_overrides(config.override, config)

    model, progress = job.sharded(job.llama()), torch.nn.Module()
    progress.register_buffer("step", torch.tensor(0))
    adam = AdamW.Config(pattern=".*", fused=False)
    optimizers = OptimizersContainer.Config(optimizers=[adam]).build(model_parts=[model])
    schedulers = LRSchedulersContainer.Config(warmup_steps=6).build(
        optimizers=optimizers, training_steps=20
    )
    manager = config.checkpointer.build(
        model_parts=[model],
        optimizers=optimizers,
        lr_schedulers=schedulers,
        ema=None,
        extra_states={"train_state": progress},
        sd_adapter=None,
        base_folder=str(folder.parent),
    )
    if settings.get("async_mode") == "async_with_pinned_mem":
        # The stager that torchtitan would make needs a GPU.
        manager.stager = asynchronous_stager()

    def train(steps, before_step=lambda *_: None):
        while (step := int(progress.step) + 1) <= steps:
            manager.maybe_wait_for_staging()
            before_step(step, model)
            optimizers.zero_grad()
            job.loss_at(step, model).backward()
            optimizers.step()
            schedulers.step()
            progress.step += 1
            manager.save(step)
        return model

    return manager, train


def fit(mode, folder, steps, stock, before_step):
    manager, train = build(folder, stock, async_mode="disabled" if stock else mode)
    manager.load()
    model = train(steps, before_step)
    manager.close()
    return model


def synchronous(*story):
    return fit("disabled", *story)


def asynchronous(*story):
    return fit("async", *story)


def with_pinned_memory(*story):
    return fit("async_with_pinned_mem", *story)


@pytest.mark.parametrize("train", [synchronous, with_pinned_memory])
def test_it_resumes(tmp_path, train):
    job.check_resume(train, name, tmp_path)


@pytest.mark.parametrize("train", [synchronous, asynchronous])
def test_keep_latest_k_spares_what_is_protected(tmp_path, train):
    job.check_clean_up(train, name, tmp_path)


@on_ranks(2)
def test_the_first_releases_recipe_of_replacing_the_module_still_works(tmp_path):
    sys.modules[CheckpointManager.__module__].dcp = shardkeep
    manager, train = build(tmp_path / "run", stock=True)
    expected = job.weights_of(train(3))
    assert shardkeep.checkpoint_format(tmp_path / "run" / name(2)) == "shardkeep"
    manager, train = build(tmp_path / "run", stock=True)
    assert manager.load()
    torch.testing.assert_close(job.weights_of(train(3)), expected, atol=0, rtol=0)


@on_ranks(2)
def test_a_preempted_job_saves_and_exits(tmp_path):
    suffix = '={"save_on_preemption": true}'
    manager, _ = build(tmp_path / "run", suffix=suffix, interval=10**9, async_mode="async")
    with pytest.raises(SystemExit, match="143"):
        for step in range(1, 10**9):
            manager.save(step)
            if (step, dist.get_rank()) == (2, 1):
                os.kill(os.getpid(), signal.SIGTERM)
            dist.barrier()
    assert shardkeep.latest(tmp_path / "run") == str(tmp_path / "run" / name(step))


@on_ranks(2)
def test_a_named_step_never_falls_back_and_the_last_save_has_only_the_model(tmp_path):
    manager, train = build(tmp_path / "run", async_mode="async", export_dtype="bfloat16")
    train(4)
    manager.save(5, last_step=True)
    last = shardkeep.read(tmp_path / "run" / name(5))
    assert "optimizer" not in last and last["lm_head.weight"].dtype == torch.bfloat16
    shardkeep.collectives.broadcast_from(lambda: job.flip_a_bit(tmp_path / "run" / name(4)))
    with pytest.raises(shardkeep.CheckpointError, match="step-4"):
        manager.load(4)
    manager.close()


@on_ranks(2)
def test_it_resumes_from_the_memory_tier_after_a_node_is_replaced(tmp_path):
    def start(nodes):
        os.environ["SHARDKEEP_NODE"] = node = nodes[dist.get_rank()]
        suffix = "=" + json.dumps({"local": str(tmp_path / node), "durable_every": 100})
        return build(tmp_path / "run", suffix=suffix, interval=1, async_mode="async")

    manager, train = start("ab")
    assert not manager.load()
    train(3)
    manager.maybe_wait_for_saving()
    manager.save = lambda step: None
    expected = job.weights_of(train(5))

    manager, train = start("xb")
    assert manager.load() and not list((tmp_path / "run").glob("step-*"))
    steps = []
    weights = job.weights_of(train(5, lambda step, _: steps.append(step)))
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)
    manager.close()
    assert steps == [4, 5] and shardkeep.latest(tmp_path / "run").endswith(name(5))
