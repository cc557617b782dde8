"""Lightning's Trainer and Fabric."""

import shutil
import types

import job
import lightning as L
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from programs import example
from ranks import on_ranks
from torch.distributed.fsdp import FullyShardedDataParallel

import shardkeep
from shardkeep.integrations import fabric as for_fabric
from shardkeep.integrations import lightning as for_trainer


def name(step):
    # Each epoch has two steps.
    return f"epoch={(step - 1) // 2}-step={step}.ckpt"


class Module(L.LightningModule):
    def __init__(self, before_step=lambda *_: None):
        super().__init__()
        self.llama, self.before_step = job.llama(), before_step

    def configure_model(self):
        if self.device_mesh is not None:
            job.sharded(self.llama, mesh=self.device_mesh["data_parallel"])

    def training_step(self, _):
        self.before_step(self.global_step + 1, self.llama)
        self.log("count", float(self.global_step))
        return job.loss_at(self.global_step + 1, self.llama)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]


def on_cpus():
    return {"accelerator": "cpu", "devices": dist.get_world_size()}


def settings(folder, steps, **checkpoints):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callback = ModelCheckpoint(folder, monitor="count", mode="max", **checkpoints)
    return {"max_epochs": steps // 2, "callbacks": [callback], **on_cpus(), **quiet}


def fit(number, stock_strategy, folder, steps, stock, before_step):
    module = Module(before_step)
    # A step that is saved again takes the place of the damaged one.
    given = settings(folder, steps, save_top_k=-1 if stock else 2, enable_version_counter=False)
    if stock:
        L.Trainer(strategy=stock_strategy, **given).fit(module, [0, 0])
    else:
        names = {"module": module, "loader": [0, 0], "settings": given, "run": folder}
        exec(example("lightning.md", number), names | {"gpus": dist.get_world_size()})
    return module


def with_fsdp2(*story):
    return fit(0, L.pytorch.strategies.ModelParallelStrategy(dist.get_world_size(), 1), *story)


def with_ddp(*story):
    return fit(1, "ddp", *story)


def with_fabric(folder, steps, stock, before_step):
    def parallelize(model, mesh):
        return job.sharded(model, mesh=mesh["data_parallel"])

    def set_up(fabric):
        fabric.launch()
        model = fabric.setup(job.llama())
        optimizer = fabric.setup_optimizers(torch.optim.AdamW(model.parameters()))
        return {"model": model, "optimizer": optimizer, "step": 0}

    def train(fabric, state):
        while state["step"] < steps:
            state["step"] += 1
            before_step(state["step"], state["model"])
            state["optimizer"].zero_grad()
            fabric.backward(job.loss_at(state["step"], state["model"]))
            state["optimizer"].step()
            if state["step"] % 2 == 0:
                fabric.save(f"{folder}/step-{state['step']}.ckpt", state)

    code = example("lightning.md", 2)
    if stock:
        code = code.replace("strategy = ", "from lightning.fabric.strategies import *\nstrategy = ")
    names = {"parallelize": parallelize, "set_up": set_up, "train": train, "run": folder}
    exec(code, names := names | {"settings": on_cpus(), "gpus": dist.get_world_size()})
    return names["state"]["model"]


@pytest.mark.parametrize("train", [with_fsdp2, with_ddp])
def test_the_trainer_resumes(tmp_path, train):
    job.check_resume(train, name, tmp_path)


@pytest.mark.parametrize("train", [with_fsdp2, with_ddp])
def test_model_checkpoint_spares_what_is_protected(tmp_path, train):
    job.check_clean_up(train, name, tmp_path)


def test_fabric_resumes(tmp_path):
    job.check_resume(with_fabric, "step-{}.ckpt".format, tmp_path)


@pytest.mark.parametrize("save_last", [True, "link"])
@on_ranks(2)
def test_only_the_last_checkpoint_falls_back_when_it_is_damaged(tmp_path, save_last):
    job.as_under_torchrun()
    taken = []

    def fit(steps, path):
        given = settings(tmp_path, steps, save_top_k=-1, save_last=save_last)
        trainer = L.Trainer(strategy=for_trainer.ModelParallelStrategy(2, 1), **given)
        trainer.fit(Module(lambda step, _: taken.append(step)), [0, 0], ckpt_path=path)

    fit(4, None)
    for damaged in {(tmp_path / one).resolve() for one in ("last.ckpt", name(4))}:
        shardkeep.collectives.broadcast_from(lambda folder=damaged: job.flip_a_bit(folder))
    with pytest.raises(shardkeep.CheckpointError) as raised:
        fit(6, tmp_path / name(4))
    assert raised.value.code == "DATA_LOSS"
    with pytest.warns(shardkeep.CheckpointWarning, match="passed over a damaged"):
        fit(6, "last")
    assert taken == [1, 2, 3, 4, 3, 4, 5, 6]


@on_ranks(2)
def test_the_plug_in_serves_fabric_with_ddp(tmp_path):
    job.as_under_torchrun()
    fabric = L.Fabric(strategy="ddp", plugins=[for_trainer.CheckpointIO()], **on_cpus())
    fabric.launch()

    def new_state():
        model = job.llama()
        model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
        return {"model": model, "optimizer": optimizer, "step": 0}

    state, fresh = new_state(), new_state()
    take_steps(state["model"], state["optimizer"], [1, 2])
    fabric.save(tmp_path / "step-2.ckpt", state | {"step": 2})
    assert shardkeep.checkpoint_format(tmp_path / "step-2.ckpt") == "shardkeep"
    fabric.load(for_trainer.resume_from(tmp_path), fresh)
    assert fresh["step"] == 2
    resumed, expected = (take_steps(one["model"], one["optimizer"], [3]) for one in (fresh, state))
    torch.testing.assert_close(resumed, expected, atol=0, rtol=0)


@on_ranks(1)
def test_a_stock_file_is_replaced_by_a_folder_of_the_same_name(tmp_path):
    plug_in, path = for_trainer.CheckpointIO(), tmp_path / "last.ckpt"
    torch.save({"global_step": 1}, path)
    assert plug_in.load_checkpoint(for_trainer.resume_from(tmp_path)) == {"global_step": 1}
    plug_in.save_checkpoint({"global_step": 2}, path)
    plug_in.teardown()
    assert plug_in.load_checkpoint(for_trainer.resume_from(tmp_path)) == {"global_step": 2}
    assert [one.name for one in tmp_path.glob("*.ckpt")] == ["last.ckpt"]


@on_ranks(1)
def test_resume_from_goes_by_steps_and_a_stock_file_is_the_last_resort(tmp_path):
    plug_in, full = for_trainer.CheckpointIO(), {"loops": {}, "optimizer_states": []}
    plug_in.save_checkpoint({"global_step": 10, **full}, tmp_path / "step=10.ckpt")
    plug_in.save_checkpoint({"global_step": 11, "loops": {}}, tmp_path / "weights.ckpt")
    torch.save({"global_step": 2}, tmp_path / "step=2.ckpt")
    path = for_trainer.resume_from(tmp_path)
    assert path == str(tmp_path / "step=10.ckpt")

    shutil.rmtree(tmp_path / "weights.ckpt")
    next(tmp_path.glob("step=10.ckpt/shards-*/rank*")).write_bytes(b"")
    (tmp_path / "step=3.ckpt").write_bytes(b"PK")
    with pytest.warns(shardkeep.CheckpointWarning, match="truncated|resuming from .*step=2"):
        assert plug_in.load_checkpoint(path) == {"global_step": 2}
    with pytest.raises(ValueError, match="no checkpoint of its own"):
        for_trainer.resume_from(tmp_path.parent)


@on_ranks(1)
def test_a_save_for_a_requeue_is_committed_on_return_and_the_tuners_is_removed(tmp_path):
    plug_in = for_trainer.CheckpointIO(async_checkpoints=True)
    for one in (".lr_find_7.ckpt", "hpc_ckpt_1.ckpt"):
        plug_in.save_checkpoint({"w": torch.ones(1 << 22)}, tmp_path / one)
    assert (tmp_path / "hpc_ckpt_1.ckpt/.metadata").exists()
    plug_in.remove_checkpoint(tmp_path / ".lr_find_7.ckpt")
    assert not (tmp_path / ".lr_find_7.ckpt").exists()


def under_fsdp1(steps):
    model = FullyShardedDataParallel(job.llama(), device_id="cpu", use_orig_params=True)
    optimizer = torch.optim.AdamW(model.parameters())
    take_steps(model, optimizer, range(1, steps + 1))
    return model, optimizer


def take_steps(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        job.loss_at(step, model).backward()
        optimizer.step()
    return [one.detach().clone() for one in model.parameters()]


def trainers_strategy(model, optimizer):
    strategy = for_trainer.FSDPStrategy(cluster_environment=environment())
    state = types.SimpleNamespace(fn="fit", status="finished")
    trainer = types.SimpleNamespace(state=state)
    strategy._lightning_module = types.SimpleNamespace(strict_loading=True, trainer=trainer)
    strategy.model, strategy._optimizers = model, [optimizer]
    return strategy


def environment():
    made = L.fabric.plugins.environments.LightningEnvironment()
    made.set_global_rank(dist.get_rank())
    return made


@pytest.mark.parametrize("framework", ["trainer", "fabric"])
@on_ranks(2)
def test_the_checkpoint_methods_of_the_fsdp1_strategies(tmp_path, framework):
    path, (model, optimizer), fresh = tmp_path / "step-2.ckpt", under_fsdp1(2), under_fsdp1(0)
    if framework == "trainer":
        strategy = trainers_strategy(model, optimizer)
        saved = {"state_dict": strategy.lightning_module_state_dict(), "global_step": 2}
        saved["optimizer_states"] = [strategy.optimizer_state(optimizer)]
        strategy.save_checkpoint(saved, path)
        rest = trainers_strategy(*fresh).load_checkpoint(path)
    else:
        strategy = for_fabric.FSDPStrategy(cluster_environment=environment())
        strategy.save_checkpoint(path, {"model": model, "optimizer": optimizer, "global_step": 2})
        rest = strategy.load_checkpoint(path, {"model": fresh[0], "optimizer": fresh[1]})
    assert rest == {"global_step": 2}
    expected = take_steps(model, optimizer, [3, 4])
    torch.testing.assert_close(take_steps(*fresh, [3, 4]), expected, atol=0, rtol=0)
