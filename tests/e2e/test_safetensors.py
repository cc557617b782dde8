"""Checks that Shardkeep and the safetensors library can read each other's files."""

import json

import numpy as np
import pytest
from programs import BIN, REPO, run, run_ranks
from safetensors import safe_open
from safetensors.numpy import save_file
from service import ask, cli

TENSORS = {
    "embed.weight": np.arange(70_000, dtype=np.float32).reshape(350, 200),
    "odd": np.arange(7, dtype=np.uint8),
    "scalar": np.array(1.5),
    "empty": np.zeros((0, 3), np.float16),
    "权重": np.arange(30, dtype=np.int16).reshape(5, 3, 2),
}


def test_the_demo_reshards_a_file_of_awkward_tensors(tmp_path):
    save_file(TENSORS, tmp_path / "my model.safetensors")
    demo = run(
        "env", f"SHARDKEEP_BIN={BIN}", REPO / "scripts/demo", "my model.safetensors", cwd=tmp_path
    )
    assert demo.stdout.count("every byte equals the source") == 3


def test_the_library_reads_shard_files(root, tmp_path):
    save_file(TENSORS, tmp_path / "source")
    run_ranks(4, BIN / "demo_rank", "save", tmp_path / "source", root / "step-1")
    rebuilt = {f"model.{name}": np.zeros_like(tensor) for name, tensor in TENSORS.items()}
    for path in root.glob("step-1/shards-*/*"):
        with safe_open(path, "numpy") as file:
            sharding = json.loads(file.metadata()["DCP_SHARDING_INFO"])
            assert set(sharding) == set(file.keys())
            for name in sharding.keys() & rebuilt.keys():
                part = file.get_tensor(name)
                corner = zip(sharding[name]["saved_offsets"], part.shape, strict=True)
                rebuilt[name][tuple(slice(start, start + size) for start, size in corner)] = part
    for name, tensor in TENSORS.items():
        np.testing.assert_array_equal(rebuilt[f"model.{name}"], tensor)


@pytest.fixture
def hugging_face(root):
    """Makes a folder of two files with an index, and a single file with the same tensors."""
    tensors = {f"model.{name}": tensor for name, tensor in TENSORS.items()}
    files = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    folder = root / "model"
    folder.mkdir()
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    save_file(tensors, root / "one.safetensors")
    save_file(TENSORS, root / "source")
    return folder


def test_ranks_load_a_plain_file_and_a_hugging_face_folder(root, hugging_face):
    for path in (hugging_face, root / "one.safetensors"):
        for output in run_ranks(3, BIN / "demo_rank", "load", root / "source", path):
            assert "every byte equals the source" in output


def test_an_index_may_have_a_byte_order_mark_and_windows_line_ends(hugging_face):
    index = hugging_face / "model.safetensors.index.json"
    before = run(BIN / "shardkeep", "show", "--json", hugging_face).stdout
    index.write_text(
        json.dumps(json.loads(index.read_text()), indent=2), "utf-8-sig", newline="\r\n"
    )
    assert run(BIN / "shardkeep", "show", "--json", hugging_face).stdout == before


def test_a_broken_hugging_face_folder_names_the_cause(hugging_face):
    def error(status=3):
        return run(BIN / "shardkeep", "verify", hugging_face, status=status).stderr

    index = hugging_face / "model.safetensors.index.json"
    second = hugging_face / "model-1.safetensors"
    second.write_bytes(second.read_bytes()[:-1])
    assert "model-1.safetensors: truncated" in error()
    second.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "not a safetensors file" in error()
    index.write_text('{"weight_map": {"a": "gone.safetensors"}}')
    assert "'gone.safetensors', which is missing" in error()
    index.write_text('{"weight_map": {"a": "../one.safetensors"}}')
    assert "not in its folder" in error()
    index.write_text('{"weight_map": ')
    assert "malformed" in error()
    index.unlink()
    assert "ambiguous" in error(status=1)


def test_an_index_can_be_given_in_place_of_its_folder(root, hugging_face):
    index = hugging_face / "model.safetensors.index.fp16.json"
    (hugging_face / "model.safetensors.index.json").rename(index)
    assert ask("diff", "--contents", index, root / "one.safetensors")["alike"] == len(TENSORS)
    for output in run_ranks(2, BIN / "demo_rank", "load", root / "source", index):
        assert "every byte equals the source" in output


def test_numbered_files_need_no_index_but_must_all_be_there(tmp_path):
    for number, name in enumerate("abc", 1):
        save_file({name: np.ones(2)}, tmp_path / f"model-0000{number}-of-00003.safetensors")
    assert [entry["name"] for entry in ask("show", tmp_path)["entries"]] == ["a", "b", "c"]
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    assert "file 2 of those 3 is missing" in cli("show", tmp_path, status=3).stderr


def test_a_variant_does_not_stand_in_for_pickled_weights(tmp_path):
    save_file(TENSORS, tmp_path / "model.fp16.safetensors")
    (tmp_path / "config.json").write_text("not JSON")
    cli("verify", tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    assert "would load pytorch_model.bin" in cli("verify", tmp_path, status=1).stderr
    (tmp_path / "config.json").write_text('{"transformers_weights": "../other.safetensors"}')
    assert "not in its folder" in cli("verify", tmp_path, status=3).stderr
    (tmp_path / "config.json").write_text('{"transformers_weights": "gone.safetensors"}')
    assert "'gone.safetensors', which is missing" in cli("verify", tmp_path, status=3).stderr


@pytest.mark.parametrize(
    ("offsets", "dtype", "message"),
    [
        ([1], np.float32, "overlap"),
        ([3], np.float32, "no file holds the part [2:3] of 'w'"),
        ([2], np.int32, "does not fit"),
        ([2, 0], np.float32, "impossible offsets"),
        ([2**63], np.float32, "impossible offsets"),
    ],
)
def test_pieces_that_do_not_fit_together_are_damage(tmp_path, offsets, dtype, message):
    for rank, (corner, kind) in enumerate([([0], np.float32), (offsets, dtype)], 1):
        save_file(
            {"w": np.ones(2, kind)},
            tmp_path / f"shard-0000{rank}-model-00001-of-00001.safetensors",
            {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": corner}})},
        )
    assert message in cli("verify", tmp_path, status=3).stderr
