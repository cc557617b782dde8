"""Keeps this process's connections to coordinators, one for each group of ranks that it is in.

Without SHARDKEEP_ADDRESS, rank 0 of a group starts a private coordinator. The C++ library runs that
process and connects to it. This module only passes its address on, through `handshake`.
"""

import atexit
import hashlib
import os
import secrets
import sys
import threading
import time
from collections import deque
from typing import NamedTuple

import torch.distributed as dist

import _shardkeep_programs
from shardkeep import _native
from shardkeep._errors import CheckpointError, describe, failure
from shardkeep._runtime import groups, handshake, locations, pending_saves
from shardkeep._runtime.groups import Group
from shardkeep._torch_compat import root_of, store_of

# Rank 0 keeps its coordinator this long after a failure, so that all ranks can learn the cause.
_FAILURE_LINGER_S = 2.0
_MAX_UNSENT_MESSAGES = 64


class FailureMessage(NamedTuple):
    """Tells the other ranks that this one has left a call."""

    attempt: int
    name: str
    path: bytes
    cause: BaseException


class Connection:
    """Connects one group of ranks to its coordinator.

    The result of each step is kept, so a call that is interrupted can be continued by the next.
    """

    def __init__(self, group: Group) -> None:
        self.group = group
        # If the default process group is later replaced, this connection is stale.
        self.world = dist.group.WORLD
        self.client: _native.Client | None = None
        self.is_named = False
        # These are the memory tiers that use the client, and that have not been closed.
        self.tiers: list[_native.Tier] = []
        # This is true from an error in a Checkpointer's `with` block until a tier's next use.
        self.has_failed = False
        # A private coordinator keeps the settings for buckets that it was started with.
        self.storage_settings = locations.refresh_settings()
        self._coordinator: _native.PrivateCoordinator | None = None
        self._info: handshake.CoordinatorInfo | None = None
        self._publisher: handshake.Publisher | None = None
        self._subscriber: handshake.Subscriber | None = None
        self._unsent: deque[FailureMessage] = deque(maxlen=_MAX_UNSENT_MESSAGES)
        self._leave_after = 0.0

    def connect(self) -> _native.Client:
        """Returns the client, after sending any failure messages that earlier calls have left."""
        client = self._connect()
        while self._unsent:
            if self._send(client, self._unsent[0], client.coordinator_timeout_s) is None:
                self._unsent.clear()
            else:
                self._unsent.popleft()
        return client

    def report_failure(
        self, message: FailureMessage, timeout_s: float | None
    ) -> BaseException | None:
        """Sends `message`, and returns the error that all ranks get.

        If the coordinator cannot be reached, it returns None and the next call sends the message.
        """
        self.queue_failure(message)
        try:
            client = self._connect(timeout_s)
        except CheckpointError:
            return None
        outcome = self._send(client, message, timeout_s or client.coordinator_timeout_s)
        if outcome is not None:
            self._unsent.pop()
        return outcome

    def queue_failure(self, message: FailureMessage) -> None:
        """Keeps `message` for the next call to send."""
        # The exception itself is not kept, because its traceback would keep the state dict alive.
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
            info = self._publish(has_address=bool(options.address))
        else:
            self._subscriber = self._subscriber or handshake.Subscriber(self.group.process_group)
            info = self._subscriber.receive(timeout_s or options.timeout_s)
        if info.error:
            raise failure("UNAVAILABLE", info.error)
        options.launch = info.launch
        if not info.hosts:
            return _native.connect(options)
        endpoint = info.hosts, info.port, info.token
        if self._coordinator is not None:
            endpoint = self._coordinator.local_endpoint()
        try:
            return _native.connect_to_private(options, *endpoint)
        except CheckpointError as error:
            # By default an error counts as rank 0's, but it is this rank that cannot connect.
            if error.code == "UNAVAILABLE":
                raise failure(error.code, error.message, options.rank) from None
            raise

    def _publish(self, has_address: bool) -> handshake.CoordinatorInfo:
        """Runs on rank 0. Chooses the coordinator, and tells the other ranks about it."""
        if self._info is None or self._info.error:
            self._info = self._make_info(has_address)
        is_published = self._publisher is not None and self._publisher.info is self._info
        if self.group.ranks and not is_published:
            group = self.group
            self._publisher = handshake.Publisher(group.process_group, self._info, group.size)
        return self._info

    def _make_info(self, has_address: bool) -> handshake.CoordinatorInfo:
        info = handshake.CoordinatorInfo(secrets.token_hex(16))
        if has_address:
            return info
        try:
            self._coordinator = self._coordinator or _start_coordinator(self.group)
            info.hosts, info.port, info.token = self._coordinator.endpoint()
        except CheckpointError as error:
            info.error = f"rank 0 has no coordinator: {error}"
        return info

    def linger(self, seconds: float = _FAILURE_LINGER_S) -> None:
        """Makes rank 0 keep its coordinator for at least this long, for ranks that lag behind."""
        self._leave_after = max(self._leave_after, time.monotonic() + seconds)

    def close(self) -> None:
        for tier in self.tiers:
            # After a crash the other ranks may be gone, and a quick restart matters more.
            if self.has_failed or hasattr(sys, "last_value"):
                tier.cancel_flushes(False)
            else:
                tier.await_flushes()
        self.tiers.clear()
        self.client = None
        self.linger(self.group.size / 4096)
        if self._publisher is not None:
            self._publisher.close(max(self._leave_after - time.monotonic(), 0))
        if self._coordinator is not None:
            if self.group.ranks:
                time.sleep(max(self._leave_after - time.monotonic(), 0))
            self._coordinator.stop()


def _start_coordinator(group: Group) -> _native.PrivateCoordinator:
    """Starts the wheel's own shardkeepd, where the ranks of `group` can reach it."""
    program = bytes(_shardkeep_programs.FOLDER / "shardkeepd")
    if not group.ranks:
        return _native.PrivateCoordinator(program, "", 1)
    store = root_of(store_of(group.process_group))
    store_host = store.host if isinstance(store, dist.TCPStore) else ""
    return _native.PrivateCoordinator(program, store_host, dist.get_world_size())


def _job_name(job: str, group: Group) -> str:
    """Returns the job name to use for `group`, or an empty string for none.

    A new launch of a named job shuts out the older launches. Groups with different ranks must not
    shut each other out, so each gets a name of its own.
    """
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
    """Returns whether the connection must be replaced, which starts a new launch.

    That is so once the default process group has been replaced. A process that works alone also
    replaces its coordinator when its settings for buckets change. Several ranks cannot, because
    they may not all see the change at the same call.
    """
    if not connection.group.ranks and not locations.are_current(connection.storage_settings):
        return True
    return connection.world is not dist.group.WORLD and bool(
        connection.group.ranks or connection.is_named
    )


def connection_of(group: Group) -> Connection:
    """Returns the group's Connection, which may not have connected yet."""
    with _lock:
        for key in [key for key, one in _connections.items() if _is_stale(one)]:
            _retire(_connections.pop(key))
        return _connections.get(group.ranks) or _connections.setdefault(
            group.ranks, Connection(group)
        )


def open_client_of(group: Group) -> _native.Client | None:
    """Returns the group's client if it is connected. This function never connects."""
    with _lock:
        connection = _connections.get(group.ranks)
        return connection.client if connection and not _is_stale(connection) else None


def _retire(connection: Connection) -> None:
    pending_saves.await_saves(connection=connection)
    connection.close()


@atexit.register
def close_all() -> None:
    """Waits for pending saves, closes every connection and stops any private coordinator."""
    while _connections and not groups.in_forked_child():
        _retire(_connections.popitem()[1])


def _after_fork() -> None:
    if _connections or dist.is_initialized():
        groups.mark_forked_child()


os.register_at_fork(after_in_child=_after_fork)
