"""Plans the target's tensors, including those that are tied, have no memory or change shape."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.nn.parameter import is_lazy

from shardkeep._errors import format_list
from shardkeep._restore import allocation, modules
from shardkeep._restore.assembly import Deferred
from shardkeep._restore.planner import Planner
from shardkeep._restore.read_request import ReadRequest
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._state import dtensor_layout, subclasses
from shardkeep._state.keys import Path, dotted
from shardkeep._state.sharding import identity, is_whole, local_of
from shardkeep._state.value_codec import dtype_named

_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


@dataclass
class _Unsaved:
    """A tensor whose name the checkpoint lacks. It may be tied to a name that was saved."""

    tensor: Any
    request: ReadRequest
    owners: list[Any]


class TensorPlanner:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        # Optimizer state whose parameter is unknown is laid out like one of these loaded DTensors.
        self.dtensors: list[DTensor] = []
        self._found: list[Any] = []
        self._unsaved: list[_Unsaved] = []
        # This maps the identity of each meta tensor to the real tensor that replaces it.
        self._memory: dict[object, torch.Tensor] = {}
        # These are the ids of the objects whose state dicts have such a meta tensor.
        self._given_memory: set[int] = set()
        self._composites: list[torch.Tensor] = []
        self._ambiguous: list[tuple[Path, DTensor]] = []
        self._resizable: dict[int, set[object]] = {}
        # Each buffer that was saved with another shape has its path, identity and owners here.
        self._resized: list[tuple[Path, object, list[Any]]] = []

    def plan(self, tensor: Any, node: Node | None, path: Path, fresh: bool = False) -> Deferred:
        """Plans one tensor. A `fresh` tensor was made for this load, and is not the program's."""
        reads = self._planner.reads
        if node is None:
            reads.add_tensor(path, None, torch.empty(0) if is_lazy(tensor) else tensor)
            unsaved = _Unsaved(tensor, reads.requests[-1], list(self._planner.owners))
            self._unsaved.append(unsaved)
            return lambda: unsaved.tensor
        if node.kind is Kind.VALUE:
            self._found.append(tensor)
            return self._from_value(tensor, reads.add_value(path, node))
        if self._takes_saved_shape(tensor, node, path):
            device = allocation.group_device() if tensor.is_meta else tensor.device
            resized = allocation.whole(node, device)
            reads.add_tensor(path, node, resized, fresh=True)
            if not is_lazy(tensor) and not modules.is_extra_state(path):
                self._resized.append((path, identity(tensor), list(self._planner.owners)))
            return lambda: resized
        self._found.append(tensor)
        if _is_meta(tensor):
            tensor, fresh = self._give_memory(tensor, node)
        if isinstance(tensor, DTensor) and dtensor_layout.is_ambiguous(tensor):
            self._ambiguous.append((path, tensor))
        if not fresh and subclasses.is_composite(local := local_of(tensor)):
            self._composites.append(local)
        if isinstance(tensor, DTensor):
            self.dtensors.append(tensor)
        reads.add_tensor(path, node, tensor, fresh)
        return lambda: tensor

    def add_filled(self, tensor: Any) -> None:
        """Records a tensor that surgery fills, for the tensors that are tied to it or like it."""
        self._found.append(tensor)
        if isinstance(tensor, DTensor):
            self.dtensors.append(tensor)

    def _takes_saved_shape(self, tensor: Any, node: Node, path: Path) -> bool:
        """Returns whether to read into a new tensor, because the module decides on the shape."""
        if is_lazy(tensor):
            return True
        if type(tensor) is not torch.Tensor:
            return False
        if tensor.shape == node.shape:
            return tensor.dtype != dtype_named(node.dtype) and modules.is_extra_state(path)
        return modules.is_extra_state(path) or self._is_resizable(tensor)

    def _is_resizable(self, tensor: torch.Tensor) -> bool:
        for owner in self._planner.owners:
            if id(owner) not in self._resizable:
                self._resizable[id(owner)] = modules.resizable_buffers(owner)
        return any(identity(tensor) in self._resizable[id(one)] for one in self._planner.owners)

    def _give_memory(self, tensor: Any, node: Node) -> tuple[torch.Tensor, bool]:
        """Returns real memory for a meta tensor, and whether that memory counts as fresh.

        It is not fresh if the target is a subclass and only plain values were saved, because the
        tensor must then keep its class.
        """
        self._given_memory.update(map(id, self._planner.owners))
        fresh = node.grid is not None or not subclasses.is_composite(local_of(tensor))
        if (key := identity(tensor)) in self._memory:
            return self._memory[key], fresh
        memory = allocation.like(tensor, tensor.dtype, plain=fresh)
        if isinstance(tensor, torch.nn.Parameter):
            memory = torch.nn.Parameter(memory, tensor.requires_grad)
        self._memory[key] = memory
        return memory, fresh

    def _from_value(self, tensor: Any, request: ReadRequest) -> Deferred:
        owner = self._planner.owners[-1] if self._planner.owners else None
        if isinstance(owner, torch.nn.Module) and not modules.is_extra_state(request.path):
            self._planner.reads.checks.append(functools.partial(_check_fit, tensor, request, owner))
        return lambda: _overwrite(tensor, request)

    def close(self, optimizer_parameters: list[torch.Tensor]) -> None:
        """Resolves tied tensors and adds warnings. Call it after planning the whole target."""
        self._fill_through_ties()
        self._warn_of_guesses(optimizer_parameters)

    def _fill_through_ties(self) -> None:
        found = set(map(identity, self._found)) if self._unsaved else set()
        tied = [one for one in self._unsaved if identity(one.tensor) in found]
        for one in tied:
            if (memory := self._memory.get(identity(one.tensor))) is not None:
                one.tensor = memory
                self._given_memory.update(map(id, one.owners))
        if dropped := {id(one.request) for one in tied}:
            reads = self._planner.reads
            reads.requests[:] = [
                request for request in reads.requests if id(request) not in dropped
            ]

    def _warn_of_guesses(self, optimizer_parameters: list[torch.Tensor]) -> None:
        if not self._ambiguous:
            return
        seen = (*self._found, *optimizer_parameters)
        sure = {
            dtensor_layout.layout_of(one)
            for one in seen
            if isinstance(one, DTensor)
            and dtensor_layout.is_ambiguous(one)
            and dtensor_layout.is_padded_by_fsdp(one)
        }
        for path, tensor in self._ambiguous:
            if dtensor_layout.layout_of(tensor) not in sure:
                maker = "FSDP2" if dtensor_layout.follows_fsdp(tensor) else "distribute_tensor"
                self._planner.warnings.append(
                    f"'{dotted(path)}' has shape {list(tensor.shape)} and placements "
                    f"{tensor.placements}, for which FSDP2 and distribute_tensor give this rank "
                    f"different elements. It was loaded as {maker} lays it out; a size that "
                    "divides evenly leaves no doubt"
                )

    def warn_of_unresized_buffers(self) -> None:
        """Warns of buffers that kept their old shape. Call it after every load_state_dict()."""
        owners = {id(one): one for _, _, around in self._resized for one in around}
        left = set().union(*map(modules.resizable_buffers, owners.values()))
        if names := [f"'{dotted(path)}'" for path, buffer, _ in self._resized if buffer in left]:
            self._planner.warnings.append(
                "these buffers were saved with another shape, and their module's loader did not "
                f"give them that shape: {format_list(names)}"
            )

    def gave_memory_to(self, owner: object) -> bool:
        return id(owner) in self._given_memory

    def stays_meta(self, tensor: torch.Tensor) -> bool:
        return _is_meta(tensor) and identity(tensor) not in self._memory

    def after_load(self, module: torch.nn.Module, path: Path) -> None:
        """Warns of tensors that are still meta, and completes the subclasses of a loaded module."""
        members = dict(modules.members(module))
        if left := [f"'{dotted((*path, name))}'" for name, t in members.items() if _is_meta(t)]:
            self._planner.warnings.append(
                f"these stay on the meta device, because the checkpoint has no value for them: "
                f"{format_list(left)}"
            )
        # state_dict() returned other wrappers around the same inner tensors. The load set the saved
        # attributes on those wrappers, so they are copied to the module's own.
        loaded = {identity(one): one for one in self._composites}
        for member in members.values() if loaded else ():
            if (source := loaded.get(identity(local := local_of(member)))) is not None:
                subclasses.adopt_settings(local, source)


def _is_meta(tensor: Any) -> bool:
    # `is_meta` may raise for other kinds, as it does for a ShardedTensor with several shards.
    return (isinstance(tensor, DTensor) or is_whole(tensor)) and bool(tensor.is_meta)


def _check_fit(tensor: Any, request: ReadRequest, module: torch.nn.Module) -> None:
    """Refuses a misshapen value early. Module.load_state_dict would first load all the others."""
    value = request.value()
    shape = list(value.shape) if isinstance(value, torch.Tensor) else None
    if shape != list(tensor.shape) and not modules.has_own_loader_anywhere(module):
        saved = f"a {type(value).__name__}" if shape is None else f"a tensor of shape {shape}"
        raise ValueError(
            f"Size mismatch: '{dotted(request.path)}' was saved as {saved}, and the target's shape "
            f"is {list(tensor.shape)}"
        )


def _overwrite(tensor: Any, request: ReadRequest) -> object:
    """Loads a saved value where the target has a tensor, in place if it is a matching tensor."""
    value = request.value()
    alike = type(value) is type(tensor) and not tensor.is_meta
    if alike and (value.shape, value.dtype, value.layout) == (
        tensor.shape,
        tensor.dtype,
        tensor.layout,
    ):
        # A copy into detach() would not pass new indices or scales on to the tensor itself.
        if tensor.is_sparse or tensor.is_quantized:
            tensor.data = value.to(tensor.device)
        elif tensor.layout in _COMPRESSED:
            with torch.no_grad():
                tensor.resize_as_sparse_(value.to(tensor.device)).copy_(value)
        else:
            tensor.detach().copy_(value)
        return tensor
    return value
