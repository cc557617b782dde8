"""Allocates tensors for the parts of a load for which the target has no memory."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate

from shardkeep import _native
from shardkeep._restore.saved_tree import Node
from shardkeep._state import subclasses
from shardkeep._state.sharding import unwrap
from shardkeep._state.value_codec import dtype_named

_HUGE_PAGES_FROM_BYTES = 1 << 20


def _in_huge_pages(new: torch.Tensor) -> torch.Tensor:
    """Asks for huge pages, because faulting in small ones takes longer than reading the bytes."""
    if type(new) is torch.Tensor and new.is_cpu and new.nbytes >= _HUGE_PAGES_FROM_BYTES:
        _native.advise_huge_pages(new.data_ptr(), new.nbytes)
    return new


def whole(node: Node, device: torch.device | str = "cpu") -> torch.Tensor:
    return _in_huge_pages(torch.empty(node.shape, dtype=dtype_named(node.dtype), device=device))


def group_device() -> str:
    """Returns the type of device on which the default process group keeps its tensors."""
    on_gpu = dist.is_initialized() and "nccl" in dist.get_backend_config()
    return "cuda" if on_gpu and torch.cuda.is_available() else "cpu"


def like(template: torch.Tensor, dtype: torch.dtype, plain: bool = True) -> torch.Tensor:
    """Returns a tensor with the template's shape and placements, and with real memory.

    The template may be a meta tensor. With `plain`, the result is a plain tensor even if the
    template is a subclass with inner tensors.
    """
    if not isinstance(template, DTensor):
        return _empty(template, dtype, group_device(), plain)
    local = _empty(template._local_tensor, dtype, template.device_mesh.device_type, plain)
    return _spread(local, template, template.placements, template.shape, template.stride())


def _empty(local: torch.Tensor, dtype: torch.dtype, for_meta: str, plain: bool) -> torch.Tensor:
    device = for_meta if local.is_meta else local.device
    if not subclasses.is_composite(unwrap(local)):
        return _in_huge_pages(torch.empty_like(local, dtype=dtype, device=device))
    if plain:
        return torch.empty(local.shape, dtype=dtype, device=device)
    inner = {k: torch.empty_like(one, device=device) for k, one in subclasses.leaves(local).items()}
    return subclasses.build(subclasses.recipe_of(local), inner, local.shape)


def give_memory(module: torch.nn.Module, state: Any) -> None:
    """Loads `state` into a module that is on the meta device.

    The parameters remain the same objects, so that tied weights and optimizers still refer to them.
    """
    swapped = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        module.load_state_dict(state, assign=True)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(swapped)


def replicated(node: Node, template: DTensor) -> torch.Tensor:
    local = whole(node, template.device_mesh.device_type)
    placements = [Replicate()] * template.device_mesh.ndim
    return _spread(local, template, placements, local.shape, local.stride())


def _spread(
    local: torch.Tensor,
    template: DTensor,
    placements: Sequence[Any],
    shape: torch.Size,
    stride: tuple[int, ...],
) -> torch.Tensor:
    return DTensor.from_local(local, template.device_mesh, placements, shape=shape, stride=stride)
