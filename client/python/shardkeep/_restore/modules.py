"""Answers a load's questions about the torch.nn.Module to which a tensor belongs."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch.nn import Module

from shardkeep._state.keys import Path
from shardkeep._state.sharding import identity

T = TypeVar("T")
_EXTRA_STATE = "_extra_state"
# The loaders and hooks of these packages rename keys or add them, and resize nothing.
_RIGID = ("torch.nn.", "torch.distributed.")


def is_extra_state(path: Path) -> bool:
    """Returns whether `path` lies within the result of a module's get_extra_state()."""
    return any(isinstance(key, str) and key.rpartition(".")[2] == _EXTRA_STATE for key in path)


def members(module: Module) -> Iterator[tuple[str, torch.Tensor]]:
    return itertools.chain(module.named_parameters(), module.named_buffers())


def resizable_buffers(owner: object) -> set[object]:
    """Returns the identities of the buffers that a model's own loading code may resize.

    `owner` is a module, or an object that holds modules and loads them.
    """
    found: set[object] = set()

    def visit(module: Module, custom: bool) -> None:
        custom = custom or _has_own_loader(module)
        if custom:
            found.update(map(identity, module.buffers(recurse=False)))
        for child in module.children():
            visit(child, custom)

    for module in held_by(owner, Module):
        visit(module, _is_custom(type(module).load_state_dict))
    return found


def has_own_loader_anywhere(module: Module) -> bool:
    return _is_custom(type(module).load_state_dict) or any(map(_has_own_loader, module.modules()))


def held_by(owner: object, kind: type[T]) -> list[T]:
    """Returns `owner` if it is of that kind, and otherwise its attributes that are."""
    if isinstance(owner, kind):
        return [owner]
    held = getattr(owner, "__dict__", {}).values()
    parts = (one for value in held for one in (value if type(value) in (list, tuple) else [value]))
    return [one for one in parts if isinstance(one, kind)]


def _has_own_loader(module: Module) -> bool:
    hooks = (getattr(one, "hook", one) for one in module._load_state_dict_pre_hooks.values())
    return any(map(_is_custom, [type(module)._load_from_state_dict, *hooks]))


def _is_custom(function: Any) -> bool:
    function = getattr(function, "func", function)
    return not str(getattr(function, "__module__", "")).startswith(_RIGID)
