"""Keeps multiprocessing's fork server alive through a preemption. The server imports this module.

DataLoader workers end when their parent does, and the server is their parent. The server needs no
signal to end, because it exits once the program and all of its children have.
"""

import os
import signal

# Schedulers send these signals to all of a job's processes.
_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_before = {number: signal.signal(number, signal.SIG_IGN) for number in _SIGNALS}


def _restore() -> None:
    while _before:
        signal.signal(*_before.popitem())


os.register_at_fork(after_in_child=_restore)
