"""Keeps Python's cycle collector out of the walks over a state."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Disables the garbage collector for the duration of a walk over a state dict.

    A walk makes several objects for each tensor. That would trigger collections of the whole heap,
    each of which takes longer than the walk.
    """
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
