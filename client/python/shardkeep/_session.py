"""This process's connections: one for each set of ranks that it saves or loads with."""

import atexit
import contextlib
import hashlib
import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from shardkeep import _addresses, _handshake, _native, _pending
from shardkeep._daemon import PrivateCoordinator, join_address
from shardkeep._errors import CheckpointError, failure, warn

_HINT = ". That coordinator is a child of rank 0: has rank 0 ended?"
# How long rank 0 stays after a failure, so that the other ranks can still hear its cause.
_FAILURE_LINGER_S = 2.0
# How long a rank of a small job tries the first name of rank 0's host, before it tries them all.
_FIRST_NAME_PATIENCE_S = 2.0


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


class Session:
    def __init__(self, group: Group, missed_calls: int) -> None:
        # The default process group that these ranks belong to.
        self.world = dist.group.WORLD if group.ranks else None
        self._size = group.size
        self._coordinator: PrivateCoordinator | None = None
        self._announcer: _handshake.Announcer | None = None
        self._leave_after = 0.0
        try:
            self.client = self._connect(group, missed_calls)
        except BaseException as error:
            self._stop_serving(_FAILURE_LINGER_S if isinstance(error, Exception) else 0)
            raise

    def _connect(self, group: Group, missed_calls: int) -> _native.Client:
        options = _native.ClientOptions.from_environment()
        options.rank, options.world_size = group.rank, group.size
        options.job = _job_name(options.job, group)
        if group.rank == 0:
            answer = self._lead(group, missed_calls)
        else:
            answer = _handshake.ask(group.process_group, options.timeout_s)
        if answer.error:
            raise failure("UNAVAILABLE", answer.error)
        if answer.missed_calls > missed_calls:
            raise failure("ABORTED", "rank 0 has already given up on this call")
        options.launch = answer.launch
        if answer.hosts:
            client = self._connect_to_private(options, answer)
        else:
            client = _native.Client(options, "")
        # Each call takes an attempt's number, or this rank's next one would join rank 0's last.
        for _ in range(missed_calls - answer.missed_calls):
            with contextlib.suppress(CheckpointError):
                client.fail_save(b"/", TimeoutError("it gave up on this call before connecting"))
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

    def _lead(self, group: Group, missed_calls: int) -> _handshake.Answer:
        answer = _handshake.Answer(secrets.token_hex(16), missed_calls=missed_calls)
        if not os.environ.get("SHARDKEEP_ADDRESS", "").strip():
            alone = (_addresses.LOOPBACK, [_addresses.LOOPBACK])
            host, answer.hosts = _addresses.choose(group.process_group) if group.ranks else alone
            try:
                self._coordinator = PrivateCoordinator(host, answer.hosts)
                answer.port, answer.token = self._coordinator.port, self._coordinator.token
            except (CheckpointError, OSError) as error:
                answer.error = f"rank 0 has no coordinator: {error}"
        if group.ranks:
            self._announcer = _handshake.Announcer(group.process_group, answer, group.size)
        return answer

    @contextlib.contextmanager
    def call(self, linger_s: float = 0) -> Iterator[_native.Client]:
        """Rank 0 keeps its coordinator for at least `linger_s` after it, for ranks that lag."""
        linger_s += self._size / 4096
        try:
            yield self.client
        except Exception:
            linger_s = max(linger_s, _FAILURE_LINGER_S)
            raise
        finally:
            self._leave_after = time.monotonic() + linger_s

    def close(self) -> None:
        del self.client
        if self._size > 1 and self._coordinator is not None:
            time.sleep(max(self._leave_after - time.monotonic(), 0))
        self._stop_serving(0)

    def _stop_serving(self, patience_s: float) -> None:
        if self._announcer is not None:
            self._announcer.close(patience_s)
        if self._coordinator is not None:
            self._coordinator.close()


def _job_name(job: str, group: Group) -> str:
    """Only a launch of the same ranks may supersede this one."""
    world_size = dist.get_world_size() if dist.is_initialized() else 1
    if not job or group.ranks == tuple(range(world_size)):
        return job
    if not group.ranks:
        return ""
    return f"{job}/{hashlib.sha256(repr(group.ranks).encode()).hexdigest()[:12]}"


_lock = threading.RLock()
_sessions: dict[tuple[int, ...], Session] = {}
_missed_calls: Counter[tuple[int, tuple[int, ...]]] = Counter()
_forked = False


def session_of(group: Group) -> Session:
    with _lock:
        world = dist.group.WORLD
        stale = [key for key, one in _sessions.items() if key and one.world is not world]
        for key in stale:
            _retire(_sessions.pop(key))
        if group.ranks not in _sessions:
            calls = (id(world), group.ranks)
            try:
                _sessions[group.ranks] = Session(group, _missed_calls[calls])
            except BaseException:
                _missed_calls[calls] += 1
                raise
            del _missed_calls[calls]
        return _sessions[group.ranks]


def open_session_of(group: Group) -> Session | None:
    with _lock:
        session = _sessions.get(group.ranks)
        return (
            session if session and (not group.ranks or session.world is dist.group.WORLD) else None
        )


@contextlib.contextmanager
def client_of(group: Group) -> Iterator[_native.Client | None]:
    """For calls that one process can make with no coordinator."""
    if not group.ranks:
        yield None
        return
    with session_of(group).call() as client:
        yield client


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
