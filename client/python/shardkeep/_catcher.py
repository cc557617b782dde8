"""Keeps the tensor subclasses that DCP's reader unpickles.

DCP's metadata describes such a tensor as a plain one, and its reader ends with `copy_` into the
place that it was given. A plain place would get the expanded values, and lose the codes and scales.
"""

from typing import Any

import torch

from shardkeep import _recut, _subclass
from shardkeep._containers import class_name
from shardkeep._dtensor import Dims
from shardkeep._refit import PLAIN, Source
from shardkeep._shards import region, unwrap

_VIEWS = (torch.Tensor.detach, torch.Tensor.__getitem__, torch.Tensor.narrow)


class Catcher(torch.Tensor):
    """Shares a contiguous buffer's memory. A subclass that is copied into a view of it is kept."""

    _buffer: torch.Tensor
    # What each copy brought, with its offsets in the buffer.
    _copies: list[tuple[Dims, torch.Tensor]]

    @staticmethod
    def over(buffer: torch.Tensor) -> "Catcher":
        catcher: Catcher = buffer.data.as_subclass(Catcher)
        catcher._buffer, catcher._copies = buffer.data, []
        return catcher

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func is torch.Tensor.copy_ and isinstance(view := args[0], cls):
                offsets, saved = view._offsets(), unwrap(args[1])
                kept = _subclass.is_composite(saved)
                if not kept:
                    saved = region(view._buffer, offsets, view.shape).copy_(saved)
                view._copies.append((offsets, saved))
                return view
            result = func(*args, **(kwargs or {}))
            if func in _VIEWS:
                result = result.as_subclass(cls)
                vars(result).update(vars(args[0]))
            return result

    def _offsets(self) -> Dims:
        rest, offsets = int(self.storage_offset() - self._buffer.storage_offset()), []
        for extent in reversed(self._buffer.shape):
            rest, at = divmod(rest, extent)
            offsets.append(at)
        return tuple(reversed(offsets))

    def sources(self) -> list[Source]:
        """Empty if only plain tensors came, whose values are in the buffer."""
        caught = any(_subclass.is_composite(saved) for _, saved in self._copies)
        return [_source(*copy) for copy in self._copies if caught]


def _source(offsets: Dims, saved: torch.Tensor) -> Source:
    is_composite = _subclass.is_composite(saved)
    inner = _subclass.leaves(saved) if is_composite else {PLAIN: saved}

    def read(name: str, start: Dims, into: torch.Tensor, _: bool) -> None:
        with torch.inference_mode():
            into.copy_(region(inner[name], start, into.shape))

    shapes = {name: tuple(one.shape) for name, one in inner.items()}
    rules = _recut.rules_of(saved) if is_composite else {}
    return Source(
        _recut.Piece(offsets, tuple(saved.shape), shapes, rules),
        class_name(type(saved)) if is_composite else "",
        {name: one.dtype for name, one in inner.items()},
        lambda: _subclass.recipe_of(saved),
        read,
    )
