"""Times each framework's checkpoints with its own code and with Shardkeep's adapter.

Each way of saving is a job of its own on 2 ranks. It takes one training step, saves a few times,
and resumes from the last save with a cold page cache.
"""

import argparse
import contextlib
import importlib
import json
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import conftest  # noqa: F401
import job
import lightning as L
import megatron_on_cpu
import test_lightning
import test_megatron
import test_torchtitan
import test_transformers
import torch
import torch.distributed as dist
import transformers
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing.strategies.async_utils import AsyncCallsQueue
from ranks import launch
from table import print_table

import shardkeep
from shardkeep.integrations import lightning, megatron
from shardkeep.integrations.transformers import Trainer

# These are the sizes of SmolLM2-135M. The embedding is not tied, so there are 163M parameters.
SIZES = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
SIZES |= {"num_attention_heads": 9, "num_key_value_heads": 3, "num_hidden_layers": 30}
SAVES = 3


class Resumed(Exception):
    """Ends a resumed job before its first step."""


def each_file(folder):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            with open(path, "rb") as file:
                yield file.fileno()


class Clock:
    def __init__(self, run):
        self.run, self.seconds = run, {"stall": [], "save": [], "resume": []}

    @contextlib.contextmanager
    def timing(self, what):
        dist.barrier()
        start = time.perf_counter()
        yield
        dist.barrier()
        self.seconds[what].append(time.perf_counter() - start)

    def saves(self, save, wait):
        """`save` takes a step. A save ends once `wait` has returned and all files are synced."""
        for step in range(2, 2 * SAVES + 1, 2):
            with self.timing("save"):
                with self.timing("stall"):
                    save(step)
                wait()
                dist.barrier()
                for file in each_file(self.run) if dist.get_rank() == 0 else ():
                    os.fsync(file)

    def resume(self, load):
        for file in each_file(self.run):
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        with self.timing("resume"), contextlib.suppress(Resumed):
            load()


def stop(*_, **__):
    raise Resumed


def hugging_face(clock, ours, asynchronous):
    def make(**more):
        args = test_transformers.arguments(clock.run, 1, save_strategy="no")
        more |= {"args": args, "train_dataset": test_transformers.DATASET}
        if ours:
            return Trainer(job.llama(), async_checkpoints=asynchronous, **more)
        return transformers.Trainer(job.llama(), **more)

    def save(step):
        trainer.state.global_step = step
        trainer._save_checkpoint(trainer.model_wrapped, None)

    trainer = make()
    trainer.train()
    clock.saves(save, lambda: shardkeep.latest(clock.run))
    trainer = make(
        callbacks=[type("Stop", (transformers.TrainerCallback,), {"on_train_begin": stop})]
    )
    clock.resume(lambda: trainer.train(resume_from_checkpoint=True))


def with_lightning(clock, parts, wait):
    def make(**hooks):
        callback = L.pytorch.callbacks.LambdaCallback(**hooks)
        given = test_lightning.settings(clock.run, 2) | {"callbacks": [callback], **parts()}
        return L.Trainer(enable_checkpointing=False, **given)

    def save_all(trainer, _):
        def save(step):
            trainer.save_checkpoint(clock.run / f"step-{step}.ckpt")

        clock.saves(save, lambda: wait(trainer))

    make(on_train_end=save_all).fit(test_lightning.Module(), [0])
    trainer, module = make(on_train_start=stop), test_lightning.Module()
    trainer.fit_loop.max_epochs = 2
    clock.resume(lambda: trainer.fit(module, [0], ckpt_path=clock.run / f"step-{2 * SAVES}.ckpt"))


def lightning_fsdp2(clock, ours, asynchronous):
    def parts():
        if ours:
            return {
                "strategy": lightning.ModelParallelStrategy(2, 1, async_checkpoints=asynchronous)
            }
        return {"strategy": L.pytorch.strategies.ModelParallelStrategy(2, 1)}

    with_lightning(clock, parts, lambda _: shardkeep.latest(clock.run))


def lightning_ddp(clock, ours, asynchronous):
    def parts():
        stock = [L.pytorch.plugins.io.AsyncCheckpointIO()] if asynchronous else []
        plugins = [lightning.CheckpointIO(async_checkpoints=asynchronous)] if ours else stock
        return {"strategy": "ddp", "plugins": plugins}

    with_lightning(clock, parts, lambda trainer: trainer.strategy.checkpoint_io.teardown())


def torchtitan(clock, ours, asynchronous):
    settings = {"async_mode": "async" if asynchronous else "disabled", "keep_latest_k": 0}
    manager, train = test_torchtitan.build(clock.run, not ours, **settings)
    train(1)
    clock.saves(manager.save, manager.maybe_wait_for_saving)
    manager, train = test_torchtitan.build(clock.run, not ours, **settings)
    clock.resume(manager.load)


def megatron_core(clock, ours, asynchronous):
    parameters = dict(job.sharded(job.llama()).named_parameters())
    tensors = {
        f"{name}.{field}": torch.rand_like(parameter)
        for name, parameter in parameters.items()
        for field in ("weight", "exp_avg", "exp_avg_sq")
    }
    queue = AsyncCallsQueue()
    stock = dist_checkpointing.serialization.get_default_save_sharded_strategy()
    stock.use_cached_ckpt_structure = True
    strategy = megatron.SaveStrategy() if ours else stock

    def state():
        return {name: test_megatron.described(name, tensor) for name, tensor in tensors.items()}

    def save(step):
        (folder := clock.run / test_megatron.name(step)).mkdir(parents=True, exist_ok=True)
        request = dist_checkpointing.save(
            state(), folder, strategy, async_sharded_save=asynchronous
        )
        if request is not None:
            queue.schedule_async_request(request)

    with megatron_on_cpu.without_cuda():
        clock.saves(save, lambda: queue.maybe_finalize_async_calls(blocking=True))
        last = clock.run / test_megatron.name(2 * SAVES)
        clock.resume(lambda: dist_checkpointing.load(state(), last))


# Each job comes with whether the framework's own code can save in the background.
JOBS = {
    "hugging-face": (hugging_face, False),
    "lightning-fsdp2": (lightning_fsdp2, False),
    "lightning-ddp": (lightning_ddp, True),
    "torchtitan": (torchtitan, True),
    "megatron": (megatron_core, True),
}


def rank_main(name, folder, ours, asynchronous):
    job.as_under_torchrun()
    job.SIZES = SIZES
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr
    clock = Clock(folder / "run")
    JOBS[name][0](clock, ours, asynchronous)
    if dist.get_rank() == 0:
        means = {what: statistics.mean(seconds) for what, seconds in clock.seconds.items()}
        (folder / "seconds.json").write_text(json.dumps(means))


def measure(name, folder, ours, asynchronous):
    launch(
        2, rank_main, seconds=600, name=name, folder=folder, ours=ours, asynchronous=asynchronous
    )
    shutil.rmtree(folder / "run")
    os.sync()
    return json.loads((folder / "seconds.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=JOBS, action="append", help="may be repeated")
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    arguments = parser.parse_args()
    rows = [["Framework", "Work", "Stock", "Shardkeep", "Speed-up"]]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        folder = Path(scratch).absolute()
        for name in arguments.only or JOBS:
            stock = [measure(name, folder, False, way) for way in {False, JOBS[name][1]}]
            ours = [measure(name, folder, True, way) for way in (False, True)]
            # Each side gets the better of its ways to save. The resumes are alike, so they are
            # averaged.
            for what, choose in (("stall", min), ("save", min), ("resume", statistics.mean)):
                before, after = (choose(one[what] for one in side) for side in (stock, ours))
                rows.append(
                    [name, what, f"{before:.2f} s", f"{after:.2f} s", f"{before / after:.1f}x"]
                )
    print_table(rows)


if __name__ == "__main__":
    # The ranks find their function by the name of its module.
    importlib.import_module("benchmark").main()
