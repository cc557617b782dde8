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


@dataclass
class Answer:
    launch: str = ""
    # Where a private coordinator may be reached, best first. Empty for a configured one.
    hosts: list[str] = field(default_factory=list)
    port: int = 0
    token: str = ""
    # Why rank 0 has no coordinator.
    error: str = ""
    tickets_seen: int = 0


def _own_keys(group: dist.ProcessGroup) -> dist.Store:
    return dist.PrefixStore("shardkeep", connect_again(group))


def _pauses() -> Iterator[float]:
    start = time.monotonic()
    while True:
        yield min(0.002 + (time.monotonic() - start) / 10, 0.5)


class Announcer:
    """Answers in the background until all ranks have heard, or a newer rank 0 takes over."""

    def __init__(self, group: dist.ProcessGroup, answer: Answer, world_size: int) -> None:
        self.answer = answer
        self._store = _own_keys(group)
        self._generation = self._store.add("leaders", 1)
        self._stop = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(answer, world_size), name="shardkeep-handshake", daemon=True
        )
        self._thread.start()

    def _run(self, answer: Answer, world_size: int) -> None:
        answered = 0
        try:
            for pause in _pauses():
                heard = self._store.add(f"heard/{answer.launch}", 0)
                if heard >= world_size - 1 or self._store.add("leaders", 0) != self._generation:
                    return
                tickets = self._store.add("tickets", 0)
                if tickets != answered:
                    answered = tickets
                    self._store.set(
                        "answer", json.dumps(asdict(answer) | {"tickets_seen": tickets})
                    )
                if self._stop.wait(pause):
                    return
        except RuntimeError as error:
            log.error("the job's rendezvous store failed, so ranks may not connect: %s", error)

    def close(self, patience_s: float = 0) -> None:
        self._thread.join(patience_s)
        self._stop.set()
        self._thread.join()


class Asker:
    """It keeps the answer, since the announcer stops once it has counted every rank."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._store = _own_keys(group)
        self._answer: Answer | None = None

    def ask(self, timeout_s: float) -> Answer:
        if self._answer is None or self._answer.error:
            self._answer = self._await_answer(timeout_s)
            # An interrupt may skip this, and the announcer then only answers for longer.
            if not self._answer.error:
                self._store.add(f"heard/{self._answer.launch}", 1)
        return self._answer

    def _await_answer(self, timeout_s: float) -> Answer:
        ticket = self._store.add("tickets", 1)
        deadline = time.monotonic() + timeout_s
        pauses = _pauses()
        # The store's own wait would hold back Ctrl-C.
        while time.monotonic() < deadline:
            if self._store.check(["answer"]):
                answer = Answer(**json.loads(self._store.get("answer")))
                if answer.tickets_seen >= ticket:
                    return answer
            time.sleep(next(pauses))
        raise failure(
            "DEADLINE_EXCEEDED", f"rank 0 has not made this call after {timeout_s:g}s. Missing: 0"
        )
