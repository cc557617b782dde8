"""One tensor or value that a load asks the checkpoint for."""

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
    # None if the checkpoint lacks it.
    node: Node | None
    # None for a value.
    tensor: Sharded | None = None
    # Gives the value, once it has been read.
    decode: Callable[[], Any] | None = None
    # Wants.check needs it, and reading it changes nothing in the target.
    early: bool = False
    # The load goes on if weights_only does not admit it.
    optional: bool = False
    _value: Any = _UNDECODED

    def value(self) -> Any:
        """Every call gives the same object."""
        assert self.decode is not None
        try:
            self._value = self.decode() if self._value is _UNDECODED else self._value
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"'{dotted(self.path)}' is an object that weights_only=True does not admit. If you "
                f"trust the checkpoint, {WEIGHTS_ONLY_ADVICE}"
            ) from error
        return self._value
