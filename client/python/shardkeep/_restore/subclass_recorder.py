"""Keeps the tensor subclasses that DCP's reader unpickles.

DCP's metadata describes such a tensor as a plain one, and its reader ends with `copy_` into the
place that it was given. A plain place would get the expanded values, and lose the codes and scales.
"""

from typing import Any

import torch

from shardkeep._restore.subclass_loader import SavedPiece
from shardkeep._state import subclass_resharding, subclasses
from shardkeep._state.class_names import class_name
from shardkeep._state.dtensor_layout import Dims
from shardkeep._state.sharding import region, unwrap
from shardkeep._state.stacks import PLAIN

_VIEWS = (torch.Tensor.detach, torch.Tensor.__getitem__, torch.Tensor.narrow)


class SubclassRecorder(torch.Tensor):
    """Shares a contiguous buffer's memory, and keeps any subclass that is copied into it."""

    _buffer: torch.Tensor
    # Each item has the offsets of one copy in the buffer, and the tensor that was copied.
    _copies: list[tuple[Dims, torch.Tensor]]

    @staticmethod
    def over(buffer: torch.Tensor) -> "SubclassRecorder":
        recorder: SubclassRecorder = buffer.data.as_subclass(SubclassRecorder)
        recorder._buffer, recorder._copies = buffer.data, []
        return recorder

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func is torch.Tensor.copy_ and isinstance(view := args[0], cls):
                offsets, saved = view._offsets(), unwrap(args[1])
                kept = subclasses.is_composite(saved)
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

    def sources(self) -> list[SavedPiece]:
        """Returns the recorded pieces. There are none if only plain tensors were copied in."""
        has_subclass = any(subclasses.is_composite(saved) for _, saved in self._copies)
        return [_source(*copy) for copy in self._copies if has_subclass]


def _source(offsets: Dims, saved: torch.Tensor) -> SavedPiece:
    is_composite = subclasses.is_composite(saved)
    inner = subclasses.leaves(saved) if is_composite else {PLAIN: saved}

    def read(name: str, start: Dims, into: torch.Tensor, _: bool) -> None:
        with torch.inference_mode():
            into.copy_(region(inner[name], start, into.shape))

    shapes = {name: tuple(one.shape) for name, one in inner.items()}
    rules = subclass_resharding.rules_of(saved) if is_composite else {}
    return SavedPiece(
        subclass_resharding.Piece(offsets, tuple(saved.shape), shapes, rules),
        class_name(type(saved)) if is_composite else "",
        {name: one.dtype for name, one in inner.items()},
        lambda: subclasses.recipe_of(saved),
        read,
    )
