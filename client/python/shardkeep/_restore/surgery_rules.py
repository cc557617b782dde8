"""Holds the rules by which a load may fill a model that differs from the one that was saved."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from shardkeep._native import WRAPPER_PARTS
from shardkeep._restore.sources import Source

T = TypeVar("T")
Recipe = Source | Callable[..., Source]


class _Patterns(Generic[T]):
    """Finds the rule for a dotted name. A `*` in a pattern matches any text."""

    def __init__(self, rules: Mapping[str, T]) -> None:
        self.rules = dict(rules)
        self._wild = {
            pattern: re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
            for pattern in rules
            if "*" in pattern
        }

    def find(self, name: str) -> tuple[str, tuple[str, ...]] | None:
        """Returns the first pattern that matches, and the text that each of its `*` has matched."""
        if name in self.rules and name not in self._wild:
            return name, ()
        matches = ((pattern, one.fullmatch(name)) for pattern, one in self._wild.items())
        return next(((pattern, match.groups()) for pattern, match in matches if match), None)


class Surgery:
    """Says how to load a checkpoint into a model whose names or shapes differ from the saved ones.

    All names are dotted and start at the top of the state dict, such as "model.head.weight".

    Args:
        rename: Maps a saved name to the target's name. A mapping's key also renames everything
            below it, and the longest key wins. A function gets each saved name, and returns the new
            name or None to leave the name as it is.
        ignore_wrappers: If true, names match whether or not they have the parts that PyTorch's
            wrappers add, such as `module` and `_orig_mod`.
        resize: Patterns for the target's tensors that may be larger or smaller than the saved ones.
            The elements that both have are loaded, and the others keep their present values.
        compose: Maps a pattern for the target's tensors to the source that fills them, or to a
            function that takes the text of each `*` and returns the source.
    """

    def __init__(
        self,
        *,
        rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
        ignore_wrappers: bool = False,
        resize: str | Iterable[str] = (),
        compose: Mapping[str, Recipe] | None = None,
    ) -> None:
        self._rename = rename if callable(rename) else None
        pairs = () if rename is None or callable(rename) else rename.items()
        # People often write a prefix with its dot, as in {"module.": ""}.
        self._prefixes = {old.removesuffix("."): new.removesuffix(".") for old, new in pairs}
        self._ignore_wrappers = bool(ignore_wrappers)
        self._resize = _Patterns(dict.fromkeys([resize] if isinstance(resize, str) else resize))
        for pattern, recipe in (compose or {}).items():
            if not (isinstance(recipe, Source) or callable(recipe)):
                raise TypeError(f"the rule for '{pattern}' must be a source, such as saved('a.b')")
        self._compose = _Patterns(compose or {})

    @property
    def _changes_names(self) -> bool:
        return bool(self._rename or self._prefixes or self._ignore_wrappers)

    def _prefixes_of(self, name: str) -> list[str]:
        """Returns the keys of `rename` that a saved name lies under, the longest last."""
        above = itertools.accumulate(name.split("."), "{}.{}".format)
        return [prefix for prefix in ("", *above) if prefix in self._prefixes]

    def _renamed(self, name: str) -> str:
        if self._rename is not None:
            return self._rename(name) or name
        if not (prefixes := self._prefixes_of(name)):
            return name
        old = prefixes[-1]
        rest = name[len(old) :].removeprefix(".")
        return ".".join(part for part in (self._prefixes[old], rest) if part)

    def _comparable(self, name: str) -> str:
        if not self._ignore_wrappers:
            return name
        *above, last = name.split(".")
        return ".".join([*(part for part in above if part not in WRAPPER_PARTS), last])
