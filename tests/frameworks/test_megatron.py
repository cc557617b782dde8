"""Megatron Core's dist_checkpointing."""

import os
import time

import job
import megatron_on_cpu
import pytest
import torch
import torch.distributed as dist
from megatron.core import ModelParallelConfig, dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.dist_checkpointing.core import CheckpointingException
from megatron.core.dist_checkpointing.mapping import ShardedObject, ShardedTensor
from megatron.core.dist_checkpointing.strategies.async_utils import AsyncCallsQueue
from megatron.core.dist_checkpointing.strategies.fully_parallel import (
    FullyParallelSaveStrategyWrapper,
)
from programs import example
from ranks import launch, on_ranks
from states import numbered

import shardkeep
from shardkeep.integrations.megatron import SaveStrategy, load_latest

name = "iter_{:07d}".format


def described(key, tensor):
    """Describes a DTensor that FSDP2 has cut, or a replicated tensor, as Megatron's models do."""
    if not hasattr(tensor, "to_local"):
        return ShardedTensor.from_rank_offsets(key, tensor, replica_id=dist.get_rank())
    local = tensor.detach().to_local()
    rows = -(-tensor.shape[0] // dist.get_world_size())
    offsets = (rows * dist.get_rank(), *[0] * (tensor.ndim - 1))
    return ShardedTensor(key, local, local.dtype, (*local.shape,), (*tensor.shape,), offsets, None)


def train(folder, steps, stock, before_step):
    model, progress = job.sharded(job.llama()), {"iteration": 0}
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        moments = {one: torch.zeros_like(parameter) for one in ("exp_avg", "exp_avg_sq")}
        optimizer.state[parameter] = {"step": torch.tensor(0.0), **moments}

    def sharded_state_dict():
        tensors = dict(model.named_parameters())
        for key, parameter in model.named_parameters():
            tensors |= {f"{key}.{one}": optimizer.state[parameter][one] for one in moments}
        return {key: described(key, one) for key, one in tensors.items()} | progress

    code = example("megatron.md")
    if stock:
        code = code.replace(", SaveStrategy())", ")")
    else:
        shardkeep.set_retention(folder, keep_last=2)
    exec(code, names := {"run": folder, "sharded_state_dict": sharded_state_dict})
    done = names["loaded"]["iteration"] if names["loaded"] else 0
    for state in optimizer.state.values():
        state["step"].fill_(done)
    for step in range(done + 1, steps + 1):
        before_step(step, model)
        optimizer.zero_grad()
        job.loss_at(step, model).backward()
        optimizer.step()
        progress["iteration"] = step
        if step % 2 == 0:
            with megatron_on_cpu.without_cuda():
                names["save"](step)
    return model


def test_it_resumes(tmp_path):
    job.check_resume(train, name, tmp_path)


def test_retention_removes_the_side_files_and_spares_what_is_protected(tmp_path):
    job.check_clean_up(train, name, tmp_path)


def layers(padded_vocabulary):
    """Returns Megatron's own layers, cut over all ranks, and the whole weights that they hold."""
    parallel_state.initialize_model_parallel(dist.get_world_size())
    config = ModelParallelConfig(use_cpu_initialization=True, perform_initialization=False)
    common = {"config": config, "init_method": lambda _: None}
    embedding = tensor_parallel.VocabParallelEmbedding(padded_vocabulary, 4, **common)
    linear = {"bias": False, "skip_bias_add": True, "input_is_parallel": True}
    stacked = [tensor_parallel.RowParallelLinear(6, 4, **linear, **common) for _ in range(2)]
    state = {"embedding": embedding.sharded_state_dict("embedding.", (), metadata())}
    for index, layer in enumerate(stacked):
        state[index] = layer.sharded_state_dict("layers.", ((0, index, 2),), metadata())
    return embedding, stacked, state


def metadata():
    return {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}


def own_part(tensor, dimension):
    return tensor.chunk(dist.get_world_size(), dimension)[dist.get_rank()]


def save_layers(folder):
    embedding, stacked, state = layers(10)
    embedding.weight.data.copy_(own_part(numbered(10, 4), 0))
    for layer, weight in zip(stacked, numbered(2, 4, 6), strict=True):
        layer.weight.data.copy_(own_part(weight, 1))
    state["rng"] = ShardedObject("rng", [{"seed": torch.ones(2)}], (1,), (0,), dist.get_rank())
    with megatron_on_cpu.without_cuda():
        dist_checkpointing.save(state, folder, FullyParallelSaveStrategyWrapper(SaveStrategy()))


def load_layers(folder):
    embedding, stacked, state = layers(12)
    embedding.weight.data.fill_(7)
    state["rng"] = ShardedObject("rng", None, (1,), (0,), dist.get_rank())
    loaded = dist_checkpointing.load(state, folder, strict="raise_all")
    assert loaded["rng"][0]["seed"].tolist() == [1, 1]
    padded = torch.cat([numbered(10, 4), torch.zeros(2, 4)])
    assert torch.equal(embedding.weight, own_part(padded, 0))
    for layer, weight in zip(stacked, numbered(2, 4, 6), strict=True):
        assert torch.equal(layer.weight, own_part(weight, 1))
    described = dist_checkpointing.load_tensors_metadata(folder)
    assert {key: one.global_shape for key, one in described.items()} == {
        "embedding.weight": (10, 4),
        "layers.weight": (2, 4, 6),
    }


def test_megatrons_layers_load_into_another_degree_and_another_padding(tmp_path):
    launch(2, save_layers, folder=tmp_path)
    launch(3, load_layers, folder=tmp_path)


def small_state(value):
    tensor = torch.full((2,), value)
    rank, size = dist.get_rank(), dist.get_world_size()
    return {"w": ShardedTensor.from_rank_offsets("w", tensor, (0, rank, size)), "iteration": value}


@on_ranks(2)
def test_an_asynchronous_save_is_finalized_only_once_it_is_committed(tmp_path):
    folder, queue, state = tmp_path / name(1), AsyncCallsQueue(), small_state(1)
    folder.mkdir(exist_ok=True)
    tensor = state["w"].data
    with megatron_on_cpu.without_cuda():
        request = dist_checkpointing.save(state, folder, SaveStrategy(), async_sharded_save=True)
        tensor.zero_()
        queue.schedule_async_request(request)
        while not queue.maybe_finalize_async_calls():
            time.sleep(0.01)
    assert (folder / ".metadata").exists() and not os.path.exists(request.async_fn_args[0])
    loaded = load_latest(small_state(0), tmp_path)
    assert (loaded["w"].tolist(), loaded["iteration"]) == ([1, 1], 1)


@on_ranks(1)
def test_common_state_from_another_save_is_never_loaded(tmp_path):
    folder = tmp_path / name(1)
    folder.mkdir()
    dist_checkpointing.save(small_state(1), folder, SaveStrategy())
    # A second save to the folder dies after Megatron has written this file.
    torch.save({"iteration": 2}, folder / "common.pt")
    with pytest.raises(shardkeep.CheckpointError, match="common.pt .* is not the file") as raised:
        dist_checkpointing.load(small_state(0), folder)
    assert isinstance(raised.value.__cause__, CheckpointingException)
    with pytest.warns(shardkeep.CheckpointWarning, match="common.pt.changed"):
        assert load_latest(small_state(0), tmp_path)["iteration"] == 1
