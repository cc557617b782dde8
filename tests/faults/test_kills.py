"""Runs the kill loop on a file system."""

from kill_loop import RANKS, run_kill_loop
from service import Job
from soak import check_saving_resumes, rounds


def test_an_acknowledged_save_survives_any_kill(service, root):
    step = run_kill_loop(service, root, rounds(24))
    with Job(RANKS) as job:
        check_saving_resumes(job, root, step)
