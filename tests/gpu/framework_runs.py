"""Whole runs of the trainers that cannot start without a GPU.

Each test trains for 8 steps. It then trains again, is killed after step 5 and resumes, and compares
the two checkpoints of step 8. The ranks run this same file under torchrun.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import shardkeep

STEPS, LAST_STEP_BEFORE_THE_KILL = 8, 5


def die_if_asked(step, run):
    if step > LAST_STEP_BEFORE_THE_KILL and os.environ["DIES"]:
        shardkeep.latest(run)
        os.kill(os.getpid(), signal.SIGKILL)


def tokens_at(step):
    return torch.randint(64, (4, 16), generator=torch.Generator().manual_seed(step)).cuda()


def torchtitan_recipe():
    from torchtitan.components.checkpointer import CheckpointManager
    from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

    config = llama3_debugmodel()
    config.training.steps, config.debug.seed = STEPS, 1
    config.checkpointer = CheckpointManager.Config(
        folder="run", interval=2, async_mode="async_with_pinned_mem", last_save_model_only=False
    )
    return config


def torchtitan(run):
    from torch.optim.optimizer import register_optimizer_step_pre_hook
    from torchtitan.train import main

    def before_step(optimizer, *_):
        steps = (int(state["step"]) for state in optimizer.state.values())
        die_if_asked(next(steps, 0) + 1, run)

    register_optimizer_step_pre_hook(before_step)
    sys.argv[1:] = ["--module", Path(__file__).stem, "--config", "torchtitan_recipe"]
    sys.argv += ["--output-dir", str(run.parent)]
    sys.argv += ["--override", "shardkeep.integrations.torchtitan.checkpointer"]
    main()


def lightning(run):
    import lightning as L

    from shardkeep.integrations.lightning import FSDPStrategy, resume_from

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Embedding(64, 32), torch.nn.Linear(32, 64))

        def training_step(self, _):
            die_if_asked(self.global_step + 1, run)
            tokens = tokens_at(self.global_step)
            return torch.nn.functional.cross_entropy(self.layers(tokens).mT, tokens)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    callback = L.pytorch.callbacks.ModelCheckpoint(run, filename="{step}")
    trainer = L.Trainer(
        strategy=FSDPStrategy(),
        devices=int(os.environ["WORLD_SIZE"]),
        max_epochs=STEPS // 2,
        callbacks=[callback],
        logger=False,
    )
    trainer.fit(Module(), [0, 0], ckpt_path=resume_from(run))


def megatron(run):
    from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    from shardkeep.integrations.megatron import SaveStrategy, load_latest

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    parallel_state.initialize_model_parallel(dist.get_world_size())
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=32,
        num_attention_heads=4,
        tensor_model_parallel_size=dist.get_world_size(),
        use_cpu_initialization=True,
        hidden_dropout=0,
        attention_dropout=0,
    )
    model = GPTModel(config, get_gpt_layer_local_spec(), 64, 16).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loaded = load_latest({"model": model.sharded_state_dict()}, run)
    if loaded:
        model.load_state_dict(loaded["model"])
    positions = torch.arange(16).expand(4, 16).cuda()
    mask = torch.ones(1, 1, 16, 16).triu(1).bool().cuda()
    for step in range(loaded["iteration"] + 1 if loaded else 1, STEPS + 1):
        die_if_asked(step, run)
        optimizer.zero_grad()
        model(tokens_at(step), positions, mask, labels=tokens_at(step)).mean().backward()
        optimizer.step()
        if step % 2 == 0:
            (folder := run / f"iter_{step:07d}").mkdir(parents=True, exist_ok=True)
            state = {"model": model.sharded_state_dict(), "iteration": step}
            dist_checkpointing.save(state, folder, SaveStrategy())


@pytest.mark.parametrize("framework", ["torchtitan", "lightning", "megatron"])
def test_a_killed_run_ends_as_an_uninterrupted_one(tmp_path, framework):
    ranks = min(torch.cuda.device_count(), 2)
    assert ranks, "this test needs a GPU"

    def train(name, dies=""):
        run = tmp_path / name / "run"
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        done = subprocess.run([*command, __file__, framework, run], env=os.environ | {"DIES": dies})
        assert bool(done.returncode) == bool(dies)
        return shardkeep.read(shardkeep.latest(run), weights_only=False)

    def tensors(state):
        leaves = torch.utils._pytree.tree_leaves(state)
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    expected = tensors(train("whole"))
    assert expected
    train("killed", dies="yes")
    torch.testing.assert_close(tensors(train("killed")), expected, atol=1e-4, rtol=1e-3)


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](Path(sys.argv[2]))
