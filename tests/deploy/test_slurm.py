"""Tests the Slurm script, with stand-ins for srun and scontrol."""

import os
import re
import signal
import struct

import pytest
from deployment import DEPLOY, SBATCH, family, named, send, shellcheck, started
from programs import BIN, in_own_network, run
from service import eventually

TRAINER = """
import os, pathlib, sys, time
import torch, torch.distributed as dist
import shardkeep

run = pathlib.Path(sys.argv[1])
dist.init_process_group("gloo")
assert os.environ["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "300"
for step, _ in enumerate(torch.utils.data.DataLoader(range(2000), num_workers=1), 1):
    if shardkeep.should_save(step):
        reason = "preempted" if shardkeep.preempted() else "requested"
        shardkeep.save({"w": torch.ones(4)}, checkpoint_id=run / f"{reason}-{step}")
        (run.parent / f"{reason}.{dist.get_rank()}").touch()
        if shardkeep.preempted():
            break
    if step == 10:
        (run.parent / f"training.{dist.get_rank()}").touch()
    time.sleep(0.05)
dist.destroy_process_group()
"""

# A default ACL, which overrides the umask. It consists of a version and the permission bits of the
# owner, the group and others.
READABLE_BY_ALL = struct.pack("<I" + "HHi" * 3, 2, 0x01, 7, -1, 0x04, 5, -1, 0x20, 5, -1)

# Like the real srun, this stand-in keeps running until its tasks have ended.
SRUN = """
trap '' TERM
while [[ $1 == --* ]]; do shift; done
for node in 0 1; do
  SLURM_NODEID=$node env --default-signal=TERM "$@" &
  tasks+=($!)
done
for task in "${tasks[@]}"; do wait "$task" || status=$?; done
exit "${status:-0}"
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch, programs_on_path):
    """Returns a function that adds a stand-in. The two nodes are both loopback."""
    for name in ("bin", "scratch"):
        (tmp_path / name).mkdir()

    def stand_in(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    stand_in("scontrol", "printf '127.0.0.1\\n127.0.0.2\\n'")
    stand_in("srun", SRUN)
    for name, value in {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "TMPDIR": tmp_path / "scratch",
        "GLOO_SOCKET_IFNAME": "lo",
        "RANKS_PER_NODE": 1,
        "SLURM_JOB_ID": 42,
        "SLURM_JOB_NAME": "lm",
        "SLURM_JOB_NODELIST": "node[1-2]",
        "SLURM_JOB_NUM_NODES": 2,
    }.items():
        monkeypatch.setenv(name, str(value))
    return stand_in


@pytest.mark.parametrize(
    "path", [SBATCH, DEPLOY / "docker/runtime-packages"], ids=lambda path: path.name
)
def test_shellcheck_accepts_the_scripts(path):
    assert shellcheck(path.read_text()) == ""
    assert "SC2086" in shellcheck(path.read_text() + "\ncat $1\n", status=1)


def test_a_slurm_job_saves_at_the_warning_and_again_when_terminated(slurm, tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    run_dir = tmp_path / "my run"
    run_dir.mkdir()
    os.setxattr(run_dir, "system.posix_acl_default", READABLE_BY_ALL)

    def both_ranks(event):
        assert job.poll() is None or event == "preempted"
        return len(list(tmp_path.glob(f"{event}.*"))) == 2

    with started(*in_own_network(SBATCH, run_dir, tmp_path / "train.py", run_dir)) as job:
        eventually(lambda: both_ranks("training"))
        assert (run_dir / ".token-42").stat().st_mode & 0o777 == 0o600
        job.send_signal(signal.SIGUSR1)
        eventually(lambda: both_ranks("requested"))

        # Signal in the worst order, so that the coordinator is gone before any rank gets SIGTERM.
        (first,) = named("shardkeepd", job.pid)
        others = [pid for pid in family(job.pid) if pid != first]
        send(signal.SIGTERM, [first])
        eventually(lambda: first not in family(job.pid))
        send(signal.SIGTERM, others)
        job.wait(timeout=100)

    assert both_ranks("preempted")
    for reason in ("requested", "preempted"):
        (checkpoint,) = run_dir.glob(f"{reason}-*")
        assert "OK" in run(BIN / "shardkeep", "verify", checkpoint).stdout


def test_a_slurm_job_passes_on_its_status_and_leaves_nothing(slurm, tmp_path):
    slurm("torchrun", 'echo "node $*"; exit 7')
    # `run` would not return while a coordinator held its pipes.
    output = run(*in_own_network(SBATCH, tmp_path / "run", "train.py"), status=7).stdout
    assert sorted(re.findall(r"^node (.*)", output, re.M)) == [
        f"--node-rank={node} --nnodes=2 --nproc-per-node=1 --master-addr=127.0.0.1 train.py"
        for node in (0, 1)
    ]
    assert [*(tmp_path / "run").iterdir(), *(tmp_path / "scratch").iterdir()] == []


def test_a_slurm_job_does_not_train_without_a_coordinator(slurm, tmp_path):
    slurm("shardkeepd", "exit 1")
    slurm("srun", "echo training")
    done = run(*in_own_network(SBATCH, tmp_path / "run", "train.py"), status=1)
    assert "shardkeepd did not start" in done.stderr
    assert "training" not in done.stdout
