"""Pairs an optimizer's parameter groups with the saved ones, which may lack frozen parameters."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardkeep._errors import format_list
from shardkeep._restore.read_request import ReadRequest
from shardkeep._restore.saved_tree import Node
from shardkeep._state.dtensor_layout import layout_of
from shardkeep._state.keys import Key, Path, dotted


class Groups:
    """The `param_groups` of the optimizer at `path`. `requests` read the saved groups."""

    def __init__(
        self, own: list[Any], requests: list[ReadRequest], path: Path, allow_partial: bool
    ) -> None:
        # The load fills the target's own groups in place.
        self._own = [{**group, "params": list(group["params"])} for group in own]
        self._requests, self._path, self._allow_partial = requests, path, allow_partial
        self._frozen_names: set[str] = set()
        # These are the indexes of the groups that have only frozen parameters and were not saved.
        self._unsaved_groups: list[int] = []
        # If the positions differ, this maps each saved parameter's position to the optimizer's.
        self.renumbered: dict[Any, Any] = {}

    def check_names(self, stateless: list[str], trainable: list[str]) -> None:
        """Raises KeyError if the saved groups lack a trainable parameter.

        `stateless` has the names of the parameters with no saved state, and `trainable` those among
        them that are not frozen.
        """
        known = {name for ids in self._saved_ids() for name in ids}
        has_none = all(known.isdisjoint(group["params"]) for group in self._own)
        lacking = [name for name in (stateless if has_none else trainable) if name not in known]
        if lacking and not self._allow_partial:
            raise KeyError(
                f"the saved optimizer '{dotted(self._path)}' lacks {format_list(lacking)}"
            )
        self._frozen_names = set(stateless).difference(known, lacking)

    def check_positions(
        self,
        optimizer: Any,
        parameters: Mapping[Any, Any],
        templates: Mapping[Any, Any],
        states: Mapping[Key, Node],
    ) -> None:
        """Raises ValueError unless the saved positions can be paired with the parameters.

        `templates` maps each saved position to the parameter for which its state was laid out.
        """
        saved, own = self._saved_ids(), [group["params"] for group in self._own]
        sizes, own_sizes = list(map(len, saved)), list(map(len, own))
        trainable = [[one for one in ids if parameters[one].requires_grad] for ids in own]
        paired = [i for i in range(len(own)) if len(own) == len(saved) or trainable[i]]
        fitting = [
            own[i] if len(own[i]) == size else trainable[i]
            for i, size in zip(paired, sizes, strict=False)
        ]
        if len(paired) != len(saved) or list(map(len, fitting)) != sizes:
            if _has_stock_loader(optimizer):
                raise ValueError(
                    f"the saved optimizer '{dotted(self._path)}' has parameter groups of sizes "
                    f"{sizes}, and the target's have {own_sizes}. The target's groups may differ "
                    "only by frozen parameters that the saved ones lack"
                )
        elif sizes != own_sizes:
            self.renumbered = dict(zip(sum(saved, []), sum(fitting, []), strict=True))
            self._unsaved_groups = [i for i in range(len(own)) if i not in paired]
            self._check_renumbering(parameters, states)
        for one, template in templates.items():
            if not _are_alike(template, parameters[self.renumbered.get(one, one)]):
                raise self._mismatch(one)

    def _check_renumbering(self, parameters: Mapping[Any, Any], states: Mapping[Key, Node]) -> None:
        """Raises if the saved optimizer left out other parameters than the frozen ones."""
        saved_names = sum(self._saved_lists("param_names"), [])
        own_names = [name for group in self._own for name in group.get("param_names", ())]
        names = dict(zip(parameters, own_names, strict=False))
        for index, (saved, own) in enumerate(self.renumbered.items()):
            if (
                index < len(saved_names)
                and names.get(own, saved_names[index]) != saved_names[index]
            ):
                raise ValueError(
                    f"'{dotted(self._path)}' has state for '{saved_names[index]}' where the target "
                    f"trains '{names[own]}'; freeze the same parameters as when it was saved"
                )
            if saved in states and not _suits(states[saved], parameters[own]):
                raise self._mismatch(saved)

    def _mismatch(self, position: object) -> ValueError:
        return ValueError(
            f"the shapes in '{dotted(self._path)}' do not tell which parameter has state "
            f"{position}; build the optimizer from the same parameters as the saved one"
        )

    def completed(self, loaded: list[Any]) -> list[Any]:
        """Returns the loaded groups, with the frozen parameters that they lack added back."""
        for index in self._unsaved_groups:
            loaded.insert(index, dict(self._own[index]))
        for own, group in zip(self._own, loaded, strict=False):
            if self._allow_partial:
                group.update({key: value for key, value in own.items() if key not in group})
            if self.renumbered:
                group["params"] = own["params"]
                group.pop("param_names", None)
        for own in self._own:
            names = own["params"]
            if self._frozen_names.isdisjoint(names):
                continue
            host = next((one for one in loaded if not set(one["params"]).isdisjoint(names)), None)
            if host is None:
                loaded.append(own)
            else:
                listed = self._frozen_names.union(host["params"])
                first = [name for name in names if name in listed]
                host["params"] = list(dict.fromkeys([*first, *host["params"]]))
        return loaded

    def _saved_ids(self) -> list[list[Any]]:
        return self._saved_lists("params") or [group["params"] for group in self._own]

    def _saved_lists(self, field: str) -> list[list[Any]]:
        """Returns `field` of each saved group. Groups that hold a tensor were saved key by key."""
        lists: dict[Key, list[Any]] = {}
        for request in (one for one in self._requests if one.decode is not None):
            below = request.path[len(self._path) :]
            if below == ("param_groups",):
                return [list(group.get(field, ())) for group in request.value()]
            if below[0] == "param_groups" and below[2:] == (field,):
                lists[below[1]] = list(request.value())
        return [lists[index] for index in sorted(lists)]


def likely_parameters(parameters: Mapping[Any, Any], saved: Mapping[Key, Node]) -> dict[Any, Any]:
    """Guesses the parameter for each saved position from shapes, before the saved groups are read.

    The result is empty unless the saved optimizer may have been built without the frozen
    parameters.
    """
    trainable = dict(enumerate(one for one in parameters.values() if one.requires_grad))
    if len(trainable) == len(parameters):
        return {}
    positions = [key for key in saved if isinstance(key, int)]
    if any(one not in trainable for one in positions):
        return {}
    if all(trainable[one] is parameters.get(one) for one in positions):
        return {}

    def fit(candidates: Mapping[Any, Any]) -> tuple[int, int]:
        alike = (
            any(leaf.shape == candidates[one].shape for leaf in saved[one].leaves())
            for one in positions
        )
        return sum(alike), sum(candidates[one].requires_grad for one in positions)

    return trainable if fit(trainable) > fit(parameters) else dict(parameters)


def _suits(state: Node, parameter: torch.Tensor) -> bool:
    """Returns whether a tensor of `state` has the parameter's shape, even factored or flattened."""
    shapes = [leaf.shape for leaf in state.leaves() if leaf.shape]
    return not shapes or any(
        shape == (parameter.numel(),)
        or len(shape) == parameter.ndim
        and all(size in (1, full) for size, full in zip(shape, parameter.shape, strict=True))
        for shape in shapes
    )


def _are_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Returns whether state that was laid out for one of the parameters suits the other."""
    if isinstance(first, DTensor) and isinstance(second, DTensor):
        return layout_of(first) == layout_of(second)
    return not (isinstance(first, DTensor) or isinstance(second, DTensor))


def _has_stock_loader(optimizer: Any) -> bool:
    """Returns false if a custom loader or a hook might accept groups of other sizes."""
    is_stock = type(optimizer).load_state_dict is torch.optim.Optimizer.load_state_dict
    return is_stock and not getattr(optimizer, "_optimizer_load_state_dict_pre_hooks", None)


def same_settings(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> bool:
    """Returns whether two parameters of a flat state dict are in the same group.

    The parameters of one group repeat the very same objects as their settings.
    """
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)
