"""This process's connections: one for each set of ranks that it saves or loads with."""

import atexit
import contextlib
import hashlib
import os
import secrets
import threading
import time
from collections import deque
from typing import NamedTuple

import torch.distributed as dist

from shardkeep import _native
from shardkeep._errors import CheckpointError, describe, failure
from shardkeep._runtime import addresses, groups, handshake, pending_saves
from shardkeep._runtime.groups import Group
from shardkeep._runtime.private_coordinator import PrivateCoordinator, join_address

_HINT = ". That coordinator is a child of rank 0: has rank 0 ended?"
# How long rank 0 stays after a failure, so that the other ranks can still hear its cause.
_FAILURE_LINGER_S = 2.0
# How long a rank of a small job tries the first name of rank 0's host, before it tries them all.
_FIRST_HOST_TIMEOUT_S = 2.0
_MAX_UNSENT_MESSAGES = 64


class FailureMessage(NamedTuple):
    """Tells the other ranks that this one has left a call."""

    attempt: int
    name: str
    path: bytes
    cause: BaseException


class Connection:
    """Each step of connecting is kept, so that a call that is interrupted loses none."""

    def __init__(self, group: Group) -> None:
        self.group = group
        # The default process group at its start.
        self.world = dist.group.WORLD
        self.client: _native.Client | None = None
        self.is_named = False
        self._coordinator: PrivateCoordinator | None = None
        self._info: handshake.CoordinatorInfo | None = None
        self._publisher: handshake.Publisher | None = None
        self._subscriber: handshake.Subscriber | None = None
        self._unsent: deque[FailureMessage] = deque(maxlen=_MAX_UNSENT_MESSAGES)
        self._coordinator_timeout_s = 0.0
        self._leave_after = 0.0

    def connect(self) -> _native.Client:
        client = self._connect()
        while self._unsent:
            if self._send(client, self._unsent[0], self._coordinator_timeout_s) is None:
                self._unsent.clear()
            else:
                self._unsent.popleft()
        return client

    def report_failure(
        self, message: FailureMessage, timeout_s: float | None
    ) -> BaseException | None:
        """Gives the error that all ranks get. If it cannot be sent, the next call sends it."""
        self.queue_failure(message)
        try:
            client = self._connect(timeout_s)
        except CheckpointError:
            return None
        outcome = self._send(client, message, timeout_s or self._coordinator_timeout_s)
        if outcome is not None:
            self._unsent.pop()
        return outcome

    def queue_failure(self, message: FailureMessage) -> None:
        # Without the exception itself, whose traceback holds the state.
        cause = RuntimeError(f"it had left the call earlier, with {describe(message.cause)}")
        self._unsent.append(message._replace(cause=cause))

    @staticmethod
    def _send(
        client: _native.Client, message: FailureMessage, timeout_s: float
    ) -> BaseException | None:
        try:
            client.abandon(*message, timeout_s)
        except BaseException as outcome:
            if isinstance(outcome, CheckpointError) or outcome is message.cause:
                return outcome
            raise
        return None

    def _connect(self, timeout_s: float | None = None) -> _native.Client:
        with _lock:
            if self.client is None:
                self.client = self._new_client(timeout_s)
            return self.client

    def _new_client(self, timeout_s: float | None) -> _native.Client:
        options = _native.ClientOptions.from_environment()
        options.rank, options.world_size = self.group.rank, self.group.size
        options.job = _job_name(options.job, self.group)
        options.connect_timeout_s = timeout_s or options.connect_timeout_s
        self.is_named = bool(options.job)
        if self.group.rank == 0:
            info = self._publish()
        else:
            self._subscriber = self._subscriber or handshake.Subscriber(self.group.process_group)
            info = self._subscriber.receive(timeout_s or options.timeout_s)
        if info.error:
            raise failure("UNAVAILABLE", info.error)
        options.launch = info.launch
        if info.hosts:
            client = self._connect_to_private(options, info)
        else:
            client = _native.Client(options, "")
        self._coordinator_timeout_s = options.coordinator_timeout_s
        return client

    def _connect_to_private(
        self, options: _native.ClientOptions, info: handshake.CoordinatorInfo
    ) -> _native.Client:
        options.token, options.coordinator_timeout_s = info.token, options.lease_s
        options.drop_tls()
        hint = _HINT if options.rank else ""
        hosts = info.hosts
        if self._coordinator is not None and self._coordinator.host == "::":
            hosts = [addresses.LOOPBACK]
        # The first name nearly always works, and a trial connection from every rank would double
        # the coordinator's work at the start of a large job.
        full_timeout_s = options.connect_timeout_s
        options.connect_timeout_s = _FIRST_HOST_TIMEOUT_S + options.world_size / 1024
        options.address = join_address(hosts[0], info.port)
        with contextlib.suppress(CheckpointError):
            return _native.Client(options, hint)
        options.connect_timeout_s = full_timeout_s
        options.address = addresses.reachable(hosts, info.port, options.rank)
        return _native.Client(options, hint)

    def _publish(self) -> handshake.CoordinatorInfo:
        if self._info is None or self._info.error:
            self._info = self._make_info()
        is_published = self._publisher is not None and self._publisher.info is self._info
        if self.group.ranks and not is_published:
            group = self.group
            self._publisher = handshake.Publisher(group.process_group, self._info, group.size)
        return self._info

    def _make_info(self) -> handshake.CoordinatorInfo:
        info = handshake.CoordinatorInfo(secrets.token_hex(16))
        if os.environ.get("SHARDKEEP_ADDRESS", "").strip():
            return info
        alone = (addresses.LOOPBACK, [addresses.LOOPBACK])
        group = self.group
        host, info.hosts = addresses.choose(group.process_group) if group.ranks else alone
        try:
            self._coordinator = self._coordinator or PrivateCoordinator(host, info.hosts)
            info.port, info.token = self._coordinator.port, self._coordinator.token
        except (CheckpointError, OSError) as error:
            info.error = f"rank 0 has no coordinator: {error}"
        return info

    def linger(self, seconds: float = _FAILURE_LINGER_S) -> None:
        """Rank 0 keeps its coordinator for at least so long, for ranks that lag."""
        self._leave_after = max(self._leave_after, time.monotonic() + seconds)

    def close(self) -> None:
        self.client = None
        self.linger(self.group.size / 4096)
        if self._publisher is not None:
            self._publisher.close(max(self._leave_after - time.monotonic(), 0))
        if self._coordinator is not None:
            if self.group.ranks:
                time.sleep(max(self._leave_after - time.monotonic(), 0))
            self._coordinator.close()


def _job_name(job: str, group: Group) -> str:
    """Only a launch of the same ranks may supersede this one."""
    if not group.ranks:
        if dist.is_initialized():
            return job if dist.get_world_size() == 1 else ""
        return job if os.environ.get("WORLD_SIZE", "1") == "1" else ""
    if not job or group.ranks == tuple(range(dist.get_world_size())):
        return job
    return f"{job}/{hashlib.sha256(repr(group.ranks).encode()).hexdigest()[:12]}"


_lock = threading.RLock()
_connections: dict[tuple[int, ...], Connection] = {}


def _is_stale(connection: Connection) -> bool:
    """A new default process group is a new launch, which supersedes those with the job's name."""
    return connection.world is not dist.group.WORLD and bool(
        connection.group.ranks or connection.is_named
    )


def connection_of(group: Group) -> Connection:
    """It may have yet to connect."""
    with _lock:
        for key in [key for key, one in _connections.items() if _is_stale(one)]:
            _retire(_connections.pop(key))
        return _connections.get(group.ranks) or _connections.setdefault(
            group.ranks, Connection(group)
        )


def open_client_of(group: Group) -> _native.Client | None:
    with _lock:
        connection = _connections.get(group.ranks)
        return connection.client if connection and not _is_stale(connection) else None


def _retire(connection: Connection) -> None:
    pending_saves.await_saves(connection=connection)
    connection.close()


@atexit.register
def close_all() -> None:
    while _connections and not groups.in_forked_child():
        _retire(_connections.popitem()[1])


def _after_fork() -> None:
    if _connections or dist.is_initialized():
        groups.mark_forked_child()


os.register_at_fork(after_in_child=_after_fork)
