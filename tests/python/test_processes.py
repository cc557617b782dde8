"""Whole programs: the private coordinator's life, exits, forks and hosts."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import torch
from programs import has_namespaces, in_own_network, run
from ranks import on_ranks
from service import ask, eventually

import shardkeep as dcp

PRELUDE = "import os, sys, time, torch, torch.distributed as dist, shardkeep as dcp\n"
COORDINATOR = "dcp._runtime.connection._connections[()]._coordinator"
DAEMON = f"{COORDINATOR}.pid"


def program(text, *arguments):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(text), *arguments]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_kill_9_leaves_no_coordinator_even_if_a_worker_lives_on(tmp_path):
    text = f"""
        dcp.save({{"a": 1}}, checkpoint_id=sys.argv[1])
        if os.fork():
            print({DAEMON}, flush=True)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program(text, tmp_path), **pipes) as job:
        daemon = int(job.stdout.readline())
        assert is_running(daemon)
        job.kill()
        deadline = time.monotonic() + 60
        while is_running(daemon) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not is_running(daemon)


def test_a_killed_coordinator_is_replaced_and_ends_with_the_job(tmp_path):
    text = f"""
        dcp.save({{"a": 1}}, checkpoint_id=sys.argv[1])
        os.kill({DAEMON}, 9)
        dcp.save({{"a": 2}}, checkpoint_id=sys.argv[1])
        print({DAEMON})
    """
    assert not is_running(int(run(*program(text, tmp_path)).stdout))
    assert dcp.read(tmp_path) == {"a": 2}


def test_at_exit_pending_saves_finish_and_unread_failures_are_logged(tmp_path):
    (tmp_path / "file").touch()
    text = """
        dcp.async_save({"a": 1}, checkpoint_id="file/impossible")
        dcp.async_save({"w": torch.ones(1 << 24)}, checkpoint_id="good")
    """
    errors = run(*program(text), cwd=tmp_path).stderr
    assert errors.count("an asynchronous save failed") == 2 and "never read" in errors
    assert dcp.read(tmp_path / "good")["w"].all()


def test_a_process_exits_without_a_thread_for_its_save_and_with_a_frozen_coordinator(tmp_path):
    text = f"""
        import signal, threading, unittest.mock
        dcp.save({{"a": 1}}, checkpoint_id=sys.argv[1])
        refusal = RuntimeError("can't start new thread")
        with unittest.mock.patch.object(threading.Thread, "start", side_effect=refusal):
            try:
                dcp.async_save({{"a": 2}}, checkpoint_id=sys.argv[1])
            except dcp.CheckpointError as error:
                print(error, file=sys.stderr)
        print({DAEMON})
        os.kill({DAEMON}, signal.SIGSTOP)
        {COORDINATOR}.stop_timeout_s = 0.2
    """
    done = run(*program(text, tmp_path))
    assert "can't start new thread" in done.stderr and "does not stop; killing it" in done.stderr
    assert dcp.read(tmp_path) == {"a": 1}
    eventually(lambda: not is_running(int(done.stdout)))


@on_ranks(1)
def test_a_lone_process_and_its_private_coordinator_heed_their_variables(tmp_path):
    os.environ.update(SHARDKEEP_JOB="lm", SHARDKEEP_JOB_MEMORY="1.5MB", SHARDKEEP_TIMEOUT_S="2m")
    dcp.save({"a": 1}, checkpoint_id=tmp_path)
    assert ask("show", tmp_path)["job"] == "lm"
    with pytest.raises(dcp.CheckpointError, match="memory") as raised:
        dcp.save({str(i): torch.ones(1) for i in range(20_000)}, checkpoint_id=tmp_path)
    assert raised.value.code == "RESOURCE_EXHAUSTED"
    os.environ["SHARDKEEP_IO_THREADS"] = "many"
    with pytest.raises(dcp.CheckpointError, match="SHARDKEEP_IO_THREADS"):
        dcp.read(tmp_path)


def test_a_save_from_an_exit_handler_works(tmp_path):
    text = """
        import atexit
        atexit.register(dcp.save, {"a": 1}, checkpoint_id=sys.argv[1])
    """
    run(*program(text, tmp_path))
    assert dcp.read(tmp_path) == {"a": 1}


def test_forked_children_do_no_harm_and_are_refused(tmp_path):
    text = """
        pending = dcp.async_save({"w": torch.ones(1 << 22)}, checkpoint_id="a")
        assert len(list(torch.utils.data.DataLoader(range(8), num_workers=2))) == 8
        if not os.fork():
            try:
                dcp.save({}, checkpoint_id="child")
            except RuntimeError as error:
                print(error)
            sys.exit(0)
        assert os.wait()[1] == 0
        pending.result()
        dcp.save({"a": 1}, checkpoint_id="b")
    """
    assert "forked child" in run(*program(text), cwd=tmp_path).stdout
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize(
    "order",
    ["grpc, google.protobuf.any_pb2, shardkeep", "shardkeep, grpc, google.protobuf.any_pb2"],
)
def test_it_works_beside_grpcio_and_protobuf(tmp_path, order):
    text = f"import {order}; grpc.server(None); shardkeep.save({{'a': 1}}, checkpoint_id='.')"
    run(sys.executable, "-c", text, cwd=tmp_path)
    shown = run(Path(sys.executable).parent / "shardkeep", "show", tmp_path, "--json").stdout
    assert "a" in json.dumps(json.loads(shown)) and dcp.read(tmp_path) == {"a": 1}


def test_the_wheel_needs_no_library_of_the_build():
    package = Path(dcp.__file__).parent
    for binary in [*package.glob("_native*.so"), package.parent / "_shardkeep_programs/shardkeepd"]:
        ours = [
            line
            for line in run("ldd", binary).stdout.splitlines()
            if any(name in line for name in ("grpc", "rocksdb", "protobuf", "absl"))
        ]
        assert ours and all("shardkeep.libs" in line for line in ours)


def test_ranks_on_two_hosts_find_the_private_coordinator(tmp_path):
    if not has_namespaces("--net"):
        pytest.skip("needs network namespaces")
    rank = """
        dist.init_process_group("gloo")
        dcp.save({f"r{dist.get_rank()}": dist.get_rank()}, checkpoint_id="ckpt")
        dcp.load({"r0": 0, "r1": 0}, checkpoint_id="ckpt")
    """
    hosts = """
        export MASTER_ADDR=10.9.0.1 MASTER_PORT=29500 WORLD_SIZE=2 LOCAL_WORLD_SIZE=1
        ip link add near type veth peer name far
        ip address add 10.9.0.1/24 dev near && ip link set near up
        unshare --net sh -ec '
          ip link set lo up
          nsenter --net=/proc/$PPID/ns/net ip link set far netns $$
          ip address add 10.9.0.2/24 dev far && ip link set far up
          RANK=1 GLOO_SOCKET_IFNAME=far "$@"' sh "$@" &
        RANK=0 GLOO_SOCKET_IFNAME=near "$@"
        wait $!
    """
    run(*in_own_network("sh", "-ec", hosts, "sh", *program(rank)), cwd=tmp_path)
    assert dcp.read(tmp_path / "ckpt") == {"r0": 0, "r1": 1}
