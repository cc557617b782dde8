"""Cuts the network links between the coordinator and ranks on hosts of their own."""

import os
import select
import signal
import sys
from pathlib import Path

from network import HOST, make_switch, on_own_host, run_on_own_switch, set_link
from service import Job, Service, ask, eventually
from soak import check_saving_resumes

SHORT_CUT_S = 2


def test_a_save_rides_out_a_short_cut_and_a_long_one_fails_it_alone(tmp_path):
    run_on_own_switch(__file__, tmp_path)


def hold_in_mid_write(job, path, rank):
    job.tell("save", path, ranks=[other for other in range(3) if other != rank])
    job.tell("freeze", path, ranks=[rank])
    os.waitpid(job.ranks[rank].pid, os.WUNTRACED)


def ride_out(job, cut, then):
    for rank in cut:
        set_link(rank, up=False)
    then()
    answered, _, _ = select.select([job.ranks[rank].stdout for rank in cut], [], [], SHORT_CUT_S)
    assert not answered, "the link was not cut"
    for rank in cut:
        set_link(rank, up=True)
    assert job.answers() == ["saved"] * 3


def short_cuts(job, run):
    ride_out(job, [1], lambda: job.tell("save", run / "step-2"))
    hold_in_mid_write(job, run / "step-3", 2)
    ride_out(job, [0, 1, 2], lambda: job.ranks[2].send_signal(signal.SIGCONT))

    # Rank 0 has reported, and the save is committed while rank 0 is cut off.
    hold_in_mid_write(job, run / "step-4", 2)
    done = {"state": "done", "ranks": "0-1"}.items()
    eventually(
        lambda: any(done <= t.items() for t in ask("status")["jobs"][0]["in_flight"][0]["tallies"])
    )

    def commit():
        job.ranks[2].send_signal(signal.SIGCONT)
        eventually((run / "step-4/.metadata").exists)

    ride_out(job, [0], commit)
    for step in (2, 3, 4):
        assert job.do("load", run / f"step-{step}") == "loaded"


def long_cut(job, run):
    hold_in_mid_write(job, run / "step-6", 1)
    set_link(1, up=False)
    job.ranks[1].send_signal(signal.SIGCONT)
    [verdict] = set(job.answers(ranks=[0, 2]))
    assert "lease ran out" in verdict and "Missing: 1 (node-1" in verdict, verdict
    set_link(1, up=True)
    assert job.answers(ranks=[1]) == [verdict]
    assert ask("latest", run)["step"] == 5


def main(folder):
    make_switch()
    with Service(folder, "--insecure", host=HOST) as service:
        os.environ["SHARDKEEP_ADDRESS"] = service.address
        with Job(3, wrap=on_own_host) as job:
            job.save(service.root, 1)
            short_cuts(job, service.root)
        eventually(lambda: "port" not in Path("/proc/net/dev").read_text())
        with Job(3, wrap=on_own_host, SHARDKEEP_LEASE_S="4") as job:
            job.save(service.root, 5)
            long_cut(job, service.root)
            check_saving_resumes(job, service.root, 7)
    print("done")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
