"""Copies checkpoints between disks and buckets, with `shardkeep cp` and with other tools."""

import os
import subprocess

import pytest
import torch
from object_servers import KEY, SECRET, TOOLS
from programs import BIN, run
from service import Job, ask, cli, eventually
from states import assert_same, numbered

import shardkeep

STATE = {"w": numbered(300, 70), "text": "é"}


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "run/step-7"
    shardkeep.save(STATE, checkpoint_id=path, no_dist=True, side_files={"config.json": "{}"})
    return path


def test_a_copy_goes_between_any_two_places(source, bucket, minio, tmp_path):
    cli("score", source, "accuracy=0.5")
    places = [
        source,
        bucket / "a/step-7",
        bucket / "b/step-7",
        tmp_path / "c/step-7",
        tmp_path / "d",
    ]
    for here, there in zip(places, places[1:], strict=False):
        report = ask("cp", here, there)
        assert report["bytes_copied"] == report["total_bytes"] > 84_000
        assert_same(shardkeep.read(there), STATE)
        assert shardkeep.read_side_files(there) == {"config.json": b"{}"}
        assert ask("show", there)["scores"] == {"accuracy": 0.5}
    assert minio.read(bucket / "b/step-7/config.json") == b"{}"
    assert ask("cp", source, bucket / "a/step-7")["bytes_copied"] == 0


def test_a_copy_replaces_nothing_unless_it_is_told_to(source, bucket, minio):
    shardkeep.save({"other": 1}, checkpoint_id=bucket / "step-7", no_dist=True)
    assert "--overwrite" in cli("cp", source, bucket / "step-7", status=1).stderr
    assert f"as in {bucket}/step-7" in cli("cp", source, bucket, status=1).stderr
    assert f"as in {bucket}/new/step-7" in cli("cp", source, f"{bucket}/new/", status=1).stderr
    assert "the source itself" in cli("cp", source, source / ".", status=1).stderr
    shardkeep.pin(bucket / "step-7")
    assert "pinned" in cli("cp", "--overwrite", source, bucket / "step-7", status=1).stderr
    shardkeep.unpin(bucket / "step-7")
    cli("cp", "--overwrite", source, bucket / "step-7")
    assert_same(shardkeep.read(bucket / "step-7"), STATE)
    assert len({name.split("/")[0] for name in minio.objects(bucket / "step-7")}) == 3


def test_a_damaged_source_is_named_and_is_not_copied(source, bucket, minio):
    [shard] = source.glob("shards-*/rank-*")
    with shard.open("r+b") as file:
        file.seek(20_000)
        file.write(b"?")
    assert f"{shard} is damaged" in cli("cp", source, bucket / "step-7", status=3).stderr
    assert minio.objects(bucket) == {} and minio.uploads(bucket) == []


def test_a_killed_copy_is_invisible_and_is_resumed(minio, bucket, proxy, service, root):
    with Job(3) as job:
        job.save(root, 1)
    proxy.choose = (
        lambda one: "stall" if "rank-00002" in one.path and "partNumber" in one.query else None
    )
    with subprocess.Popen([BIN / "shardkeep", "cp", root / "step-1", bucket / "step-1"]) as copy:
        eventually(
            lambda: sum("rank-" in name for name in minio.objects(bucket)) == 2 and proxy.fired
        )
        copy.kill()
    proxy.choose = lambda one: None
    assert shardkeep.latest(bucket) is None
    first = next(name for name in minio.objects(bucket) if "rank-00000" in name)
    data = bytearray(minio.read(bucket / first))
    data[100_000] ^= 1
    minio.write(bucket / first, data)
    report = ask("cp", root / "step-1", bucket / "step-1")
    assert report["bytes_copied"] == 2 * report["total_bytes"] // 3
    cli("diff", "--contents", root / "step-1", bucket / "step-1")
    assert len(minio.objects(bucket)) == 4 and minio.uploads(bucket) == []


def test_a_copy_by_another_tool_loads_in_either_direction(source, minio, bucket, tmp_path):
    remote = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": minio.endpoint}
    remote |= {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    variables = os.environ | {f"RCLONE_CONFIG_S3_{name}": value for name, value in remote.items()}
    there = bucket.replace("://", ":")
    run(TOOLS / "rclone", "--config=", "sync", source.parent, there, env=variables)
    assert_same(shardkeep.read(bucket / "step-7"), STATE)
    for step in (8, 9):
        shardkeep.save({"w": torch.ones(step)}, checkpoint_id=bucket / f"step-{step}", no_dist=True)
    cli("rm", bucket / "step-9")
    back = tmp_path / "back"
    run(TOOLS / "rclone", "--config=", "sync", there, back, env=variables)
    # The removal has left a tombstone, which is no checkpoint on a disk either.
    assert (back / "step-9/.metadata").exists() and shardkeep.checkpoint_format(
        back / "step-9"
    ) is None
    assert shardkeep.latest(back) == str(back / "step-8")
    assert_same(shardkeep.read(back / "step-8"), {"w": torch.ones(8)})
    cli("cp", source, back / "step-9")
    assert [one["state"] for one in ask("ls", back)["checkpoints"]] == ["committed"] * 3
