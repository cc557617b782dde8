"""Tests a job in which one rank freezes.

The ranks are on hosts of their own, and the coordinator uses TLS and tokens.
"""

import os
import re
import signal
import sys
from pathlib import Path

from network import HOST, make_switch, on_own_host, run_on_own_switch
from service import Job, Service, ask, browse, cli, eventually, make_credentials, tls_context


def test_all_three_views_show_a_frozen_rank_and_the_save_completes_once_it_thaws(tmp_path):
    run_on_own_switch(__file__, tmp_path)


def check_views(service, folder):
    token, tls = (folder / "read").read_text().strip(), tls_context(folder)

    def settled():
        [status] = ask("status")["jobs"][0]["in_flight"]
        return [(t["state"], t["ranks"]) for t in status["tallies"]] == [
            ("silent", "2"),
            ("done", "0-1, 3"),
        ]

    eventually(settled)
    text = cli("status").stdout
    assert re.search(r"step-2: writing, .* of 16.8 MB", text)
    assert re.search(r"\n +2 +silent +node-2 +writing", text)

    metrics = service.metrics(token=token, tls=tls)
    assert metrics['shardkeep_ranks{state="silent",training_job="job"}'] == 1
    assert metrics['shardkeep_ranks{state="done",training_job="job"}'] == 3
    assert metrics['shardkeep_lagging_rank{training_job="job"}'] == 2

    with browse(service.url, token) as page:
        page.wait_for_selector(".badge:text('rank 2 is silent')")
        assert "2\tsilent\tnode-2\twriting" in page.inner_text(".laggards")


def main(folder):
    make_switch()
    (folder / "wrong").write_text("wrong")
    with Service(folder, *make_credentials(folder, HOST), host=HOST) as service:
        os.environ |= {
            "SHARDKEEP_ADDRESS": service.address,
            "SHARDKEEP_TLS_CA": str(folder / "ca.pem"),
            "SHARDKEEP_TOKEN_FILE": str(folder / "read"),
            "SHARDKEEP_LEASE_S": "150",
        }
        with Job(4, wrap=on_own_host, SHARDKEEP_TOKEN_FILE=str(folder / "write")) as job:
            job.save(service.root, 1)
            networks = {os.readlink(f"/proc/{rank.pid}/ns/net") for rank in job.ranks}
            assert len(networks | {os.readlink("/proc/self/ns/net")}) == 5
            second = service.root / "step-2"
            job.tell("save", second, ranks=[0, 1, 3])
            job.tell("freeze", second, ranks=[2])
            os.waitpid(job.ranks[2].pid, os.WUNTRACED)
            assert list(second.glob("shards-*/rank-00002-*"))

            check_views(service, folder)
            assert "read-only" in cli("abort", "job", status=5).stderr
            cli("abort", "job", "--token-file", folder / "wrong", status=5)
            assert ask("latest", service.root)["step"] == 1

            job.ranks[2].send_signal(signal.SIGCONT)
            assert job.answers() == ["saved"] * 4
            assert job.do("load", second) == "loaded"
            assert ask("status")["runs"][0]["latest"]["step"] == 2
    print("done")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
