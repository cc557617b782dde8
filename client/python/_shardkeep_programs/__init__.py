"""Starts the wheel's programs. This package is separate because `shardkeep` imports PyTorch."""

import os
import signal
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def _become(name: str) -> None:
    # Python ignores SIGPIPE, and a new program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(FOLDER / name, [name, *sys.argv[1:]])


def shardkeep() -> None:
    arguments = sys.argv[1:]
    if next((word for word in arguments if word != "--json"), None) == "doctor":
        from _shardkeep_programs import doctor

        arguments.remove("doctor")
        sys.exit(doctor.main(arguments))
    _become("shardkeep")


def shardkeepd() -> None:
    _become("shardkeepd")
