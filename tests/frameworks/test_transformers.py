"""The Hugging Face Trainer, with DDP, FSDP2 and PEFT, and a loop that uses Accelerate."""

import json
import os
import signal

import accelerate
import job
import peft
import pytest
import torch
import torch.distributed as dist
import transformers
from programs import BIN, example, run
from ranks import launch, on_ranks
from transformers.distributed import DistributedConfig

import shardkeep
from shardkeep.integrations.transformers import Trainer

DATASET = [{"input_ids": row, "labels": row} for row in job.TOKENS]
name = "checkpoint-{}".format


def arguments(folder, steps, **changes):
    settings = {
        "max_steps": steps,
        "per_device_train_batch_size": job.BATCH // int(os.environ.get("WORLD_SIZE", 1)),
        "learning_rate": 1e-3,
        "save_steps": 2,
        "use_cpu": True,
        "disable_tqdm": True,
        "ddp_find_unused_parameters": False,
    }
    return transformers.TrainingArguments(str(folder), **settings | changes)


def with_lora(model):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], modules_to_save=["norm"])
    return peft.get_peft_model(model, config)


def fit(model, folder, steps, stock, before_step):
    args = arguments(folder, steps, save_total_limit=None if stock else 2)

    class Hook(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            before_step(state.global_step + 1, model)

    transformers.trainer.DEFAULT_CALLBACKS.append(Hook)
    if stock:
        transformers.Trainer(model=model, args=args, train_dataset=DATASET).train()
    else:
        exec(example("transformers.md"), {"model": model, "args": args, "dataset": DATASET})
    return model


def with_ddp(*story):
    return fit(job.llama(), *story)


def with_peft(*story):
    return fit(with_lora(job.llama()), *story)


def with_fsdp2(folder, *story):
    base = folder.with_name(f"base-{os.getpid()}")
    job.llama().save_pretrained(base, is_main_process=True)
    base = shardkeep.collectives.broadcast(base)
    config = DistributedConfig(fsdp_size=dist.get_world_size())
    model = transformers.AutoModelForCausalLM.from_pretrained(base, distributed_config=config)
    assert isinstance(next(model.parameters()), torch.distributed.tensor.DTensor)
    return fit(model, folder, *story)


def with_accelerate(folder, steps, stock, before_step):
    accelerator, model = accelerate.Accelerator(cpu=True), job.llama()
    assert accelerator.num_processes == dist.get_world_size()

    def train_one_step(step, model, optimizer):
        before_step(step, model)
        optimizer.zero_grad()
        accelerator.backward(job.loss_at(step, model))
        optimizer.step()

    names = {"accelerator": accelerator, "run": folder, "steps": steps, "shardkeep": shardkeep}
    names |= {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    exec(example("transformers.md", 1), names | {"train_one_step": train_one_step})
    return model


@pytest.mark.parametrize("train", [with_ddp, with_peft, with_fsdp2])
def test_the_trainer_resumes(tmp_path, train):
    # The stock trainer refuses to checkpoint a model that was sharded while it was loaded.
    job.check_resume(train, name, tmp_path, has_stock=train is not with_fsdp2)


def test_the_trainers_limit_spares_what_is_protected(tmp_path):
    job.check_clean_up(with_ddp, name, tmp_path)


def test_an_accelerate_loop_resumes(tmp_path):
    job.check_resume(with_accelerate, "step-{}".format, tmp_path, has_stock=False)


def train_alone(model, folder, steps, resume=None, options=None, **changes):
    args = arguments(folder, steps, **changes)
    trainer = Trainer(model, args, train_dataset=DATASET, eval_dataset=DATASET[:4], **options or {})
    trainer.train(resume)
    return trainer


@on_ranks(1)
def test_a_resume_is_exact_with_dropout_although_side_files_are_lost_or_damaged(tmp_path):
    def model():
        made = job.llama()
        made.model.layers[0].self_attn.attention_dropout = 0.5
        return made

    expected = job.weights_of(train_alone(model(), tmp_path, 6).model)
    job.flip_a_bit(tmp_path / name(6), "shards-*/side-files")
    (tmp_path / name(4) / "trainer_state.json").unlink()
    with pytest.warns(shardkeep.CheckpointWarning, match="damaged.*side-files"):
        resumed = train_alone(model(), tmp_path, 6, resume=True)
    assert resumed._initial_global_step == 4
    torch.testing.assert_close(job.weights_of(resumed.model), expected, atol=0, rtol=0)


@on_ranks(1)
def test_the_best_model_is_kept_loaded_at_the_end_and_exported(tmp_path):
    scores = iter([0.1, 0.9, 0.2, 0.3])
    options = {"compute_metrics": lambda _: {"score": next(scores)}}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "score"}
    every = {"eval_strategy": "steps", "eval_steps": 2, "save_total_limit": 1}
    trainer = train_alone(job.llama(), tmp_path / "run", 8, options=options, **best, **every)
    assert sorted(one.name for one in tmp_path.glob("run/check*")) == [name(4), name(8)]
    state = json.loads((tmp_path / "run" / name(8) / "trainer_state.json").read_text())
    assert state["best_model_checkpoint"] == str(tmp_path / "run" / name(4))

    run(
        BIN / "shardkeep",
        "export",
        state["best_model_checkpoint"],
        tmp_path / "out",
        "--prefix=model",
    )
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(
        job.weights_of(exported), job.weights_of(trainer.model), atol=0, rtol=0
    )
    assert exported.config.architectures == ["LlamaForCausalLM"]
    last = shardkeep.read(tmp_path / "run" / name(8), "model")["model"]
    assert not torch.equal(last["lm_head.weight"], trainer.model.lm_head.weight)


@pytest.mark.parametrize("by_hand", [False, True])
@on_ranks(1)
def test_peft_loads_an_exported_adapter(tmp_path, by_hand):
    model = train_alone(with_lora(job.llama()), tmp_path, 2).model.eval()
    checkpoint, out = tmp_path / name(2), tmp_path / "adapter"
    assert not any("embed" in key for key in shardkeep.read(checkpoint)["model"]["default"])
    if by_hand:
        shardkeep.save({"model": model}, checkpoint_id=checkpoint)
    command = "export", checkpoint, out, "--prefix", "model", "--adapter", "default"
    assert ("config.save_pretrained()" in run(BIN / "shardkeep", *command).stderr) == by_hand
    if by_hand:
        model.peft_config["default"].save_pretrained(out)
    loaded, tokens = peft.PeftModel.from_pretrained(job.llama(), out), job.TOKENS[:2]
    assert torch.equal(loaded(tokens).logits, model(tokens).logits)
    assert not torch.equal(loaded(tokens).logits, job.llama()(tokens).logits)


@pytest.mark.parametrize("first_is_model_only", [False, True])
@on_ranks(1)
def test_a_resume_takes_what_the_checkpoint_has_as_the_stock_trainer_does(
    tmp_path, first_is_model_only
):
    weights = []
    for kind in (Trainer, transformers.Trainer):
        for steps, model_only in ((2, first_is_model_only), (4, not first_is_model_only)):
            args = arguments(tmp_path / kind.__module__, steps, save_only_model=model_only)
            trainer = kind(job.llama(), args, train_dataset=DATASET)
            trainer.train(steps == 4)
        weights.append(job.weights_of(trainer.model))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@on_ranks(1)
def test_what_a_person_has_left_of_a_checkpoint_is_not_taken_for_a_stock_one(tmp_path):
    train_alone(job.llama(), tmp_path, 4)
    (tmp_path / name(2) / "trainer_state.json").write_text("edited")
    train_alone(job.llama(), tmp_path, 10, resume=True, save_total_limit=1)
    assert os.listdir(tmp_path / name(2)) == ["trainer_state.json"]


@on_ranks(1)
def test_a_stock_checkpoint_is_the_last_resort(tmp_path):
    transformers.Trainer(job.llama(), arguments(tmp_path, 2), train_dataset=DATASET).train()
    expected = job.weights_of(train_alone(job.llama(), tmp_path, 4, resume=True).model)
    job.flip_a_bit(tmp_path / name(4))
    with pytest.warns(shardkeep.CheckpointWarning, match="resuming from .*checkpoint-2"):
        resumed = train_alone(job.llama(), tmp_path, 4, resume=True)
    torch.testing.assert_close(job.weights_of(resumed.model), expected, atol=0, rtol=0)


@on_ranks(1)
def test_an_adapter_that_transformers_has_added_resumes_and_exports(tmp_path):
    def model():
        made = job.llama()
        made.add_adapter(peft.LoraConfig(r=2, target_modules=["q_proj"]))
        return made

    expected = train_alone(model(), tmp_path, 4).model(job.TOKENS[:2]).logits
    resumed = train_alone(model(), tmp_path, 4, resume=tmp_path / name(2))
    options = "--prefix=model", "--adapter=default"
    run(BIN / "shardkeep", "export", tmp_path / name(4), tmp_path / "out", *options)
    for loaded in (resumed.model, peft.PeftModel.from_pretrained(job.llama(), tmp_path / "out")):
        assert torch.equal(loaded(job.TOKENS[:2]).logits, expected)


def preempted(folder):
    job.as_under_torchrun()

    class Preempt(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 2 and dist.get_rank() == 1:
                os.kill(os.getpid(), signal.SIGTERM)

    options = {"save_on_preemption": True, "callbacks": [Preempt]}
    with pytest.raises(SystemExit, match="143"):
        train_alone(job.llama(), folder, 100_000, options=options, save_steps=100_000)
    assert shardkeep.latest(folder)


def test_a_preempted_trainer_saves_and_exits(tmp_path):
    launch(2, preempted, folder=tmp_path)


@on_ranks(1)
def test_a_setting_that_needs_the_stock_code_says_so(tmp_path):
    with pytest.warns(shardkeep.CheckpointWarning, match="save_on_each_node needs") as warned:
        train_alone(job.llama(), tmp_path, 4, save_on_each_node=True)
    assert [one.category for one in warned].count(shardkeep.CheckpointWarning) == 1
    assert (tmp_path / name(4) / "model.safetensors").exists()
