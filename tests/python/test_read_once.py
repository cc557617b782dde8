"""Loads replicas whose ranks pass bytes to each other, on one host and on several."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from network import HOST, make_switch, on_own_host, run_on_own_switch
from programs import run
from ranks import launch
from service import Job, Service, make_credentials

import shardkeep

SIZE = 24 << 20


def load_replicas(path, copies_read):
    torch.manual_seed(0)
    state = {"w": torch.randn(SIZE // 4)}
    shardkeep.save(state, checkpoint_id=path)
    report = shardkeep.load(target := {"w": torch.zeros(SIZE // 4)}, checkpoint_id=path)
    assert torch.equal(target["w"], state["w"])
    dist.all_reduce(sums := torch.tensor([report.bytes_read, report.bytes_from_peers]))
    assert sums.tolist() == [copies_read * SIZE, (3 - copies_read) * SIZE]


def test_the_report_gives_the_bytes_from_storage_and_from_peers(tmp_path, monkeypatch):
    launch(3, load_replicas, path=tmp_path / "a", copies_read=3)
    monkeypatch.setenv("SHARDKEEP_READ_ONCE", "always")
    launch(3, load_replicas, path=tmp_path / "b", copies_read=1)


def test_peers_use_tls_and_one_that_is_out_of_reach_costs_only_a_read(tmp_path):
    run_on_own_switch(__file__, tmp_path)


def received_bytes(rank):
    """Returns what the switch has sent to the rank's host."""
    [line] = (one for one in Path("/proc/net/dev").read_text().splitlines() if f"port{rank}" in one)
    return int(line.split(":")[1].split()[8])


def main(folder):
    make_switch()
    with Service(folder, *make_credentials(folder, HOST), host=HOST) as service:
        os.environ.update(SHARDKEEP_ADDRESS=service.address, SHARDKEEP_READ_ONCE="always")
        os.environ.update(
            SHARDKEEP_TLS_CA=f"{folder}/ca.pem", SHARDKEEP_TOKEN_FILE=f"{folder}/write"
        )
        with Job(3, wrap=on_own_host) as job:
            job.tell("frozen", 7)
            job.save(service.root, 1)
            assert job.do("load", service.root / "step-1") == "loaded"
            assert (passed := sum(map(received_bytes, range(3)))) > 8 << 20
            for rank, process in enumerate(job.ranks):
                inside = "nsenter", f"--net=/proc/{process.pid}/ns/net"
                for other in {0, 1, 2} - {rank}:
                    run(*inside, "ip", "route", "add", "blackhole", f"10.7.0.1{other}/32")
            assert job.do("load", service.root / "step-1") == "loaded"
            assert sum(map(received_bytes, range(3))) - passed < 1 << 20
    print("done")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
