"""torchtitan's own checkpointer, with the recipe from the manual."""

import re

import pytest
import torch
import torch.distributed as dist
from programs import REPO
from ranks import launch
from states import network
from torch.distributed.fsdp import fully_shard


class Counting(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (torch.arange(5.0).add(i + 100 * dist.get_rank()).sin() for i in range(100))


def train(folder, mode, stop):
    """Resumes if it can, and logs each loss."""
    exec(
        re.search(
            r"```python\n(.*?)\n\n\S*from torchtitan.train",
            (REPO / "docs/how-to/torchtitan.md").read_text(),
            re.S,
        )[1]
    )
    from torchtitan.components.checkpointer.dcp import CheckpointManager
    from torchtitan.components.dataloader import ParallelAwareDataloader
    from torchtitan.components.optimizer import LRSchedulersContainer, default_adamw

    model = fully_shard(network())
    config = default_adamw(lr=0.01)
    config.implementation = "for-loop"
    optimizers = config.build(model_parts=[model])
    schedulers = LRSchedulersContainer.Config(warmup_steps=4).build(
        optimizers=optimizers, training_steps=8
    )
    loader = ParallelAwareDataloader(
        Counting(), dist.get_rank(), dist.get_world_size(), batch_size=2
    )
    progress = torch.nn.Module()
    progress.register_buffer("step", torch.tensor(0))
    manager = CheckpointManager(
        CheckpointManager.Config(enable=True, interval=2, async_mode=mode, keep_latest_k=0),
        dataloader=loader,
        model_parts=[model],
        optimizers=optimizers,
        lr_schedulers=schedulers,
        states={"train_state": progress},
        sd_adapter=None,
        base_folder=str(folder),
    )
    manager.load()
    batches = iter(loader)
    while progress.step < stop:
        progress.step += 1
        optimizers.zero_grad()
        loss = model(next(batches)).square().sum()
        loss.backward()
        optimizers.step()
        schedulers.step()
        manager.save(int(progress.step))
        with open(folder / f"losses-{dist.get_rank()}", "a") as log:
            print(int(progress.step), loss.item(), file=log)
    manager.maybe_wait_for_saving()


@pytest.mark.parametrize("mode", ["disabled", "async"])
def test_it_saves_finds_the_latest_step_and_resumes(tmp_path, mode):
    for name, stops in [("whole", [8]), ("resumed", [5, 8])]:
        (tmp_path / name).mkdir()
        for stop in stops:
            launch(2, train, folder=tmp_path / name, mode=mode, stop=stop)
    assert (tmp_path / "resumed/checkpoint/step-8/.metadata").read_bytes().startswith(b"SHARDKEEP")
    for rank in range(2):
        whole, resumed = (
            (tmp_path / name / f"losses-{rank}").read_text().splitlines()
            for name in ("whole", "resumed")
        )
        assert resumed == whole[:5] + whole[4:]
