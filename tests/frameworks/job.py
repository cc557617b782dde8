"""A small Llama, its data, and the two stories that every framework must live through.

A framework's test has a function `train(run, steps, stock, before_step)`. It resumes from `run` if
it can, calls `before_step(step, model)` before each step, saves every 2 steps, keeps 2 checkpoints,
and returns the model. With `stock`, it uses the framework's own checkpoints and keeps them all.
"""

import importlib
import os
import shutil
import signal
import warnings

import torch
import torch.distributed as dist
from ranks import launch
from states import whole
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

import shardkeep

BATCH = 6
SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
TOKENS = torch.randint(50, (20 * BATCH, 8), generator=torch.Generator().manual_seed(1))


def llama():
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(**SIZES))


def sharded(model, **options):
    for layer in model.model.layers:
        fully_shard(layer, **options)
    fully_shard(model, **options)
    assert model.lm_head.weight.device_mesh.size() == dist.get_world_size()
    return model


def loss_at(step, model):
    """The ranks share one batch for each step, so the world size does not change the gradient."""
    tokens = TOKENS[(step - 1) * BATCH : step * BATCH].chunk(dist.get_world_size())[dist.get_rank()]
    return model(input_ids=tokens, labels=tokens).loss


def as_under_torchrun():
    rank, size = str(dist.get_rank()), str(dist.get_world_size())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")


def weights_of(model):
    return [whole(one.detach()) for one in model.parameters()]


def _live(train, run, steps, stock=False, dies_at=None, pinned=None, noted=None, diverges_at=None):
    as_under_torchrun()
    taken = []

    def before_step(step, model):
        taken.append(step)
        if step % 2 and step > 1 and not stock:
            # This waits for the save of the previous step.
            shardkeep.latest(run)
        if dist.get_rank() == 0 and step == 3 and pinned:
            shardkeep.pin(pinned)
        if dist.get_rank() == 0 and step == 5 and noted:
            (noted / "notes.txt").write_text("mine")
        if step == diverges_at:
            next(one for one in model.parameters() if one.requires_grad).data.mul_(float("nan"))
        if step == dies_at:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    module, name = train
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", shardkeep.CheckpointWarning)
        if dies_at or diverges_at:
            warnings.filterwarnings("ignore", ".*is not clean", shardkeep.CheckpointWarning)
        model = getattr(importlib.import_module(module), name)(run, steps, stock, before_step)
    weights = weights_of(model)
    if dist.get_rank() == 0:
        ours = [str(one.message) for one in warned if one.category is shardkeep.CheckpointWarning]
        torch.save((taken, weights, ours), run.with_suffix(".result"))


def live(size, train, run, steps, **events):
    """Returns the steps that the job took, its final weights and Shardkeep's warnings."""
    killed = range(size) if "dies_at" in events else ()
    named = train.__module__, train.__name__
    launch(size, _live, killed, train=named, run=run, steps=steps, **events)
    return None if killed else torch.load(run.with_suffix(".result"))


def flip_a_bit(checkpoint, pattern="shards-*/rank-00000-0.safetensors"):
    (file,) = checkpoint.glob(pattern)
    data = bytearray(file.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    file.write_bytes(data)


def check_resume(train, name, folder, has_stock=True):
    """A stock run is taken over, killed, damaged, and resumed on another number of ranks."""
    reference, run = folder / "reference", folder / "run"
    _, expected, _ = live(2, train, reference, 8, stock=has_stock)
    if has_stock:
        run.mkdir()
        source = reference / name(2)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, run / name(2))
    live(2, train, run, 8, dies_at=7)
    assert [shardkeep.checkpoint_format(run / name(step)) for step in (4, 6)] == ["shardkeep"] * 2
    assert shardkeep.latest(run) == str(run / name(6))

    flip_a_bit(run / name(6))
    (run / name(10) / f"shards-{'0' * 32}" / "pending").mkdir(parents=True)
    taken, weights, warned = live(3, train, run, 8)
    assert taken == [5, 6, 7, 8]
    assert any("passed over a damaged checkpoint" in one for one in warned), warned
    torch.testing.assert_close(weights, expected, atol=2e-5, rtol=0)
    assert shardkeep.latest(run) == str(run / name(8))


def check_clean_up(train, name, folder):
    """The clean-up spares a pin, a person's file and the last checkpoint without NaNs."""
    run = folder / "run"
    _, _, warned = live(2, train, run, 14, pinned=run / name(2), noted=run / name(4), diverges_at=9)
    assert warned == []
    left = {one.name for one in run.iterdir() if not one.name.startswith(".")}
    assert left == {name(step) for step in (2, 4, 8, 12, 14)}
    assert os.listdir(run / name(4)) == ["notes.txt"]
    assert shardkeep.latest(run, clean=True) == str(run / name(8))
