"""This process's connections: one for each set of ranks that it saves or loads with."""

import atexit
import contextlib
import hashlib
import os
import secrets
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.distributed as dist

from shardkeep import _addresses, _handshake, _native, _pending
from shardkeep._daemon import PrivateCoordinator, join_address
from shardkeep._errors import CheckpointError, describe, failure, warn

_HINT = ". That coordinator is a child of rank 0: has rank 0 ended?"
# How long rank 0 stays after a failure, so that the other ranks can still hear its cause.
_FAILURE_LINGER_S = 2.0
# How long a rank of a small job tries the first name of rank 0's host, before it tries them all.
_FIRST_NAME_PATIENCE_S = 2.0
_MOST_OWED_NOTICES = 64


@dataclass(frozen=True)
class Group:
    # By global rank. Empty for a process that works alone.
    ranks: tuple[int, ...] = ()
    rank: int = 0
    process_group: Any = None

    @property
    def size(self) -> int:
        return len(self.ranks) or 1


def group_of(process_group: dist.ProcessGroup | None = None, no_dist: bool = False) -> Group:
    if _forked:
        raise RuntimeError(
            "Shardkeep cannot be called from a forked child of a rank, such as a DataLoader worker"
        )
    if no_dist:
        return Group()
    if not dist.is_initialized():
        if os.environ.get("WORLD_SIZE", "1") != "1":
            warn(["WORLD_SIZE is set but there is no process group, so this process acts alone"])
        return Group()
    group: Any = dist.group.WORLD if process_group is None else process_group
    rank = dist.get_rank(group)
    if rank < 0:
        raise ValueError(f"rank {dist.get_rank()} is not in the process group that it gave")
    ranks = tuple(dist.get_process_group_ranks(group))
    return Group(ranks, rank, group) if len(ranks) > 1 else Group()


class Notice(NamedTuple):
    """Tells the other ranks that this one has left a call."""

    attempt: int
    name: str
    path: bytes
    cause: BaseException


class Session:
    """Each step of connecting is kept, so that a call that is interrupted loses none."""

    def __init__(self, group: Group) -> None:
        self.group = group
        # The default process group at its start.
        self.world = dist.group.WORLD
        self.client: _native.Client | None = None
        self.is_named = False
        self._coordinator: PrivateCoordinator | None = None
        self._answer: _handshake.Answer | None = None
        self._announcer: _handshake.Announcer | None = None
        self._asker: _handshake.Asker | None = None
        self._owed: deque[Notice] = deque(maxlen=_MOST_OWED_NOTICES)
        self._patience_s = 0.0
        self._leave_after = 0.0

    def connect(self) -> _native.Client:
        client = self._connect()
        while self._owed:
            if self._send(client, self._owed[0], self._patience_s) is None:
                self._owed.clear()
            else:
                self._owed.popleft()
        return client

    def tell(self, notice: Notice, patience_s: float | None) -> BaseException | None:
        """Gives the error that all ranks get. If it cannot be sent, the next call sends it."""
        self.owe(notice)
        try:
            client = self._connect(patience_s)
        except CheckpointError:
            return None
        outcome = self._send(client, notice, patience_s or self._patience_s)
        if outcome is not None:
            self._owed.pop()
        return outcome

    def owe(self, notice: Notice) -> None:
        # Without the exception itself, whose traceback holds the state.
        cause = RuntimeError(f"it had left the call earlier, with {describe(notice.cause)}")
        self._owed.append(notice._replace(cause=cause))

    @staticmethod
    def _send(client: _native.Client, notice: Notice, patience_s: float) -> BaseException | None:
        try:
            client.abandon(*notice, patience_s)
        except BaseException as outcome:
            if isinstance(outcome, CheckpointError) or outcome is notice.cause:
                return outcome
            raise
        return None

    def _connect(self, patience_s: float | None = None) -> _native.Client:
        with _lock:
            if self.client is None:
                self.client = self._new_client(patience_s)
            return self.client

    def _new_client(self, patience_s: float | None) -> _native.Client:
        options = _native.ClientOptions.from_environment()
        options.rank, options.world_size = self.group.rank, self.group.size
        options.job = _job_name(options.job, self.group)
        options.connect_timeout_s = patience_s or options.connect_timeout_s
        self.is_named = bool(options.job)
        if self.group.rank == 0:
            answer = self._lead()
        else:
            self._asker = self._asker or _handshake.Asker(self.group.process_group)
            answer = self._asker.ask(patience_s or options.timeout_s)
        if answer.error:
            raise failure("UNAVAILABLE", answer.error)
        options.launch = answer.launch
        if answer.hosts:
            client = self._connect_to_private(options, answer)
        else:
            client = _native.Client(options, "")
        self._patience_s = options.coordinator_timeout_s
        return client

    def _connect_to_private(
        self, options: _native.ClientOptions, answer: _handshake.Answer
    ) -> _native.Client:
        options.token, options.coordinator_timeout_s = answer.token, options.lease_s
        options.drop_tls()
        hint = _HINT if options.rank else ""
        hosts = answer.hosts
        if self._coordinator is not None and self._coordinator.host == "::":
            hosts = [_addresses.LOOPBACK]
        # The first name nearly always works, and a trial connection from every rank would double
        # the coordinator's work at the start of a large job.
        patience_s = options.connect_timeout_s
        options.connect_timeout_s = _FIRST_NAME_PATIENCE_S + options.world_size / 1024
        options.address = join_address(hosts[0], answer.port)
        with contextlib.suppress(CheckpointError):
            return _native.Client(options, hint)
        options.connect_timeout_s = patience_s
        options.address = _addresses.reachable(hosts, answer.port, options.rank)
        return _native.Client(options, hint)

    def _lead(self) -> _handshake.Answer:
        if self._answer is None or self._answer.error:
            self._answer = self._make_answer()
        announced = self._announcer is not None and self._announcer.answer is self._answer
        if self.group.ranks and not announced:
            group = self.group
            self._announcer = _handshake.Announcer(group.process_group, self._answer, group.size)
        return self._answer

    def _make_answer(self) -> _handshake.Answer:
        answer = _handshake.Answer(secrets.token_hex(16))
        if os.environ.get("SHARDKEEP_ADDRESS", "").strip():
            return answer
        alone = (_addresses.LOOPBACK, [_addresses.LOOPBACK])
        group = self.group
        host, answer.hosts = _addresses.choose(group.process_group) if group.ranks else alone
        try:
            self._coordinator = self._coordinator or PrivateCoordinator(host, answer.hosts)
            answer.port, answer.token = self._coordinator.port, self._coordinator.token
        except (CheckpointError, OSError) as error:
            answer.error = f"rank 0 has no coordinator: {error}"
        return answer

    def linger(self, seconds: float = _FAILURE_LINGER_S) -> None:
        """Rank 0 keeps its coordinator for at least so long, for ranks that lag."""
        self._leave_after = max(self._leave_after, time.monotonic() + seconds)

    def close(self) -> None:
        self.client = None
        self.linger(self.group.size / 4096)
        if self._announcer is not None:
            self._announcer.close(max(self._leave_after - time.monotonic(), 0))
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
_sessions: dict[tuple[int, ...], Session] = {}
_forked = False


def _is_stale(session: Session) -> bool:
    """A new default process group is a new launch, which supersedes those with the job's name."""
    return session.world is not dist.group.WORLD and bool(session.group.ranks or session.is_named)


def session_of(group: Group) -> Session:
    """It may have yet to connect."""
    with _lock:
        for key in [key for key, one in _sessions.items() if _is_stale(one)]:
            _retire(_sessions.pop(key))
        return _sessions.get(group.ranks) or _sessions.setdefault(group.ranks, Session(group))


def open_client_of(group: Group) -> _native.Client | None:
    with _lock:
        session = _sessions.get(group.ranks)
        return session.client if session and not _is_stale(session) else None


def _retire(session: Session) -> None:
    _pending.await_saves(session=session)
    session.close()


@atexit.register
def close_all() -> None:
    while _sessions and not _forked:
        _retire(_sessions.popitem()[1])


def _after_fork() -> None:
    global _forked
    _forked = _forked or bool(_sessions) or dist.is_initialized()


os.register_at_fork(after_in_child=_after_fork)
