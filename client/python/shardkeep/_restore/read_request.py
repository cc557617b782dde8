"""Describes one tensor or value that a load asks the checkpoint for."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardkeep._restore.saved_tree import Node
from shardkeep._state.encoder import WEIGHTS_ONLY_ADVICE
from shardkeep._state.keys import Path, dotted
from shardkeep._state.sharding import Sharded

_UNDECODED = object()


@dataclass(slots=True)
class ReadRequest:
    path: Path
    # This is None if the checkpoint has nothing at `path`.
    node: Node | None
    # This is the memory to read a tensor into. It is None for a value.
    tensor: Sharded | None = None
    # The load sets this function once it has read a value.
    decode: Callable[[], Any] | None = None
    # This is true if `ReadPlan.check` needs the result, and reading it changes nothing in the
    # target.
    early: bool = False
    # If this is true, the load goes on without a value that `weights_only` refuses.
    optional: bool = False
    _value: Any = _UNDECODED

    def value(self) -> Any:
        """Returns the decoded value. Every call returns the same object."""
        assert self.decode is not None
        try:
            self._value = self.decode() if self._value is _UNDECODED else self._value
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"'{dotted(self.path)}' is an object that weights_only=True does not admit. If you "
                f"trust the checkpoint, {WEIGHTS_ONLY_ADVICE}"
            ) from error
        return self._value
