"""The frameworks that take a URL for their checkpoints, on a bucket."""

import job
import lightning as L
import torch
from ranks import launch
from service import ask
from test_lightning import Module, settings
from test_torchtitan import build

from shardkeep.integrations import lightning as for_trainer


class Folder(str):
    """Has the two attributes of a Path that `build` uses."""

    name = property(lambda self: self.rpartition("/")[2])
    parent = property(lambda self: self.rpartition("/")[0])


def weights(model):
    return [getattr(one, "full_tensor", one.detach)() for one in model.parameters()]


def with_torchtitan(url, steps):
    manager, train = build(Folder(url), async_mode="async")
    manager.load()
    model = train(steps)
    manager.close()
    return model


def with_lightning(url, steps):
    strategy = for_trainer.ModelParallelStrategy(torch.distributed.get_world_size(), 1)
    trainer = L.Trainer(strategy=strategy, **settings(url, steps, save_top_k=2))
    trainer.fit(module := Module(), [0, 0], ckpt_path=for_trainer.resume_from(url))
    return module


def resume_and_compare(fit, url):
    job.as_under_torchrun()
    fit(f"{url}/resumed", 4)
    resumed, straight = fit(f"{url}/resumed", 8), fit(f"{url}/straight", 8)
    assert all(map(torch.equal, weights(resumed), weights(straight)))


def test_each_resumes_exactly_and_keeps_its_last_two(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for fit in (with_torchtitan, with_lightning):
        launch(2, resume_and_compare, fit=fit, url=str(url := bucket / fit.__name__))
        assert [one["step"] for one in ask("ls", url / "resumed")["checkpoints"]] == [6, 8]
    assert list(tmp_path.iterdir()) == []
