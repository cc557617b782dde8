"""Uses a bucket through the Python API."""

import os
import signal
import sys
import threading
import warnings
from pathlib import Path

import fsspec
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from fault_proxy import RESET
from object_servers import KEY, SECRET
from programs import run
from ranks import launch
from safetensors.torch import load as load_safetensors
from safetensors.torch import save as save_safetensors
from service import ask, cli
from states import assert_same, numbered
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

import shardkeep

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning", "ignore:torch.dist")

STATE = {"w": numbered(5, 3), "step": 4}


def blank():
    return {"w": torch.zeros(5, 3), "step": 0}


def cut(step, dimension):
    whole = (torch.arange(7 << 20, dtype=torch.int32) + step).view(7, -1)
    mesh = DeviceMesh("cpu", list(range(dist.get_world_size())))
    return distribute_tensor(whole, mesh, [Shard(dimension)], src_data_rank=None)


def train(run_url):
    with shardkeep.Checkpointer(run_url, keep_last=2) as checkpointer:
        assert checkpointer.restore({}) is None
        for step in range(1, 5):
            checkpointer.save(step, {"w": cut(step, 0), "step": step}, side_files={"a.txt": "a"})


def resume(run_url, step):
    state = {"w": cut(0, 1), "step": 0}
    assert shardkeep.load_latest(state, run_url).step == state["step"] == step
    assert torch.equal(state["w"].to_local(), cut(step, 1).to_local())


def resume_past_damage(run_url):
    with pytest.warns(shardkeep.CheckpointWarning, match="damaged"):
        resume(run_url, 3)


def test_a_job_resumes_in_another_cut_and_past_damage(minio, bucket):
    launch(2, train, run_url=bucket)
    cli("gc", bucket)
    assert [one["step"] for one in ask("ls", bucket)["checkpoints"]] == [3, 4]
    assert [name for name in minio.objects(bucket) if "a.txt" in name] == [
        "step-3/a.txt",
        "step-4/a.txt",
    ]
    launch(3, resume, run_url=bucket, step=4)
    shard = bucket / next(
        name for name in minio.objects(bucket) if "step-4" in name and "rank-" in name
    )
    data = bytearray(minio.read(shard))
    data[9 << 20] ^= 1
    minio.write(shard, data)
    launch(2, resume_past_damage, run_url=bucket)


def test_each_way_to_name_a_bucket_gives_shardkeeps_format(bucket):
    ways = [
        ({"checkpoint_id": Path(bucket, "0")}, {"checkpoint_id": bucket / "0/"}),
        (
            {"storage_writer": FsspecWriter(bucket / "1")},
            {"storage_reader": FsspecReader(bucket / "1")},
        ),
        ({"checkpoint_id": f"{bucket}//2"}, {"checkpoint_id": f"{bucket}//2"}),
    ]
    for number, (to, source) in enumerate(ways):
        shardkeep.async_save(STATE, **to)
        shardkeep.load(target := blank(), **source)
        assert_same(target, STATE)
        assert shardkeep.checkpoint_format(bucket / number) == "shardkeep"
    assert not Path("s3:").exists()


def test_requests_follow_the_bytes_and_not_the_tensors(bucket, proxy):
    def count(name, state):
        before = len(proxy.requests)
        shardkeep.save(state, checkpoint_id=bucket / name)
        shardkeep.load(state, checkpoint_id=bucket / name)
        return len(proxy.requests) - before

    count("warm/step-1", STATE)
    one = count("one/step-1", {"w": torch.zeros(1 << 20)})
    many = count("many/step-1", {f"w{i}": torch.zeros(512) for i in range(2048)})
    assert many == one
    assert 0 < count("large/step-1", {"w": torch.zeros(11 << 20)}) - one <= 2 * 5 + 1


def test_dcps_checkpoints_in_a_bucket_load(bucket):
    dcp.save(STATE, checkpoint_id=bucket / "step-4")
    assert shardkeep.checkpoint_format(bucket / "step-4") == "dcp"
    report = shardkeep.load_latest(target := blank(), bucket, weights_only=False)
    assert report.path == bucket / "step-4"
    assert_same(target, STATE)
    shardkeep.save({"new": 1}, checkpoint_id=bucket / "step-4")
    assert shardkeep.read(bucket / "step-4") == {"new": 1}


def test_what_only_dcp_can_honour_goes_to_dcp(minio, bucket, monkeypatch, deploy):
    def check(url, reason, **options):
        with pytest.warns(shardkeep.CheckpointWarning, match=reason):
            shardkeep.save(STATE, **options or {"checkpoint_id": url})
        assert shardkeep.checkpoint_format(url) == "dcp"

    writer = FsspecWriter(bucket / "a", endpoint_url=minio.endpoint)
    check(bucket / "a", "storage options", storage_writer=writer)
    with monkeypatch.context() as patch:
        patch.setenv("SHARDKEEP_URLS", "dcp")
        check(bucket / "b", "SHARDKEEP_URLS")
        with pytest.warns(shardkeep.CheckpointWarning):
            shardkeep.load(target := blank(), checkpoint_id=bucket / "b")
        assert_same(target, STATE)
    deploy(bucket / "served")
    launch(2, save_beside_the_roots, folder=bucket)


def save_beside_the_roots(folder):
    shardkeep.save(STATE, checkpoint_id=folder / "served/a")
    with pytest.warns(shardkeep.CheckpointWarning, match="outside the coordinator's roots"):
        shardkeep.async_save(STATE, checkpoint_id=folder / "beside").result()
        shardkeep.load(target := blank(), checkpoint_id=folder / "beside")
    assert_same(target, STATE)
    assert [shardkeep.checkpoint_format(folder / name) for name in ("served/a", "beside")] == [
        "shardkeep",
        "dcp",
    ]


def test_hugging_face_weights_go_in_and_out(minio, bucket, tmp_path):
    minio.write(bucket / "hub/model.safetensors", save_safetensors({"w": STATE["w"]}))
    shardkeep.load(target := {"w": torch.zeros(5, 3)}, checkpoint_id=bucket / "hub")
    assert_same(target, {"w": STATE["w"]})
    run(sys.executable, "-m", "shardkeep", "convert", bucket / "hub", bucket / "ours")
    cli("export", bucket / "ours", bucket / "out")
    assert_same(
        load_safetensors(minio.read(bucket / "out/model-00001-of-00001.safetensors")), target
    )


def test_a_mistyped_key_can_be_corrected_in_the_same_process(bucket, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "mistyped")
        for call in (
            lambda: shardkeep.save(STATE, checkpoint_id=bucket / "a"),
            lambda: shardkeep.load_latest(blank(), bucket),
        ):
            with pytest.raises(shardkeep.CheckpointError, match="InvalidAccessKeyId"):
                call()
    shardkeep.save(STATE, checkpoint_id=bucket / "a")


class Reading(torch.utils.data.Dataset):
    def __init__(self, url):
        self.url = url

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return shardkeep.read(self.url)["w"]


def test_forked_workers_may_come_and_go_during_a_save_and_may_read(bucket):
    shardkeep.save(STATE, checkpoint_id=bucket / "a")
    large = {"w": torch.arange(8 << 20)}
    saving = shardkeep.async_save(large, checkpoint_id=bucket / "b")
    for _ in range(2):
        loader = torch.utils.data.DataLoader(
            Reading(bucket / "a"), None, num_workers=2, multiprocessing_context="fork"
        )
        assert_same(list(loader), [STATE["w"]] * 4)
    saving.result()
    assert torch.equal(shardkeep.read(bucket / "b")["w"], large["w"])


def test_ctrl_c_ends_the_wait_for_a_server(bucket, proxy, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "inf")
    shardkeep.save(STATE, checkpoint_id=bucket / "a")
    for call in (shardkeep.latest, lambda url: shardkeep.read(url / "a")):
        proxy.choose = lambda request: RESET
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            call(bucket)


def test_the_doctor_checks_a_bucket_and_leaves_nothing(minio, bucket):
    assert (
        "honours conditional writes"
        in run(sys.executable, "-m", "shardkeep", "doctor", bucket).stdout
    )
    assert minio.objects(bucket) == {}


def test_a_call_with_keys_of_its_own_keeps_pins_and_needs_no_others(minio, bucket, monkeypatch):
    warnings.filterwarnings("ignore", ".*needs torch.distributed.checkpoint")
    options = {"key": KEY, "secret": SECRET, "endpoint_url": minio.endpoint}
    shardkeep.save(STATE, checkpoint_id=bucket / "ours")
    shardkeep.load(target := blank(), storage_reader=FsspecReader(bucket / "ours", **options))
    assert_same(target, STATE)
    shardkeep.pin(bucket / "ours")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(shardkeep.CheckpointError, match="pinned"):
        shardkeep.save(blank(), storage_writer=FsspecWriter(bucket / "ours", **options))
    with pytest.raises(ValueError, match="in Shardkeep's format"):
        shardkeep.load(blank(), storage_reader=FsspecReader(bucket / "ours", **options))
    shardkeep.save(STATE, storage_writer=FsspecWriter(bucket / "theirs", **options))
    shardkeep.load(target := blank(), storage_reader=FsspecReader(bucket / "theirs", **options))
    assert_same(target, STATE)


def test_a_url_never_becomes_a_local_folder_or_another_server(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="local folder"):
        shardkeep.save({"w": STATE["w"]}, storage_writer=dcp.HuggingFaceStorageWriter(bucket / "a"))
    with pytest.raises(ValueError, match="local path"):
        shardkeep.format_utils.torch_save_to_dcp("a.pt", bucket / "a")
    dcp.save(STATE, checkpoint_id=bucket / "a")
    assert "w" in shardkeep.FileSystemReader(bucket / "a").read_metadata().state_dict_metadata
    monkeypatch.setitem(fsspec.config.conf, "s3", {"default_block_size": 8 << 20})
    with pytest.raises(ValueError, match="fsspec's settings"):
        shardkeep.load_latest(blank(), bucket)
    assert not (tmp_path / "s3:").exists()


def set_keys_late(folder, url):
    key = os.environ.pop("AWS_ACCESS_KEY_ID")
    shardkeep.save(STATE, checkpoint_id=folder)
    os.environ["AWS_ACCESS_KEY_ID"] = key
    with pytest.warns(shardkeep.CheckpointWarning, match="AWS_ACCESS_KEY_ID.* came after"):
        shardkeep.save(STATE, checkpoint_id=url)


def test_keys_may_come_after_the_first_call(bucket, tmp_path):
    launch(2, set_keys_late, folder=tmp_path / "a", url=bucket / "a")
    assert_same(shardkeep.read(bucket / "a", weights_only=False), STATE)


def test_a_tombstone_counts_as_nothing(bucket):
    for name in "ab":
        shardkeep.save({"w": STATE["w"]}, checkpoint_id=bucket / name)
    assert "stays" not in cli("rm", bucket / "a").stdout
    cli("export", bucket / "b", bucket / "a")
    assert_same(shardkeep.read(bucket / "a"), {"w": STATE["w"]})
