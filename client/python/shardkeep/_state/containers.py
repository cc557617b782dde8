"""Stores the type of a Python container as a tag, and rebuilds the container from that tag."""

import builtins
import copy
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from shardkeep._state.class_names import class_name, imported

T = TypeVar("T")

_FACTORIES = (int, float, str, bool, list, dict, set, tuple)


@dataclass
class PerRank(Generic[T]):
    """Marks a part of the state of which each rank keeps its own copy, such as an RNG state.

    A load puts what rank r saved into `value` on rank r. A rank that the saving job did not have
    keeps its present `value`. Loading with another world size draws a warning.
    """

    value: T


def is_stateful(value: object) -> bool:
    # Some mappings return an item for any attribute name, so a mapping's class is asked instead.
    asked = type(value) if isinstance(value, Mapping) else value
    methods = hasattr(asked, "state_dict") and hasattr(asked, "load_state_dict")
    return methods and not isinstance(value, type)


def is_optimizer_state_dict(mapping: Mapping[Any, Any]) -> bool:
    """Returns whether `mapping` looks like an optimizer's state dict, nested or flat."""
    if "param_groups" in mapping:
        return "state" in mapping
    # The flat form has the groups' keys last.
    last = next(reversed(mapping), None) if isinstance(mapping, dict) else None
    return isinstance(last, str) and last.startswith("param_groups.")


def mapping_tag(mapping: Mapping[Any, Any]) -> str:
    if isinstance(mapping, defaultdict):
        factory: Any = mapping.default_factory
        return f"defaultdict {factory.__name__}" if factory in _FACTORIES else "defaultdict"
    if isinstance(mapping, Counter):
        return "Counter"
    return "OrderedDict" if isinstance(mapping, OrderedDict) else ""


def new_mapping(tag: str, items: Mapping[Any, Any]) -> dict[Any, Any]:
    kind, _, factory = tag.partition(" ")
    if kind == "defaultdict":
        known = factory in (one.__name__ for one in _FACTORIES)
        return defaultdict(getattr(builtins, factory) if known else None, items)
    types: dict[str, Any] = {"Counter": Counter, "OrderedDict": OrderedDict}
    mapping: dict[Any, Any] = types.get(kind, dict)(items)
    return mapping


def shallow_copy(mapping: Any) -> Any:
    try:
        return copy.copy(mapping)
    except KeyError:
        # Python 3.10 asks for __getstate__, which a mapping with attributes takes for a key.
        return type(mapping)(mapping)


def keep_factories(old: Any, new: Any) -> Any:
    """Gives the defaultdicts in `new` the factories that could not be saved, from `old`."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        if isinstance(old, defaultdict) and isinstance(new, defaultdict):
            new.default_factory = new.default_factory or old.default_factory
        factory = old.default_factory if isinstance(old, defaultdict) else None
        for key, child in new.items():
            if key in old:
                keep_factories(old[key], child)
            elif factory and isinstance(child, Mapping):
                keep_factories(factory(), child)
    elif isinstance(old, list | tuple | deque) and isinstance(new, list | tuple | deque):
        for pair in zip(old, new, strict=False):
            keep_factories(*pair)
    return new


def sequence_tag(sequence: Any) -> str:
    if isinstance(sequence, deque):
        return "deque" if sequence.maxlen is None else f"deque {sequence.maxlen}"
    if hasattr(sequence, "_fields"):
        return " ".join(["namedtuple", class_name(type(sequence)), *sequence._fields])
    return ""


def new_sequence(tag: str, items: list[Any] | tuple[Any, ...]) -> Any:
    kind, *words = tag.split(" ")
    if kind == "deque":
        return deque(items, int(words[0]) if words else None)
    if kind == "namedtuple":
        return tuple.__new__(_named_tuple(words[0], words[1], tuple(words[2:])), items)
    return items


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    found = imported(f"{module} {name}")
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return namedtuple(name.rpartition(".")[2], fields, rename=True)
