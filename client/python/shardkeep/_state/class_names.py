"""Names a class in a checkpoint, and finds the class again at a load."""

import sys
from typing import Any


def class_name(kind: type) -> str:
    return f"{kind.__module__} {kind.__qualname__}"


def imported(name: str) -> Any:
    """Returns the class that `class_name` named, or None. It never imports a module."""
    module, _, attributes = name.partition(" ")
    found: Any = sys.modules.get(module)
    for part in attributes.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found
