"""Where a private coordinator listens, and which of its host's names a rank can reach."""

import contextlib
import os
import socket

import torch.distributed as dist

from shardkeep._errors import failure
from shardkeep._runtime.private_coordinator import join_address
from shardkeep._torch_compat import root_of, store_of

LOOPBACK = "127.0.0.1"
_CONNECT_TIMEOUT_S = 10


def choose(group: dist.ProcessGroup) -> tuple[str, list[str]]:
    """The host to listen on, and the names that other ranks should try, best first."""
    if named := os.environ.get("SHARDKEEP_HOST", "").strip().strip("[]"):
        return named, [named]
    store = root_of(store_of(group))
    store_host = store.host if isinstance(store, dist.TCPStore) else ""
    local_ranks = os.environ.get("LOCAL_WORLD_SIZE")
    if local_ranks == str(dist.get_world_size()) or not local_ranks and _is_loopback(store_host):
        return LOOPBACK, [LOOPBACK]
    names = [_address_toward(store_host), store_host, socket.gethostname()]
    return "::", list(dict.fromkeys(name for name in names if name and not _is_loopback(name)))


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _address_toward(host: str) -> str:
    """This host's address on the network that the job uses. Sends nothing."""
    with contextlib.suppress(OSError):
        family, kind, _, _, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    return ""


def reachable(hosts: list[str], port: int, rank: int) -> str:
    errors = []
    for host in hosts:
        try:
            socket.create_connection((host, port), _CONNECT_TIMEOUT_S).close()
            return join_address(host, port)
        except OSError as error:
            errors.append(f"{join_address(host, port)} ({error})")
    raise failure(
        "UNAVAILABLE",
        f"rank {rank} cannot reach the coordinator that rank 0 started, at {', '.join(errors)}. On "
        "rank 0, set SHARDKEEP_HOST to an address of its host that all ranks can reach",
        rank,
    )
