"""Imported by multiprocessing's fork server, which it keeps alive through a preemption.

DataLoader workers end when their parent does, and the server is their parent. It needs no signal to
end: it does so once the program and all of its children have.
"""

import os
import signal

# Those that schedulers send to all of a job's processes.
_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_before = {number: signal.signal(number, signal.SIG_IGN) for number in _SIGNALS}


def _restore() -> None:
    while _before:
        signal.signal(*_before.popitem())


os.register_at_fork(after_in_child=_restore)
