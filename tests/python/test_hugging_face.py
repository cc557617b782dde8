"""Hugging Face folders both ways, against transformers and PyTorch's HuggingFaceStorageWriter."""

import json
import shutil

import pytest
import torch
import torch.distributed.checkpoint as stock
from ranks import launch
from releases import distribute_own_copy, needs_torch
from safetensors.torch import load_file, save_file
from service import ask, cli
from states import assert_same, numbered, whole
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard

import shardkeep as dcp


def tiny_model(seed):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    sizes = {"vocab_size": 11, "n_positions": 4, "n_embd": 4, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, tie_word_embeddings=False))


def pretrained(folder):
    from transformers import GPT2LMHeadModel

    model, report = GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.state_dict()


def assert_same_tensors(actual, expected):
    assert_same(sorted(actual.items()), sorted(expected.items()))


def write_weights(folder, seed, name):
    """Writes one file, or an index with two files."""
    weights = tiny_model(seed).state_dict()
    if name.endswith(".safetensors"):
        return save_file(weights, folder / name, {"format": "pt"})
    files = {key: f"part-{seed}-{i % 2}.safetensors" for i, key in enumerate(weights)}
    for file in set(files.values()):
        save_file({k: weights[k] for k in files if files[k] == file}, folder / file)
    (folder / name).write_text(json.dumps({"metadata": {}, "weight_map": files}))


ONE, INDEX = "model.safetensors", "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("names", "configured"),
    [
        ([INDEX, ONE], None),
        ([ONE, "model.fp16.safetensors", "adapter_model.safetensors"], None),
        ([INDEX, "model.safetensors.index.fp16.json"], None),
        ([ONE, "consolidated.safetensors"], None),
        ([ONE, "consolidated.safetensors.index.json"], None),
        ([INDEX, "consolidated.safetensors.index.json"], None),
        ([ONE, "mine.safetensors"], "mine.safetensors"),
        ([ONE, INDEX], INDEX),
    ],
)
def test_a_folder_gives_the_weights_that_transformers_loads(tmp_path, names, configured):
    config = tiny_model(0).config.to_dict() | {"limit": [0, float("inf")]}
    config |= {"transformers_weights": configured} if configured else {}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for seed, name in enumerate(names):
        write_weights(tmp_path, seed, name)
    assert_same_tensors(dcp.read(tmp_path), pretrained(tmp_path))


def test_leftovers_of_earlier_saves_count_as_they_do_for_transformers(tmp_path):
    tiny_model(0).config.save_pretrained(tmp_path)
    write_weights(tmp_path, 0, INDEX)
    (tmp_path / ONE).symlink_to("gone")
    first, second = sorted(tmp_path.glob("part-*"))
    # Every other tensor of the first file is also in the second, with other values.
    repeated = {key: tensor + 1 for key, tensor in list(load_file(first).items())[::2]}
    save_file({k: v.clone() for k, v in load_file(second).items()} | repeated, tmp_path / "new")
    (tmp_path / "new").rename(second)
    assert_same_tensors(dcp.read(tmp_path), pretrained(tmp_path))

    (tmp_path / ONE).unlink()
    write_weights(tmp_path, 1, ONE)
    first.unlink()
    assert_same_tensors(dcp.read(tmp_path), pretrained(tmp_path))


TENSORS = {
    "rows": numbered(9, 3),
    "columns": numbered(3, 9, dtype=torch.bfloat16),
    "grid": numbered(5, 7, dtype=torch.float64),
    "replicated rows": numbered(5, 2),
    "short": numbered(1, 2),
    "whole": numbered(3),
    "scalar": torch.tensor(2.5),
}


def write_pieces(folder):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    cuts = {
        "rows": (line, [Shard(0)]),
        "columns": (line, [Shard(1)]),
        "grid": (square, [Shard(0), Shard(1)]),
        "replicated rows": (square, [Replicate(), Shard(0)]),
        "short": (line, [Shard(0)]),
    }
    state = TENSORS | {name: distribute_own_copy(TENSORS[name], *cuts[name]) for name in cuts}
    two_files = {name: 1 + i % 2 for i, name in enumerate(TENSORS)}
    for name, options in {
        "pieces": {},
        "two files each": {"fqn_to_index_mapping": two_files},
        "consolidated": {"fqn_to_index_mapping": two_files, "enable_consolidation": True},
    }.items():
        writer = stock.HuggingFaceStorageWriter(
            str(folder / name), save_distributed=True, **options
        )
        stock.save(state, storage_writer=writer)

    target = {name: torch.zeros_like(tensor) for name, tensor in TENSORS.items()}
    target["rows"] = distribute_own_copy(target["rows"], line, [Shard(1)])
    target["grid"] = distribute_own_copy(target["grid"], line, [Shard(0)])
    dcp.load(target, storage_reader=stock.HuggingFaceStorageReader(str(folder / "pieces")))
    assert_same_tensors({name: whole(tensor) for name, tensor in target.items()}, TENSORS)


@needs_torch((2, 9), "HuggingFaceStorageWriter's consolidation")
def test_the_folders_of_a_distributed_hugging_face_writer_load(tmp_path):
    launch(4, write_pieces, folder=tmp_path)
    for name in ("pieces", "two files each", "consolidated/sharded"):
        assert_same_tensors(dcp.read(tmp_path / name), TENSORS)
    # PyTorch's consolidation writes a zero for a tensor with no dimensions.
    with_dimensions = {name: tensor for name, tensor in TENSORS.items() if tensor.dim() > 0}
    assert_same_tensors(dcp.read(tmp_path / "consolidated", list(with_dimensions)), with_dimensions)
    cli("export", tmp_path / "pieces", tmp_path / "exported")
    assert_same_tensors(load_file(*tmp_path.glob("exported/*.safetensors")), TENSORS)

    files = sorted((tmp_path / "pieces").iterdir())
    assert "one rank's shards" in cli("show", files[0], status=1).stderr
    for file in files:
        file.rename(tmp_path / "aside")
        assert "a rank's file is missing" in cli("verify", file.parent, status=3).stderr
        (tmp_path / "aside").rename(file)
    shutil.copy(files[0], files[0].with_name("shard-00005-model-00001-of-00001.safetensors"))
    with pytest.raises(dcp.CheckpointError, match="shard-00001.* and shard-00005.* overlap"):
        dcp.read(tmp_path / "pieces")


def assert_exports(tmp_path, state, *flags):
    """The state holds the weights of tiny_model(0)."""
    dcp.save(state, checkpoint_id=tmp_path / "step-1")
    report = ask("export", tmp_path / "step-1", tmp_path / "out", *flags)
    assert report["warnings"] == []
    tiny_model(0).config.save_pretrained(tmp_path / "out")
    assert_same_tensors(pretrained(tmp_path / "out"), tiny_model(0).state_dict())
    return report


def test_the_export_of_a_wrapped_model_loads_with_from_pretrained(tmp_path):
    model = tiny_model(0)
    blocks = model.transformer.h
    blocks[0] = torch.compile(checkpoint_wrapper(blocks[0]), backend="eager")
    blocks[1] = checkpoint_wrapper(blocks[1])
    wrapped = torch.compile(torch.nn.DataParallel(model), backend="eager")
    # Unlike state_dict(), this keeps the part that activation checkpointing adds.
    state = {"model": {name: tensor.detach() for name, tensor in wrapped.named_parameters()}}
    report = assert_exports(tmp_path, state, "--prefix", "model")
    assert report["stripped"] == ["_checkpoint_wrapped_module", "_orig_mod", "module"]


def test_the_export_of_torchtitans_layout_has_the_model_alone(tmp_path):
    weights = tiny_model(0).state_dict()
    moments = {f"state.{name}.exp_avg": tensor + 1 for name, tensor in weights.items()}
    state = {
        **weights,
        "optimizer": moments | {"param_groups.lm_head.weight.lr": 0.1},
        "train_state": {"step": torch.tensor(1)},
        "ema": weights,
    }
    report = assert_exports(tmp_path, state, "--exclude", "ema")
    assert len(report["excluded"]) == 2 * len(weights) + 1
