"""What a load tells its caller."""

from dataclasses import dataclass
from typing import NamedTuple


class Cast(NamedTuple):
    name: str
    saved: str
    loaded: str
    # How many of this rank's finite elements became infinite, where that was counted.
    overflows: int | None

    def __str__(self) -> str:
        return f"'{self.name}' from {self.saved} to {self.loaded}"


@dataclass
class LoadReport:
    """This rank's view. The names are paths joined by dots."""

    path: str
    step: int | None
    loaded: list[str]
    # In the target and not in the checkpoint, which only a partial load admits.
    missing: list[str]
    # In the checkpoint and not in the target.
    unused: list[str]
    cast: list[Cast]
    warnings: list[str]
    # Differs between any two saves, even to one path. Empty for other formats than Shardkeep's.
    id: str = ""
    # False if tensors that were finite hold NaNs or infinities, and None if that is unknown.
    clean: bool | None = None
