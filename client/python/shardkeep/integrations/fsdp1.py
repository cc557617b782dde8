"""Saves and loads FSDP1's flat parameters as they lie in memory, with no gather.

The names and shapes in the checkpoint are those of `get_state_dict`, so it also loads into FSDP2 or
into a model that is not sharded.
"""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp._common_utils import clean_tensor_name

import shardkeep

_PROBE_ELEMENTS = 2


class _Piece(NamedTuple):
    """This rank's range of one of the model's original parameters."""

    # A tied parameter has several names.
    names: list[str]
    shape: torch.Size
    start: int
    local: torch.Tensor
    # The optimizer knows this parameter. `within` is the piece's place in it and in its state.
    optimized: torch.Tensor
    within: slice


def _name(*parts: str) -> str:
    return clean_tensor_name(".".join(filter(None, parts))).replace("_orig_mod.", "")


def _pieces(model: torch.nn.Module) -> Iterator[_Piece]:
    for prefix, module in model.named_modules():
        if not isinstance(module, FullyShardedDataParallel) or module._handle is None:
            continue
        flat: Any = module._handle.flat_param
        # During a forward or backward pass, the parameter's own data is the gathered buffer.
        shard = getattr(flat, "_local_shard", flat).detach()
        for index, info in enumerate(flat._shard_param_infos):
            origin = flat._param_infos[index]
            names = [_name(prefix, flat._fqns[index])] + [
                _name(prefix, tied.module_name, tied.param_name)
                for tied in flat._shared_param_infos
                if (tied.prim_module, tied.prim_param_name) == (origin.module, origin.param_name)
            ]
            offset, count = info.offset_in_shard or 0, info.numel_in_shard or 0
            within = slice(offset, offset + count)
            place = (flat, within) if flat._params is None else (flat._params[index], slice(count))
            start = info.intra_param_start_idx or 0
            yield _Piece(names, flat._shapes[index], start, shard[within], *place)


class FlatModel:
    """Put it in a state dict in place of a model that FSDP1 has wrapped."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model

    def state_dict(self) -> dict[str, Any]:
        pieces = list(_pieces(self._model))
        state: dict[str, Any] = {
            name: shardkeep.FlatShard(piece.local, piece.shape, piece.start)
            for piece in pieces
            for name in piece.names
        }
        managed = {id(piece.optimized) for piece in pieces}
        for prefix, module in self._model.named_modules():
            # The buffers, and the parameters that FSDP ignores, are whole on every rank.
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                is_saved = tensor is not None and name not in module._non_persistent_buffers_set
                if is_saved and id(tensor) not in managed:
                    state.setdefault(_name(prefix, name), tensor)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Does nothing, because a load has filled the model's own memory."""


class FlatOptimizer:
    """Put it in a state dict in place of the optimizer of a model that FSDP1 has wrapped.

    The optimizer's state must be scalars and one number for each element, as Adam's is.
    """

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._model = model
        self._optimizer = optimizer
        # These are the states that the last `state_dict` has made for parameters that had none.
        self._new_states: dict[torch.Tensor, dict[str, Any]] = {}

    def _fields(self, group: dict[str, Any], like: torch.Tensor) -> dict[str, Any]:
        """Returns the state that an optimizer of this kind gives to a small parameter."""
        probe = torch.nn.Parameter(like.new_zeros(_PROBE_ELEMENTS))
        probe.grad = torch.zeros_like(probe)
        settings = {key: value for key, value in group.items() if key != "param_names"}
        scratch = type(self._optimizer)([settings | {"params": [probe]}])  # type: ignore[call-arg]
        scratch.step()
        return dict(scratch.state[probe])

    def _state_of(self, piece: _Piece, fields: dict[str, Any]) -> dict[str, Any]:
        parameter = piece.optimized
        held = self._optimizer.state.get(parameter) or self._new_states.get(parameter)
        if not held:
            held = self._new_states[parameter] = {
                field: torch.zeros_like(parameter if _is_elementwise(value) else value)
                for field, value in fields.items()
            }
        state = {}
        for field, value in held.items():
            if _is_elementwise(fields[field]):
                state[field] = shardkeep.FlatShard(value[piece.within], piece.shape, piece.start)
            elif piece.local.numel():
                state[field] = value
        return state

    def state_dict(self) -> dict[str, Any]:
        self._new_states = {}
        pieces: dict[int, list[_Piece]] = {}
        for piece in _pieces(self._model):
            pieces.setdefault(id(piece.optimized), []).append(piece)
        states, groups = {}, []
        for group in self._optimizer.param_groups:
            if any(id(parameter) not in pieces for parameter in group["params"]):
                raise ValueError("the optimizer has a parameter that FSDP1 does not manage")
            own = [piece for parameter in group["params"] for piece in pieces[id(parameter)]]
            fields = self._fields(group, own[0].local) if own else {}
            for piece in own:
                if piece.optimized.requires_grad and fields:
                    states[piece.names[0]] = self._state_of(piece, fields)
            groups.append(group | {"params": [piece.names[0] for piece in own]})
        return {"state": states, "param_groups": groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.state.update(self._new_states)
        self._new_states = {}
        for group, saved in zip(self._optimizer.param_groups, state["param_groups"], strict=True):
            group.update({key: copy.copy(one) for key, one in saved.items() if key != "params"})


def _is_elementwise(value: Any) -> bool:
    if isinstance(value, torch.Tensor) and value.shape in ((), (_PROBE_ELEMENTS,)):
        return bool(value.ndim)
    raise ValueError("this optimizer keeps state that cannot be cut into flat ranges")
