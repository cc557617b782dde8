"""Against the safetensors library, both ways."""

import json

import numpy as np
import pytest
from programs import BIN, REPO, run, run_ranks
from safetensors import safe_open
from safetensors.numpy import save_file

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
    """A folder of two files with an index, and the one file that has the same tensors."""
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
