"""Makes `shardkeep.X` importable for each module X of torch.distributed.checkpoint."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

DCP = "torch.distributed.checkpoint"


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "shardkeep" or "." in name or not importlib.util.find_spec(f"{DCP}.{name}"):
            return None
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        sys.modules[module.__name__] = importlib.import_module(f"{DCP}.{name}")


def install() -> None:
    # The finder goes last, so that the package's own modules are found first.
    sys.meta_path.append(_Alias())
