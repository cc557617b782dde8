"""Python's containers and keys, and the tags under which their types are stored."""

import ast
import builtins
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Key = str | int
Path = tuple[Key, ...]
T = TypeVar("T")

_ODD_KEY = "<py>"
_FACTORIES = (int, float, str, bool, list, dict, set, tuple)


@dataclass
class PerRank(Generic[T]):
    """Marks a part of the state of which each rank keeps its own, such as an RNG state.

    Rank r loads what rank r saved, into `value`. A rank that the saving job did not have keeps its
    `value`. A changed world size draws a warning.
    """

    value: T


def refuse_per_rank(state: object, reason: str) -> None:
    """DCP would keep one rank's value, silently."""
    if isinstance(state, PerRank):
        raise ValueError(f"PerRank cannot be used with {reason}, which only DCP can handle")
    if isinstance(state, Mapping | list | tuple):
        for child in state.values() if isinstance(state, Mapping) else state:
            refuse_per_rank(child, reason)


def dotted(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


def is_stateful(value: object) -> bool:
    methods = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return methods and not isinstance(value, type)


def is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


def is_plain_key(key: object) -> bool:
    if type(key) is str:
        return is_utf8(key) and not key.startswith(_ODD_KEY)
    return type(key) is int and -(2**63) <= key < 2**63


def encode_key(key: Any) -> Key:
    if isinstance(key, str):
        key = str.__str__(key)
    elif isinstance(key, int) and not isinstance(key, bool):
        key = int(key)
    return key if is_plain_key(key) else _ODD_KEY + ascii(key)


def decode_key(key: Key) -> Any:
    """A key whose text is no Python literal, such as an Enum's, stays text."""
    if isinstance(key, int) or not key.startswith(_ODD_KEY):
        return key
    try:
        return ast.literal_eval(key.removeprefix(_ODD_KEY))
    except (SyntaxError, ValueError):
        return key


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


def sequence_tag(sequence: Any) -> str:
    if isinstance(sequence, deque):
        return "deque" if sequence.maxlen is None else f"deque {sequence.maxlen}"
    if hasattr(sequence, "_fields"):
        kind = type(sequence)
        return " ".join(["namedtuple", kind.__module__, kind.__qualname__, *sequence._fields])
    return ""


def new_sequence(tag: str, items: list[Any] | tuple[Any, ...]) -> Any:
    kind, *words = tag.split(" ")
    if kind == "deque":
        return deque(items, int(words[0]) if words else None)
    if kind == "namedtuple":
        return tuple.__new__(_named_tuple(words[0], words[1], tuple(words[2:])), items)
    return items


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    # A checkpoint must not be able to import a module.
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return namedtuple(name.rpartition(".")[2], fields, rename=True)
