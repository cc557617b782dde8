"""How rank 0 tells the other ranks where the coordinator is, through the job's rendezvous store.

The store keeps the keys of earlier launches, so a rank cannot believe an answer that it merely
finds. It takes a ticket from a counter, and believes an answer that has seen that ticket.
"""

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import torch.distributed as dist

from shardkeep._errors import failure, log
from shardkeep._torch_compat import connect_again

# The names in the store. They are part of the protocol between ranks, whose releases may differ.
_INFO = "answer"
_PUBLISHERS = "leaders"
_RECEIVED = "heard"
_REQUESTS = "tickets"
_REQUESTS_SEEN = "tickets_seen"


@dataclass
class CoordinatorInfo:
    launch: str = ""
    # Where a private coordinator may be reached, best first. Empty for a configured one.
    hosts: list[str] = field(default_factory=list)
    port: int = 0
    token: str = ""
    # Why rank 0 has no coordinator.
    error: str = ""


def _own_keys(group: dist.ProcessGroup) -> dist.Store:
    return dist.PrefixStore("shardkeep", connect_again(group))


def _pauses() -> Iterator[float]:
    start = time.monotonic()
    while True:
        yield min(0.002 + (time.monotonic() - start) / 10, 0.5)


class Publisher:
    """Answers in the background until all ranks have heard, or a newer rank 0 takes over."""

    def __init__(self, group: dist.ProcessGroup, info: CoordinatorInfo, world_size: int) -> None:
        self.info = info
        self._store = _own_keys(group)
        self._generation = self._store.add(_PUBLISHERS, 1)
        self._stop = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(info, world_size), name="shardkeep-handshake", daemon=True
        )
        self._thread.start()

    def _run(self, info: CoordinatorInfo, world_size: int) -> None:
        answered = 0
        try:
            for pause in _pauses():
                received = self._store.add(f"{_RECEIVED}/{info.launch}", 0)
                if (
                    received >= world_size - 1
                    or self._store.add(_PUBLISHERS, 0) != self._generation
                ):
                    return
                requests = self._store.add(_REQUESTS, 0)
                if requests != answered:
                    answered = requests
                    self._store.set(_INFO, json.dumps(asdict(info) | {_REQUESTS_SEEN: requests}))
                if self._stop.wait(pause):
                    return
        except RuntimeError as error:
            log.error("the job's rendezvous store failed, so ranks may not connect: %s", error)

    def close(self, timeout_s: float = 0) -> None:
        self._thread.join(timeout_s)
        self._stop.set()
        self._thread.join()


class Subscriber:
    """It keeps the answer, since the announcer stops once it has counted every rank."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._store = _own_keys(group)
        self._info: CoordinatorInfo | None = None

    def receive(self, timeout_s: float) -> CoordinatorInfo:
        if self._info is None or self._info.error:
            self._info = self._await_info(timeout_s)
            # An interrupt may skip this, and the announcer then only answers for longer.
            if not self._info.error:
                self._store.add(f"{_RECEIVED}/{self._info.launch}", 1)
        return self._info

    def _await_info(self, timeout_s: float) -> CoordinatorInfo:
        request_number = self._store.add(_REQUESTS, 1)
        deadline = time.monotonic() + timeout_s
        pauses = _pauses()
        # The store's own wait would hold back Ctrl-C.
        while time.monotonic() < deadline:
            if self._store.check([_INFO]):
                fields = json.loads(self._store.get(_INFO))
                if fields.pop(_REQUESTS_SEEN) >= request_number:
                    return CoordinatorInfo(**fields)
            time.sleep(next(pauses))
        raise failure(
            "DEADLINE_EXCEEDED", f"rank 0 has not made this call after {timeout_s:g}s. Missing: 0"
        )
