"""Examines a call's DCP arguments, and decides whether Shardkeep or DCP must make the call."""

import os
from dataclasses import dataclass
from typing import Any, cast

import torch.distributed.checkpoint as dcp

from shardkeep import _native
from shardkeep._errors import warn
from shardkeep._torch_compat import is_default_stager

PathLike = str | os.PathLike[str]

_WRITERS = ("FileSystemWriter", "FsspecWriter", "ShardkeepWriter")
_READERS = ("FileSystemReader", "FsspecReader", "HuggingFaceStorageReader", "ShardkeepReader")


@dataclass
class Route:
    """Says where a call's checkpoint is, and whether the call must be passed on to DCP."""

    path: bytes = b""
    # This names the argument that only DCP can handle. It is empty if Shardkeep makes the call.
    needs_dcp: str = ""
    # This is true if only DCP can use the storage object. `path` is then a guess, and may be empty.
    custom_storage: bool = False


def _is_stock(value: object, names: tuple[str, ...]) -> bool:
    """Returns whether `value` has exactly one of the named classes. A subclass may do anything."""
    kind = type(value)
    return kind.__name__ in names and kind.__module__.startswith(("torch.", "shardkeep."))


def _custom(value: object) -> str:
    return f"a {type(value).__qualname__}"


def local_path(path: PathLike) -> Route:
    text = os.fsdecode(path)
    if not text:
        raise ValueError("the checkpoint's path is empty")
    scheme, separator, _ = text.partition("://")
    if text.lower().startswith("file:/"):
        return Route(_native.clean_path(os.fsencode(text)))
    if separator and "/" not in scheme:
        return Route(needs_dcp=f"a {scheme}:// URL")
    return Route(os.fsencode(text))


def only_local(path: PathLike) -> bytes:
    """Returns `path` as bytes, or raises ValueError if it is not on a mounted file system."""
    route = local_path(path)
    if route.needs_dcp:
        raise ValueError(f"this call needs a path on a mounted file system, not {route.needs_dcp}")
    return route.path


class LocalFolder:
    """Gives a storage reader or writer the two methods through which DCP names its folder."""

    path: PathLike

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        self.path = checkpoint_id or self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return not local_path(checkpoint_id).needs_dcp


def _is_on_local_disk(storage: Any) -> bool:
    """Asks the storage object for its protocol, because fsspec removes the scheme from its path."""
    protocol = getattr(getattr(getattr(storage, "fs", None), "fs", None), "protocol", "file")
    return "file" in ((protocol,) if isinstance(protocol, str) else protocol)


def _route(checkpoint_id: PathLike | None, storage: Any, names: tuple[str, ...]) -> Route:
    if storage is not None and not _is_stock(storage, names):
        path = checkpoint_id or getattr(storage, "path", None)
        is_local = path and isinstance(path, str | os.PathLike) and _is_on_local_disk(storage)
        return Route(
            local_path(cast(PathLike, path)).path if is_local else b"", _custom(storage), True
        )
    if checkpoint_id is not None and (checkpoint_id != "" or storage is None):
        return local_path(checkpoint_id)
    if storage is None:
        raise RuntimeError("give a checkpoint_id, or a storage writer or reader")
    if not _is_on_local_disk(storage):
        return Route(needs_dcp=f"{_custom(storage)} that is not on a local path")
    return local_path(storage.path)


def for_save(checkpoint_id: PathLike | None, writer: Any, stager: Any) -> Route:
    route = _route(checkpoint_id, writer, _WRITERS)
    if route.needs_dcp:
        return route
    if getattr(getattr(writer, "transforms", None), "extensions", None):
        route.needs_dcp = "a writer with extensions"
    elif stager is not None and stager is not writer and not is_default_stager(stager):
        route.needs_dcp = _custom(stager)
    return route


def is_custom_planner(planner: Any) -> bool:
    return planner is not None and type(planner) is not dcp.DefaultSavePlanner


def without_collectives(route: Route, world_size: int) -> None:
    """Routes a save with use_collectives=False to DCP if the job has several ranks.

    In that mode each rank saves alone and later loads its own copies, which a coordinator cannot
    offer.
    """
    if world_size > 1:
        route.needs_dcp = route.needs_dcp or "use_collectives=False"
    is_stock = route.path and not route.custom_storage
    if route.needs_dcp and is_stock and os.path.exists(os.path.join(route.path, b".metadata")):
        raise FileExistsError(
            f"{os.fsdecode(route.path)} has a checkpoint that would hide one saved with "
            "use_collectives=False"
        )


def for_load(checkpoint_id: PathLike | None, reader: Any, planner: Any) -> Route:
    route = _route(checkpoint_id, reader, _READERS)
    if not route.needs_dcp and planner is not None and type(planner) is not dcp.DefaultLoadPlanner:
        route.needs_dcp = _custom(planner)
    return route


_warned: set[tuple[str, str]] = set()


def warn_of_fallback(verb: str, route: Route) -> None:
    if (verb, route.needs_dcp) not in _warned:
        _warned.add((verb, route.needs_dcp))
        warn(
            [
                f"{route.needs_dcp} needs torch.distributed.checkpoint, which will {verb} in "
                "Shardkeep's place, at its own speed and without Shardkeep's guarantees"
            ]
        )
