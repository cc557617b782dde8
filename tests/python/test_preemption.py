"""A job whose every process is signalled, as torchrun and Slurm do, still makes its last save."""

import os
import signal
import subprocess
import sys

import pytest

import shardkeep as dcp

JOB = """
import multiprocessing, os, signal, sys, time
import torch

def main(method, asks):
    # A worker that is spawned does not run this line.
    import shardkeep as dcp

    if asks == "has its own handler":
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), os._exit(7)))
    loader = torch.utils.data.DataLoader(
        range(10**6), num_workers=1, multiprocessing_context=method, persistent_workers=True
    )
    for step, batch in enumerate(loader):
        assert batch.item() == step
        if step == 5:
            print(loader._iterator._workers[0].pid, flush=True)
        if asks == "asks" and dcp.should_save(step):
            break
        time.sleep(0.01)
    # The workers serve another epoch, and then end when the rank tells them to.
    assert dcp.preempted() and next(iter(loader)).item() == 0
    dcp.async_save({"step": step}, checkpoint_id="preempted").result()
    (worker,) = multiprocessing.active_children()
    signal_handling = torch.utils.data._utils.signal_handling
    signal_handling._remove_worker_pids(id(loader._iterator))
    loader._iterator._worker_pids_set = False
    worker.terminate()
    worker.join()

if __name__ == "__main__":
    main(*sys.argv[1:])
"""


def signalled(folder, number, *arguments):
    """Returns the job's exit status and its standard error, once all its processes have ended."""
    (folder / "job.py").write_text(JOB)
    command = [sys.executable, "job.py", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as job:
        try:
            assert job.stdout.readline(), job.stderr.read()
            os.killpg(job.pid, number)
            errors = job.communicate(timeout=100)[1]
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise
    return job.returncode, errors


@pytest.mark.parametrize(
    ("method", "number"),
    [("fork", signal.SIGTERM), ("spawn", signal.SIGUSR1), ("forkserver", signal.SIGTERM)],
)
def test_data_loader_workers_outlive_the_signal(tmp_path, method, number):
    status, errors = signalled(tmp_path, number, method, "asks")
    assert status == 0, errors
    assert dcp.read(tmp_path / "preempted")["step"] >= 5


@pytest.mark.parametrize(
    ("method", "asks", "status"),
    [("fork", "never", -signal.SIGTERM), ("forkserver", "has its own handler", 7)],
)
def test_a_job_that_never_asks_ends_with_its_workers(tmp_path, method, asks, status):
    assert signalled(tmp_path, signal.SIGTERM, method, asks)[0] == status
