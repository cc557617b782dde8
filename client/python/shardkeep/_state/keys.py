"""Converts the keys of Python's mappings to and from the keys that a checkpoint can store.

A checkpoint stores a key as UTF-8 text or as a 64-bit integer. Any other key, such as a tuple, is
stored as its Python source text behind the prefix "<py>".
"""

import ast
from collections.abc import Iterable
from typing import Any

import numpy as np

Key = str | int
Path = tuple[Key, ...]

_ODD_KEY = "<py>"
# The key under which a large mapping of plain data has its packs. encode_key never gives it.
PACKED = _ODD_KEY + "*"


def dotted(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


def is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


def is_storable(key: object) -> bool:
    return is_utf8(key) if type(key) is str else type(key) is int and -(2**63) <= key < 2**63


def is_plain_key(key: object) -> bool:
    return is_storable(key) and not (type(key) is str and key.startswith(_ODD_KEY))


def encode_key(key: Any) -> Key:
    """Returns the key under which a checkpoint stores a mapping's `key`."""
    if is_plain_key(key):
        plain: Key = key
        return plain
    if isinstance(key, np.number | np.bool_):
        key = key.item()
    if isinstance(key, str):
        key = str.__str__(key)
    elif isinstance(key, int) and not isinstance(key, bool):
        key = int(key)
    return key if is_plain_key(key) else _ODD_KEY + _source(key)


def _source(key: Any) -> str:
    """Returns source text for a key. Equal keys give the same text in every process."""
    if isinstance(key, tuple):
        return "(" + ", ".join(map(_source, key)) + ("," if len(key) == 1 else "") + ")"
    if isinstance(key, frozenset):
        return "{" + ", ".join(sorted(map(_source, key))) + "}" if key else "set()"
    return ascii(key.item() if isinstance(key, np.number | np.bool_ | np.str_) else key)


def decode_key(key: Key) -> Any:
    """Reverses `encode_key`. A key whose text is no Python literal, such as an Enum, stays text."""
    if isinstance(key, int) or not key.startswith(_ODD_KEY):
        return key
    try:
        return _frozen(ast.literal_eval(key.removeprefix(_ODD_KEY)))
    except (SyntaxError, TypeError, ValueError):
        return key


def _frozen(literal: Any) -> Any:
    if isinstance(literal, tuple):
        return tuple(map(_frozen, literal))
    return frozenset(literal) if isinstance(literal, set) else literal


def is_undecodable(key: Key) -> bool:
    return not is_plain_key(key) and key != PACKED and decode_key(key) == key
