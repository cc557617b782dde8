"""What a load or a save says, or refuses, when its caller has made a mistake."""

import os
import pickle
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as real_dcp
from ranks import on_ranks

import shardkeep as dcp

pytestmark = [
    pytest.mark.filterwarnings("ignore:torch.distributed is"),
    pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning"),
    pytest.mark.filterwarnings("ignore:.*needs torch.distributed.checkpoint"),
]
EITHER = pytest.mark.parametrize("saver", [dcp, real_dcp])


def weights(prefix, fill, count=21):
    return {f"{prefix}layers.{i}.weight": torch.full((2,), fill) for i in range(count)}


@EITHER
@pytest.mark.parametrize("saved, wanted", [("module.", ""), ("", "_orig_mod.")])
def test_a_partial_load_that_a_prefix_keeps_from_all_tensors_is_an_error(
    tmp_path, saver, saved, wanted
):
    saver.save({"model": weights(saved, 1.0), "step": 5}, checkpoint_id=tmp_path)
    target = {"model": weights(wanted, 0.0), "step": 0}
    with pytest.raises(dcp.CheckpointError, match=f"21 missing keys.*prefix '{saved or wanted}'"):
        dcp.load(
            target, checkpoint_id=tmp_path, planner=dcp.DefaultLoadPlanner(allow_partial_load=True)
        )
    assert target["step"] == 0


@EITHER
def test_other_partial_loads_that_find_too_little_warn(tmp_path, saver):
    saver.save({"model": weights("module.", 1.0), "head": torch.ones(2)}, checkpoint_id=tmp_path)
    with pytest.warns(dcp.CheckpointWarning, match="prefix 'module.'"):
        dcp.load(
            {"model": weights("", 0.0), "head": torch.ones(2)},
            checkpoint_id=tmp_path,
            allow_partial=True,
        )
    with pytest.warns(dcp.CheckpointWarning, match="none of the target's keys"):
        dcp.load({"other": torch.zeros(1)}, checkpoint_id=tmp_path, allow_partial=True)
    target = {"head": torch.zeros(2), "new": torch.zeros(2)}
    assert dcp.load(target, checkpoint_id=tmp_path, allow_partial=True).missing == ["new"]


@on_ranks(2)
def test_thousands_of_wrong_keys_give_a_short_message_and_whole_lists(tmp_path):
    saved = weights("module.", 1.0, 3000)
    dcp.save(saved, checkpoint_id=tmp_path)
    for no_dist in (False, True):
        with pytest.raises(dcp.CheckpointError, match="3000 in all") as raised:
            dcp.load(target := weights("", 0.0, 3000), checkpoint_id=tmp_path, no_dist=no_dist)
        error = pickle.loads(pickle.dumps(raised.value))
        assert len(str(error)) < 2000 and "prefix 'module.'" in str(error)
        assert sorted(error.missing) == sorted(target) and error.unused == list(saved)


@EITHER
def test_errors_have_the_words_that_programs_look_for_in_dcps(tmp_path, saver):
    saver.save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    with pytest.raises(
        dcp.CheckpointError, match="Missing key in checkpoint state_dict: x\\."
    ) as raised:
        dcp.load({"x": torch.ones(2)}, checkpoint_id=tmp_path)
    assert (raised.value.missing, raised.value.unused) == (["x"], ["w"])
    with pytest.raises(dcp.CheckpointError, match="Size mismatch"):
        dcp.load({"w": torch.ones(3)}, checkpoint_id=tmp_path)
    with pytest.raises(dcp.CheckpointError, match="Checkpoint already exists"):
        dcp.save({}, dcp.FileSystemWriter(tmp_path, overwrite=False))


class Writer(real_dcp.FileSystemWriter):
    def set_up_storage_writer(self, is_coordinator, *args, **kwargs):
        self.led = is_coordinator
        super().set_up_storage_writer(is_coordinator, *args, **kwargs)


class Reader(dcp.FileSystemReader):
    def set_up_storage_reader(self, metadata, is_coordinator, *args, **kwargs):
        self.led = is_coordinator
        super().set_up_storage_reader(metadata, is_coordinator, *args, **kwargs)


class SavePlanner(real_dcp.DefaultSavePlanner):
    pass


class LoadPlanner(real_dcp.DefaultLoadPlanner):
    pass


@on_ranks(2)
def test_a_call_that_goes_to_dcp_keeps_its_coordinator_rank(tmp_path):
    writer, reader = Writer(tmp_path), Reader(tmp_path)
    with pytest.warns(dcp.CheckpointWarning, match="needs torch"):
        dcp.save_state_dict({"w": torch.ones(2)}, writer, coordinator_rank=1)
        dcp.load_state_dict(target := {"w": torch.zeros(2)}, reader, coordinator_rank=1)
    assert writer.led == reader.led == (dist.get_rank() == 1) and target["w"].all()


def test_no_save_that_goes_to_dcp_replaces_a_pinned_checkpoint(tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    dcp.pin(tmp_path)
    for save in (dcp.save, dcp.async_save):
        for way in (
            {"checkpoint_id": tmp_path, "planner": SavePlanner()},
            {"storage_writer": Writer(tmp_path)},
        ):
            with pytest.raises(dcp.CheckpointError, match="pinned"):
                # Only a save that Shardkeep makes in the background returns here.
                save({"w": torch.zeros(2)}, **way).result()
    assert dcp.read(tmp_path)["w"].all()


class SlowPlanner(real_dcp.DefaultSavePlanner):
    def create_local_plan(self):
        time.sleep(0.3)
        return super().create_local_plan()


@pytest.mark.parametrize("by_dcp", [False, True])
@pytest.mark.parametrize("way", ["plain", "planner", "reader"])
def test_every_kind_of_load_waits_for_a_pending_save(tmp_path, way, by_dcp):
    dcp.save({"w": torch.zeros(2)}, checkpoint_id=tmp_path)
    if by_dcp:
        dcp.async_save({"w": torch.ones(2)}, checkpoint_id=tmp_path, planner=SlowPlanner())
    else:
        coordinator = dcp._runtime.connection._connections[()]._coordinator.pid
        os.kill(coordinator, signal.SIGSTOP)
        threading.Timer(0.3, os.kill, [coordinator, signal.SIGCONT]).start()
        dcp.async_save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    ways = {
        "plain": {},
        "planner": {"planner": LoadPlanner()},
        "reader": {"storage_reader": Reader(tmp_path)},
    }
    dcp.load(target := {"w": torch.zeros(2)}, checkpoint_id=tmp_path, **ways[way])
    assert target["w"].all()


class Planted:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path, 0o777, True)


@pytest.mark.parametrize("place", ["value", "metadata"])
def test_weights_only_holds_for_dcps_checkpoints(tmp_path, place):
    folder, proof = tmp_path / "step-1", tmp_path / "proof"
    real_dcp.save(
        {"w": torch.ones(2), "x": Planted(proof) if place == "value" else 1}, checkpoint_id=folder
    )
    if place == "metadata":
        metadata = pickle.loads((folder / ".metadata").read_bytes())
        metadata.extra = Planted(proof)
        (folder / ".metadata").write_bytes(pickle.dumps(metadata))

    def target():
        return {"w": torch.zeros(2), "x": None}

    for load in (
        lambda **options: dcp.load(target(), checkpoint_id=folder, **options),
        lambda **options: dcp.load_latest(target(), tmp_path, **options),
        lambda **options: dcp.read(folder, **options),
    ):
        with pytest.raises(dcp.CheckpointError, match="weights_only"):
            load(weights_only=True)
        assert not proof.exists()
        with pytest.warns(dcp.CheckpointWarning, match="could have run any code"):
            load()
        proof.rmdir()
        load(weights_only=False)
        proof.rmdir()
    with pytest.raises(ValueError, match="weights_only=True cannot be kept"):
        dcp.load(target(), checkpoint_id=folder, planner=LoadPlanner(), weights_only=True)


def test_an_ordinary_dcp_checkpoint_needs_no_trust(tmp_path):
    real_dcp.save({"w": torch.ones(2, dtype=torch.bfloat16), "lr": [0.1]}, checkpoint_id=tmp_path)
    assert dcp.read(tmp_path, weights_only=True)["lr"] == dcp.read(tmp_path)["lr"] == [0.1]


@EITHER
@pytest.mark.parametrize(
    "names",
    [
        ["2026-12-28_23-46-59", "2026-12-29_08-10-05"],
        ["epoch=1-val_loss=0.93", "epoch=2-val_loss=0.12"],
        ["epoch1-batch900", "epoch2-batch50"],
    ],
)
def test_digits_that_are_no_step_do_not_choose_the_latest(tmp_path, saver, names):
    for number, name in enumerate(names):
        saver.save({"number": number}, checkpoint_id=tmp_path / name)
        # The time of one of DCP's is that of its file, which is coarse.
        os.utime(tmp_path / name / ".metadata", (1000 + number, 1000 + number))
    dcp.load_latest(state := {"number": -1}, tmp_path)
    assert state["number"] == 1 and dcp.latest(tmp_path).endswith(names[1])


def test_a_checkpoint_is_not_taken_for_a_new_run(tmp_path):
    dcp.save({"a": 1}, checkpoint_id=tmp_path / "step-3")
    with pytest.raises(dcp.CheckpointError, match="itself a checkpoint"):
        dcp.latest(tmp_path / "step-3")


def test_a_file_url_is_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dcp.save({"a": 1}, checkpoint_id=f"file://localhost{tmp_path}/step-1")
    assert not os.path.exists("localhost")
    assert dcp.read(dcp.latest(tmp_path.as_uri())) == {"a": 1}
    with pytest.raises(dcp.CheckpointError, match="host"):
        dcp.save({"a": 1}, checkpoint_id="file://elsewhere/step-1")
