"""Checks that host names resolve, and that each rank can reach the coordinator."""

import ipaddress
import os
import resource
import socket
import time
from collections.abc import Iterator

from shardkeep._doctor.finding import Finding, attempt
from shardkeep._doctor.job import Job
from shardkeep._runtime.connection import connection_of
from shardkeep._runtime.groups import group_of

_SLOW_LOOKUP_S = 2
# A coordinator needs about this many file descriptors besides those of its connections.
_SPARE_DESCRIPTORS = 256
_HOST_ADVICE = (
    "Shardkeep tries rank 0's address before its name, but gloo needs the name. Add it to DNS or "
    "to /etc/hosts."
)


def check_names(job: Job) -> Iterator[Finding]:
    leader = job.broadcast(job.host)
    for name in dict.fromkeys([job.host, leader]):
        yield from _resolve(name, _HOST_ADVICE, must_be_remote=name != job.host)
    if job.size > 1:
        yield from _resolve(os.environ["MASTER_ADDR"], "Correct MASTER_ADDR.")
    if address := os.environ.get("SHARDKEEP_ADDRESS", "").strip():
        host = address.rpartition(":")[0].strip("[]")
        yield from _resolve(host, "Set SHARDKEEP_ADDRESS to the HOST:PORT of shardkeepd.")


def _resolve(name: str, advice: str, must_be_remote: bool = False) -> Iterator[Finding]:
    start = time.monotonic()
    try:
        addresses = [ipaddress.ip_address(one[4][0]) for one in socket.getaddrinfo(name, None)]
    except (OSError, ValueError) as error:
        yield Finding("names", "warning", f"'{name}' does not resolve: {error}.", advice)
        return
    if time.monotonic() - start > _SLOW_LOOKUP_S:
        text = f"Resolving '{name}' takes over {_SLOW_LOOKUP_S} s."
        yield Finding("names", "warning", text, "Check the name servers in /etc/resolv.conf.")
    elif must_be_remote and all(address.is_loopback for address in addresses):
        text = f"'{name}' is another host, but resolves to this host's loopback."
        yield Finding("names", "warning", text, advice)
    else:
        yield Finding("names", "ok", "Host names resolve.")


def check_coordinator(job: Job) -> list[Finding]:
    address = os.environ.get("SHARDKEEP_ADDRESS", "").strip()
    advice = "Check that shardkeepd runs there, and that this host has its token and may connect."
    if not address:
        advice = "Check that no firewall keeps the ranks from the high ports of rank 0's host."

    def connect() -> Iterator[Finding]:
        connection_of(group_of()).connect()
        which = f"the coordinator at {address}" if address else "a coordinator that rank 0 starts"
        yield Finding("coordinator", "ok", f"Ranks can connect to {which}.")
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        if job.rank == 0 and not address and 0 <= most < job.size + _SPARE_DESCRIPTORS:
            text = f"A process may open {most} files, and the coordinator needs one for each rank."
            yield Finding("coordinator", "warning", text, "Raise the limit of `ulimit -Hn`.")

    return attempt("coordinator", advice, connect)
