"""Lets rank 0 tell the other ranks where the coordinator is, through the job's rendezvous store.

The store keeps the keys of earlier launches, so an answer that a rank finds there may be stale.
Each rank therefore takes a request number from a counter. Rank 0 writes the counter's value into
its answer, and a rank accepts only an answer that was written after its own request.
"""

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import torch.distributed as dist

from shardkeep._errors import failure, log
from shardkeep._torch_compat import connect_again

# The keys in the rendezvous store.
_INFO = "answer"
_PUBLISHERS = "leaders"
_RECEIVED = "heard"
_REQUESTS = "tickets"
_REQUESTS_SEEN = "tickets_seen"


@dataclass
class CoordinatorInfo:
    launch: str = ""
    # These are a private coordinator's hosts, the best first. With SHARDKEEP_ADDRESS there are
    # none.
    hosts: list[str] = field(default_factory=list)
    port: int = 0
    token: str = ""
    # If rank 0 could not start a coordinator, this says why.
    error: str = ""


def _own_keys(group: dist.ProcessGroup) -> dist.Store:
    return dist.PrefixStore("shardkeep", connect_again(group))


def _pauses() -> Iterator[float]:
    start = time.monotonic()
    while True:
        yield min(0.002 + (time.monotonic() - start) / 10, 0.5)


class Publisher:
    """Answers requests from a thread, until all ranks have the answer or a newer rank 0 starts."""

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
    """Asks for rank 0's answer. It keeps the answer, because the Publisher stops after a while."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._store = _own_keys(group)
        self._info: CoordinatorInfo | None = None

    def receive(self, timeout_s: float) -> CoordinatorInfo:
        if self._info is None or self._info.error:
            self._info = self._await_info(timeout_s)
            # If an interrupt skips this, the only effect is that the Publisher runs for longer.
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
