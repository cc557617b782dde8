"""Nodes in network namespaces of their own, and a bucket that gives them 100 MB/s in all."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from network import HOST, make_switch, on_own_host
from object_servers import BUCKET, Minio, settings_for
from processes import HERE, Process, running
from service import eventually

BYTES_PER_SECOND = 100e6
PLACE = f"s3://{BUCKET}"


@contextmanager
def slow_bucket(folder: Path) -> Iterator[Minio]:
    """Sets the environment for it. This process must have a network namespace of its own."""
    make_switch()
    with Minio(folder) as server:
        proxy = sys.executable, HERE / "delay_proxy.py", server.ports[0], 0, HOST, BYTES_PER_SECOND
        with running(*proxy) as capped:
            os.environ.update(settings_for(capped.read_address()))
            yield server


@contextmanager
def nodes(count: int, *command: object, **variables: object) -> Iterator[list[Process]]:
    """Runs one rank on each node. The file of the ranks' store is added to the command."""
    variables |= {"WORLD_SIZE": count, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "eth0"}
    variables |= {"SHARDKEEP_ADDRESS": "", "SHARDKEEP_HOST": "10.7.0.10"}
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store")
        yield [
            stack.enter_context(
                running(*on_own_host(rank), sys.executable, *command, store, RANK=rank, **variables)
            )
            for rank in range(count)
        ]
    eventually(lambda: "port" not in Path("/proc/net/dev").read_text())
