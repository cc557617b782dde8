"""Reads the packs in which a large mapping of plain data is stored.

A *pack* is one stored value that holds all the keys and values that a rank had in the mapping.
Ranks that had the same keys share one pack.
"""

import pickle
from collections.abc import Mapping
from typing import Any

from shardkeep._errors import format_list
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.saved_tree import Node
from shardkeep._state.containers import mapping_tag, new_mapping
from shardkeep._state.keys import PACKED, dotted

_Data = dict[Any, Any]


class Packs:
    """Reads the packs under `node`. Other ranks' packs are read only if `others` is true."""

    def __init__(self, reads: ReadPlan, warnings: list[str], node: Node, others: bool) -> None:
        self._warnings, self._name = warnings, dotted(node.path[:-1])
        assert node.parent is not None
        # As with other keys, a rank that saved no part of the mapping gains what all ranks saved.
        self._inherits = not node.parent.own and PACKED in node.parent.children.own()
        own = [child.node for child in node.children.own().values()] if node.own else []
        nodes = [*own, *(node.children.values() if others or self._inherits else ())]
        self._has_own = bool(own)
        self._passes_over = not (node.parent.own or self._inherits)
        self._requests = [reads.add_value(one.path, one) for one in dict.fromkeys(nodes)]

    def gained(self) -> _Data:
        """Returns the items that this rank gets whether or not its target has their keys."""
        if self._has_own:
            return dict(self._requests[0].value())
        first, *others = [request.value() for request in self._requests] if self._inherits else [{}]
        if others or self._passes_over:
            self._warnings.append(
                f"'{self._name}' was saved with other keys on each rank, and this rank gains only "
                "those that all of them had"
            )
        return {key: one for key, one in first.items() if all(key in other for other in others)}

    def merged(self, warns: bool = True) -> _Data:
        """Returns the union of the packs. Where several have a key, this rank's value is taken."""
        clashes: list[str] = []
        merged: _Data = {}
        for request in self._requests:
            _add(merged, request.value(), clashes)
        if clashes and warns:
            self._warnings.append(
                f"ranks saved different values in '{self._name}', and one rank's were loaded: "
                f"{format_list(clashes)}"
            )
        return merged


def _add(union: _Data, more: Mapping[Any, Any], clashes: list[str]) -> _Data:
    for key, value in more.items():
        known = union.setdefault(key, value)
        if isinstance(known, Mapping) and isinstance(value, Mapping) and known is not value:
            union[key] = new_mapping(mapping_tag(known), _add(dict(known), value, clashes))
        elif known is not value and pickle.dumps(known) != pickle.dumps(value):
            clashes.append(f"'{key}'")
    return union
