"""load_latest, retention, should_save, and finding a private coordinator."""

import json
import multiprocessing
import os
import signal
import stat
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as real_dcp
from ranks import on_ranks
from service import Job, Service, ask, cli, eventually

import shardkeep as dcp
from shardkeep import collectives


def state(number):
    return {
        f"w{dist.get_rank() if dist.is_initialized() else 0}": torch.full((8,), number),
        "step": number,
    }


def damage(checkpoint, file=-1):
    with sorted(checkpoint.glob("shards-*/rank*"))[file].open("r+b") as shard:
        shard.seek(4096)
        shard.write(b"\xff")


@on_ranks(2)
def test_all_ranks_fall_back_together_and_loudly(tmp_path):
    assert dcp.load_latest(state(0), tmp_path / "run") is None
    for step in (1, 2):
        dcp.async_save(state(step), checkpoint_id=tmp_path / f"run/step-{step}")
    assert dcp.load_latest(state(0), tmp_path / "run").step == 2
    collectives.broadcast_from(lambda: damage(tmp_path / "run/step-2"))
    with pytest.warns(dcp.CheckpointWarning, match="passed over a damaged checkpoint.*step-2"):
        report = dcp.load_latest(loaded := state(0), tmp_path / "run")
    assert report.step == loaded["step"] == 1 and "step-2" in report.warnings[0]
    assert loaded[f"w{dist.get_rank()}"].eq(1).all()
    collectives.broadcast_from(lambda: damage(tmp_path / "run/step-1"))
    with pytest.raises(dcp.CheckpointError, match="every checkpoint") as raised:
        dcp.load_latest(state(0), tmp_path / "run")
    assert raised.value.code == "DATA_LOSS"
    collectives.barrier()
    with pytest.warns(dcp.CheckpointWarning), pytest.raises(dcp.CheckpointError, match="every"):
        dcp.latest(tmp_path / "run")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_it_falls_back_to_dcps_checkpoints_but_not_for_a_wrong_target(tmp_path):
    real_dcp.save(state(1), checkpoint_id=tmp_path / "step-1")
    dcp.save(state(2) | {"new": torch.ones(1)}, checkpoint_id=tmp_path / "step-2")
    with pytest.raises(dcp.CheckpointError, match="step-2"):
        dcp.load_latest({"w0": torch.zeros(3)}, tmp_path)
    damage(tmp_path / "step-2")
    with pytest.warns(dcp.CheckpointWarning):
        assert dcp.load_latest(state(0), tmp_path).step == 1
    with pytest.raises(dcp.CheckpointError, match="'new' may have been overwritten"):
        dcp.load_latest(state(0) | {"new": torch.zeros(1)}, tmp_path, allow_partial=True)


@on_ranks(2)
def test_retention_is_set_by_any_number_of_ranks(tmp_path):
    dcp.set_retention(tmp_path / "run", keep_last=1, keep_best=1, metric="loss")
    for step, loss in enumerate([5, 4, 1, 2, 3]):
        dcp.async_save(
            state(step), checkpoint_id=tmp_path / f"run/step-{step}", metrics={"loss": loss}
        )
        if step == 0:
            dcp.pin(tmp_path / "run/step-0")
    dcp.latest(tmp_path / "run")
    eventually(
        lambda: sorted(p.name for p in tmp_path.glob("run/s*")) == ["step-0", "step-2", "step-4"]
    )
    with pytest.raises(ValueError, match="keep_last is 0"):
        dcp.set_retention(tmp_path / "run", keep_last=0)
    with pytest.raises(dcp.CheckpointError, match="name the metric"):
        dcp.set_retention(tmp_path / "run", keep_best=1)


@on_ranks(2)
def test_a_large_tensor_that_differs_between_ranks_is_never_mixed_in_silence(tmp_path):
    tensor = torch.full((8 << 20,), float(dist.get_rank()))
    with pytest.warns(dcp.CheckpointWarning, match="'w' on rank 1 is not as on rank 0"):
        dcp.save({"w": tensor}, checkpoint_id=tmp_path / "a")
    tensor.zero_()[5_000_001] = dist.get_rank()
    with pytest.raises(dcp.CheckpointError, match="'w' on rank 1"):
        dcp.async_save({"w": tensor}, checkpoint_id=tmp_path / "b", strict_replicas=True).result()


@on_ranks(3)
def test_a_signal_on_one_rank_stops_all_at_one_step(tmp_path):
    handled = []
    signal.signal(signal.SIGUSR1, lambda *_: handled.append(1))
    assert not dcp.preempted()
    for step in range(1000):
        if step == 20 and dist.get_rank() == 2:
            signal.raise_signal(signal.SIGUSR1)
        dist.barrier()
        if dcp.should_save(step):
            break
    assert 20 <= step <= 53 and collectives.all_gather(step) == [step] * 3
    assert dcp.preempted() and len(handled) == (dist.get_rank() == 2)
    dcp.save(state(step), checkpoint_id=tmp_path / f"step-{step}")


@on_ranks(1)
def test_a_forked_worker_still_dies_of_sigterm():
    dcp.should_save(0)
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
    worker.start()
    worker.terminate()
    worker.join()
    assert worker.exitcode == -signal.SIGTERM
    assert not any(dcp.should_save(step) for step in range(1, 50))
    dcp.preempt()
    assert sum(dcp.should_save(step) for step in range(50, 100)) == 1


def look_into_a_private_coordinator(folder):
    contact = folder / ".shardkeep-coordinator"
    [job] = eventually(lambda: contact.exists() and ask("status", f"{folder}/")["jobs"])
    assert stat.S_IMODE(contact.stat().st_mode) == 0o600
    assert [(rank["rank"], rank["state"]) for rank in job["in_flight"][0]["laggards"]] == [
        (1, "missing")
    ]
    found = json.loads(contact.read_text())["coordinators"][0]
    (folder.parent / "token").write_text(found["token"])
    flags = ["--address", found["addresses"][0], "--token-file", folder.parent / "token"]
    assert "read-only" in cli("abort", job["name"], *flags, status=5, env={}).stderr


@on_ranks(2)
def save_while_rank_1_looks(folder):
    collectives.barrier()
    if dist.get_rank() == 1:
        look_into_a_private_coordinator(folder)
    dcp.save(state(1), checkpoint_id=folder / "step-1")
    assert ask("history", folder)["attempts"][0]["state"] == "succeeded"
    collectives.barrier()


def test_status_finds_a_private_coordinator_from_its_first_save(tmp_path, monkeypatch):
    # Meant for another coordinator, and of no concern to a private one.
    monkeypatch.setenv("SHARDKEEP_TLS_CA", "/none")
    save_while_rank_1_looks(folder=tmp_path / "my run")
    assert os.listdir(tmp_path / "my run") == ["step-1"]


@on_ranks(2)
def resume_and_look(folder):
    dcp.load_latest({"w": torch.zeros(1 << 20)}, folder)
    dist.barrier()
    if dist.get_rank() == 0:  # Its successor is found too.
        os.kill(dcp._runtime.connection._connections[(0, 1)]._coordinator.pid, signal.SIGKILL)
    collectives.barrier()
    assert ask("status", folder)["runs"][0]["latest"]["step"] == 1
    # At its end it takes the entry back, once it has worked on the run itself.
    dcp.load_latest({"w": torch.zeros(1 << 20)}, folder)


def test_status_finds_a_job_that_has_only_resumed(tmp_path):
    with Service(tmp_path) as service, Job(1, SHARDKEEP_ADDRESS=service.address) as job:
        job.save(service.root, 1)
    # As a job that crashed leaves it.
    dead = {"coordinators": [{"addresses": [service.address], "token": "old"}]}
    contact = service.root / ".shardkeep-coordinator"
    contact.write_text(json.dumps(dead))
    resume_and_look(folder=service.root)
    assert json.loads(contact.read_text()) == dead
