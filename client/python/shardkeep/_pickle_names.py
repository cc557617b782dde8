"""Keeps the module names under which the public classes are pickled.

A pickle names each class by its module, and so does `torch.serialization.add_safe_globals`. Users
have stored such pickles, also inside checkpoints. The classes below therefore keep the module names
that they had in the first release, wherever their source files are.
"""

import sys

from shardkeep._dcp.metadata import SavedMetadata
from shardkeep._dcp.reader import FileSystemReader, ShardkeepReader
from shardkeep._restore.report import Cast, LoadReport
from shardkeep._state.containers import PerRank

# The classes under one name must be defined in one module.
_CLASSES: dict[str, list[type]] = {
    "shardkeep._containers": [PerRank],
    "shardkeep._metadata": [SavedMetadata],
    "shardkeep._reader": [FileSystemReader, ShardkeepReader],
    "shardkeep._report": [Cast, LoadReport],
}


def install() -> None:
    """Gives each class its lasting module name, and makes that name importable."""
    for name, classes in _CLASSES.items():
        sys.modules[name] = sys.modules[classes[0].__module__]
        for kind in classes:
            kind.__module__ = name
