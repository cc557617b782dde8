"""Defines the report that a load returns."""

from dataclasses import dataclass
from typing import NamedTuple


class Cast(NamedTuple):
    """Records that the tensor `name` was converted from the dtype `saved` to the dtype `loaded`."""

    name: str
    saved: str
    loaded: str
    # This counts the rank's finite elements that became infinite. It is None if they were not
    # counted.
    overflows: int | None

    def __str__(self) -> str:
        return f"'{self.name}' from {self.saved} to {self.loaded}"


class Operation(NamedTuple):
    """Records what a `Surgery` did to fill the target's `name` from the saved keys `sources`."""

    name: str
    # This is "renamed", "resized" or "composed".
    kind: str
    sources: list[str]
    # Only the kind "resized" has these two shapes.
    saved_shape: tuple[int, ...] | None = None
    loaded_shape: tuple[int, ...] | None = None


@dataclass
class LoadReport:
    """Describes what a load did on this rank. Keys are given as dotted names, such as "model.bias".

    Attributes:
        path: The checkpoint's folder.
        step: The checkpoint's training step, or None.
        loaded: The keys that were loaded.
        missing: The keys of the state dict that the checkpoint lacks. Only a partial load has any.
        unused: The keys of the checkpoint that were not asked for.
        cast: The tensors whose dtype was converted.
        warnings: The texts of the warnings that the load has given.
        id: Differs between any two saves, even to one path. It is empty unless Shardkeep wrote the
            checkpoint.
        clean: False if tensors that were finite hold NaNs or infinities, and None if that is
            unknown.
        surgery: What the load's `surgery` did. `loaded` and `unused` have the saved names.
        bytes_read: The bytes that this rank read from storage, for itself or for other ranks. It is
            0 for a checkpoint in DCP's format.
        bytes_from_peers: The bytes that this rank got from other ranks.
        bytes_from_node: The bytes that this rank read from its own node's copy in the memory tier.
        level: "durable", or for a checkpoint that is only in the memory tier, "local" or
            "replicated".
    """

    path: str
    step: int | None
    loaded: list[str]
    missing: list[str]
    unused: list[str]
    cast: list[Cast]
    warnings: list[str]
    id: str = ""
    clean: bool | None = None
    surgery: tuple[Operation, ...] = ()
    bytes_read: int = 0
    bytes_from_peers: int = 0
    bytes_from_node: int = 0
    level: str = "durable"
