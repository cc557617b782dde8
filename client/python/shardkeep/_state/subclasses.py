"""Takes apart, and puts together, a tensor subclass that names its inner tensors.

Such a class has `__tensor_flatten__`, which gives the names of the inner tensors and a *context*
with all else that `__tensor_unflatten__` needs. An inner tensor may be such a subclass too.
"""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from shardkeep._state.class_names import class_name, imported
from shardkeep._state.dtensor_layout import Dims

# In a stored context, a tuple that starts with one of these stands for an object.
_DEVICE, _ENUM, _DATACLASS = "<device>", "<enum>", "<dataclass>"


class Recipe(NamedTuple):
    """Holds everything about an instance of a subclass except the plain tensors within it."""

    kind: Any
    shape: Dims
    stride: Dims
    context: Any
    # This maps each inner tensor's attribute to its recipe, or to None for a plain tensor.
    inner: "dict[str, Recipe | None]"


def is_composite(tensor: object) -> bool:
    """Returns whether the tensor keeps its data in inner tensors, and has no memory of its own."""
    kind: Any = type(tensor)
    if not hasattr(kind, "__tensor_unflatten__") or isinstance(tensor, DTensor):
        return False
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def leaves(tensor: Any, prefix: str = "") -> dict[str, torch.Tensor]:
    """Returns the plain tensors within `tensor`, by their attribute names joined with dots."""
    found: dict[str, torch.Tensor] = {}
    for name in tensor.__tensor_flatten__()[0]:
        inner = getattr(tensor, name)
        if is_composite(inner):
            found |= leaves(inner, f"{prefix}{name}.")
        elif isinstance(inner, torch.Tensor):
            found[prefix + name] = inner
    return found


def recipe_of(tensor: Any) -> Recipe:
    names, context = tensor.__tensor_flatten__()
    parts = {name: getattr(tensor, name) for name in names}
    inner = {name: recipe_of(one) if is_composite(one) else None for name, one in parts.items()}
    return Recipe(type(tensor), tuple(tensor.shape), tensor.stride(), context, inner)


def build(
    recipe: Recipe, plain: Mapping[str, torch.Tensor], shape: Dims, prefix: str = ""
) -> torch.Tensor:
    """Builds an instance around the `plain` tensors. After resharding, `shape` is a new shape."""
    inner: dict[str, torch.Tensor | None] = {}
    for name, part in recipe.inner.items():
        if part is None:
            inner[name] = plain.get(prefix + name)
        else:
            part_shape = shape if part.shape == recipe.shape else part.shape
            inner[name] = build(part, plain, part_shape, f"{prefix}{name}.")
    device = next(iter(plain.values())).device
    stride = recipe.stride if shape == recipe.shape else torch.empty(shape, device="meta").stride()

    def moved(value: Any) -> Any:
        return device if isinstance(value, torch.device) else value

    def resized(value: Any) -> Any:
        if type(value) in (tuple, list, torch.Size) and all(type(one) is int for one in value):
            return type(value)({recipe.stride: stride, recipe.shape: shape}.get((*value,), value))
        return moved(value)

    # Some classes ignore the shape that they are given, and take it from the context.
    for change in (moved, resized):
        context = _changed(recipe.context, change)
        built: torch.Tensor = recipe.kind.__tensor_unflatten__(
            dict(inner), context, torch.Size(shape), stride
        )
        if built.shape == shape:
            return built
    raise ValueError(
        f"a {recipe.kind.__qualname__} that was saved with shape {list(recipe.shape)} cannot be "
        f"rebuilt with shape {list(shape)}"
    )


def adopt_settings(tensor: Any, source: Any, same_cut: bool = True) -> None:
    """Gives `tensor` the attributes of `source` that are not tensors, such as a scale or a sign.

    If the two were sharded differently, integers and sequences are not copied, because they count
    elements or blocks.
    """
    for name, value in vars(source).items():
        if is_composite(value) and is_composite(own := vars(tensor).get(name)):
            adopt_settings(own, value, same_cut)
        elif not isinstance(value, torch.Tensor):
            counts = type(value) is int or isinstance(value, tuple | list)
            if same_cut or not counts:
                vars(tensor)[name] = value


def to_data(recipe: Recipe) -> tuple[Any, ...]:
    """Turns a recipe into plain data, which needs no pickle and does not depend on the device."""

    def plain(value: Any) -> Any:
        if isinstance(value, torch.device):
            return (_DEVICE,)
        name = class_name(type(value))
        if isinstance(value, enum.Enum) and imported(name) is type(value):
            return _ENUM, name, value.name
        if _is_dataclass(value) and imported(name) is type(value):
            return _DATACLASS, name, _changed(_fields(value), plain)
        return value

    inner = {name: part and to_data(part) for name, part in recipe.inner.items()}
    context = _changed(recipe.context, plain)
    return class_name(recipe.kind), recipe.shape, recipe.stride, context, inner


def from_data(data: tuple[Any, ...]) -> Recipe:
    def restored(value: Any) -> Any:
        mark = value[0] if type(value) is tuple and value and type(value[0]) is str else None
        if mark == _DEVICE:
            return torch.device("cpu")
        if mark not in (_ENUM, _DATACLASS):
            return value
        kind = imported(value[1])
        if mark == _ENUM and isinstance(kind, enum.EnumMeta):
            return kind[value[2]]
        if mark == _DATACLASS and isinstance(kind, type) and dataclasses.is_dataclass(kind):
            return _new_dataclass(kind, _changed(value[2], restored))
        raise _not_imported(value[1])

    name, shape, stride, context, inner = data
    parts = {key: part and from_data(part) for key, part in inner.items()}
    return Recipe(find_class(name), shape, stride, _changed(context, restored), parts)


def find_class(name: str) -> type:
    """Finds a tensor subclass that is already imported. A checkpoint must not import code."""
    found, left = imported(name), [torch.Tensor]
    while found is None and left:
        # This finds a class that was defined within a function.
        kind = left.pop()
        left += kind.__subclasses__()
        found = kind if class_name(kind) == name else None
    is_tensor = isinstance(found, type) and issubclass(found, torch.Tensor)
    if not (is_tensor and hasattr(found, "__tensor_unflatten__")):
        raise _not_imported(name)
    assert isinstance(found, type)
    return found


def _not_imported(name: str) -> ValueError:
    module, _, kind = name.partition(" ")
    return ValueError(f"it needs the class {module}.{kind}; import {module} before the load")


def _is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _new_dataclass(kind: Any, fields: Mapping[str, Any]) -> Any:
    """Makes an instance of a dataclass without running any of the class's code."""
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in fields:
            object.__setattr__(value, field.name, fields[field.name])
    return value


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a copy of a context with `change` applied to each part, from the outside in.

    A part that `change` has replaced is not looked into.
    """
    if (new := change(value)) is not value:
        return new
    if type(value) in (list, tuple):
        return type(value)(_changed(one, change) for one in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tuple.__new__(type(value), [_changed(one, change) for one in value])
    if type(value) is dict:
        return {key: _changed(one, change) for key, one in value.items()}
    if _is_dataclass(value):
        return _new_dataclass(type(value), _changed(_fields(value), change))
    return value
