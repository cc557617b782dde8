"""Cases in which the package must decide as the C++ library does, because it calls the library."""

import pickle

import pytest
import torch
import torch.distributed.checkpoint as real_dcp
from ranks import on_ranks
from states import assert_same
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata

import _shardkeep_programs
import shardkeep as dcp
from shardkeep._state.encoder import MAX_PLAIN_ENTRIES

pytestmark = [
    pytest.mark.filterwarnings("ignore:torch.distributed is"),
    pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning"),
]


@pytest.mark.parametrize("make", [int, torch.tensor])
def test_a_dotted_name_matches_only_if_one_saved_leaf_has_it(tmp_path, make):
    dcp.save({"a": {"b.c": make(1), "d": make(3)}, "a.b": {"c": make(2)}}, checkpoint_id=tmp_path)
    dcp.load(target := {"a.d": make(0)}, checkpoint_id=tmp_path)
    assert target["a.d"] == 3
    with pytest.raises(dcp.CheckpointError) as raised:
        dcp.load({"a.b.c": make(0)}, checkpoint_id=tmp_path)
    assert raised.value.missing == ["a.b.c"]


def test_a_key_selects_as_a_prefix_of_the_command_line_does(tmp_path):
    packed = {str(number): number for number in range(MAX_PLAIN_ENTRIES + 1)}
    state = {"model": {"1": 1, "1.w": 2, "10": 3, "l": [torch.ones(2)]}, "models": 4, "p": packed}
    dcp.save(state, checkpoint_id=tmp_path)
    assert dcp.read(tmp_path, "model.1") == {"model": {"1": 1, "1.w": 2}}
    assert dcp.read(tmp_path, "model.1.") == {"model": {"1.w": 2}}
    for keys in ("model", "model.", ["model", "model.l.0", "model.1"]):
        assert_same(dcp.read(tmp_path, keys), {"model": state["model"]})
    assert dcp.read(tmp_path, "p.") == {"p": packed}
    assert_same(dcp.read(tmp_path, ""), state)
    assert dcp.read(tmp_path, []) == {}
    with pytest.raises(dcp.CheckpointError, match="has no mode, model.2;"):
        dcp.read(tmp_path, ["model", "model.2", "mode"])


@pytest.mark.parametrize("size", [1, MAX_PLAIN_ENTRIES + 1])
def test_a_key_that_is_missing_from_a_pack_is_reported_as_any_other(tmp_path, size):
    dcp.save({"seen": {str(number): number for number in range(size)}}, checkpoint_id=tmp_path)
    words = "Missing key in checkpoint state_dict: seen.absent"
    with pytest.raises(dcp.CheckpointError, match=words) as raised:
        dcp.load({"seen": {"0": 0, "absent": 1}}, checkpoint_id=tmp_path)
    assert raised.value.missing == ["seen.absent"]


def test_an_overlap_among_dcps_chunks_cannot_make_up_for_a_gap(tmp_path):
    real_dcp.save({"w": torch.ones(4)}, checkpoint_id=tmp_path)
    metadata = pickle.loads((tmp_path / ".metadata").read_bytes())
    half = ChunkStorageMetadata(torch.Size([0]), torch.Size([2]))
    metadata.state_dict_metadata["w"].chunks = [half, half]
    (tmp_path / ".metadata").write_bytes(pickle.dumps(metadata))
    with pytest.raises(dcp.CheckpointError, match="chunks of 'w' have gaps or overlap"):
        dcp.load({"w": torch.zeros(4)}, checkpoint_id=tmp_path)


def test_a_damaged_manifest_that_starts_like_a_pickle_is_passed_over_and_logged(tmp_path, caplog):
    for step in (1, 2):
        dcp.save({"step": step}, checkpoint_id=tmp_path / f"step-{step}")
    with (tmp_path / "step-2/.metadata").open("r+b") as manifest:
        manifest.write(pickle.PROTO)
    with pytest.warns(dcp.CheckpointWarning, match="passed over a damaged checkpoint.*step-2"):
        assert dcp.load_latest({"step": 0}, tmp_path).step == 1
    assert caplog.text.count("passed over a damaged checkpoint") == 1


def test_load_latest_raises_the_loads_own_error(tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path / "step-1")
    with pytest.raises(dcp.CheckpointError) as raised:
        dcp.load_latest({"v": torch.zeros(2)}, tmp_path)
    assert (raised.value.missing, raised.value.unused) == (["v"], ["w"])

    class Refusing(torch.nn.Module):
        def state_dict(self):
            raise ZeroDivisionError

    with pytest.raises(dcp.CheckpointError) as raised:
        dcp.load_latest({"w": Refusing()}, tmp_path)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int32])
def test_the_library_casts_among_floats_and_counts_overflows(tmp_path, dtype):
    dcp.save({"w": torch.tensor([3.0])}, checkpoint_id=tmp_path)
    target = {"w": torch.zeros(1, dtype=dtype)}
    if dtype.is_floating_point:
        assert dcp.load(target, checkpoint_id=tmp_path).cast[0].overflows == 0
    else:
        with pytest.warns(dcp.CheckpointWarning, match="converted 'w' from float32 to int32"):
            assert dcp.load(target, checkpoint_id=tmp_path).cast[0].overflows is None
    assert target["w"].item() == 3


@on_ranks(2)
def test_all_ranks_learn_that_shardkeepd_is_missing(tmp_path):
    _shardkeep_programs.FOLDER = tmp_path
    words = f"rank 0 has no coordinator: cannot run {tmp_path}/shardkeepd: No such file"
    with pytest.raises(dcp.CheckpointError, match=words) as raised:
        dcp.save({"a": 1}, checkpoint_id=tmp_path / "a")
    assert raised.value.code == "UNAVAILABLE"
    # Rank 0 must go on answering until rank 1 has asked.
    torch.distributed.barrier()
