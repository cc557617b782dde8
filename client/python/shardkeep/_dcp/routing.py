"""Examines a call's DCP arguments, and decides whether Shardkeep or DCP must make the call."""

import os
from dataclasses import dataclass
from typing import Any, cast

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import FileSystem

from shardkeep import _native
from shardkeep._dcp import buckets
from shardkeep._errors import warn
from shardkeep._runtime import locations, pending_saves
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
    # This is the URL of a bucket that DCP will reach through fsspec, with this reader or writer.
    url: str = ""
    storage: Any = None


def _is_stock(value: object, names: tuple[str, ...]) -> bool:
    """Returns whether `value` has exactly one of the named classes. A subclass may do anything."""
    kind = type(value)
    return kind.__name__ in names and kind.__module__.startswith(("torch.", "shardkeep."))


def _custom(value: object) -> str:
    return f"a {type(value).__qualname__}"


def route_of(path: PathLike) -> Route:
    """Returns the route that the text of `path` alone decides."""
    text = os.fsdecode(path)
    if not text:
        raise ValueError("the checkpoint's path is empty")
    given = os.fsencode(text)
    if _native.is_object_url(given):
        locations.refresh_settings()
        return Route(_native.clean_path(given))
    if text.lower().startswith("file:/"):
        return Route(_native.clean_path(given))
    scheme, separator, _ = text.partition("://")
    if separator and "/" not in scheme:
        return Route(needs_dcp=f"a {scheme}:// URL")
    return Route(given)


def native_path(path: PathLike) -> bytes:
    """Returns `path` as bytes, or raises ValueError if Shardkeep has no back end for it."""
    route = route_of(path)
    if route.needs_dcp:
        raise ValueError(f"this call needs a path, or an s3:// or gs:// URL, not {route.needs_dcp}")
    if _is_url(path) and buckets.has_fsspec_settings(route.path):
        raise ValueError(
            "this call cannot follow fsspec's settings for the bucket, as `save` would; give the "
            "server and the credentials in the environment instead"
        )
    return route.path


class LocalFolder:
    """Gives a storage reader or writer the two methods through which DCP names its folder."""

    path: PathLike

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        self.path = checkpoint_id or self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return not route_of(checkpoint_id).needs_dcp


def _location_of(storage: Any) -> PathLike | None:
    """Returns where a reader or writer points, or None if Shardkeep has no back end for that.

    fsspec removes the scheme from its path, so this asks for its protocol.
    """
    protocol = getattr(getattr(getattr(storage, "fs", None), "fs", None), "protocol", "file")
    protocols = (protocol,) if isinstance(protocol, str) else protocol
    path = getattr(storage, "path", None)
    if not isinstance(path, str | os.PathLike):
        return None
    if "file" in protocols:
        return path
    url = f"{protocols[0]}://{os.fspath(path).rpartition('://')[2]}"
    return url if _is_url(url) else None


def _is_url(path: PathLike) -> bool:
    return _native.is_object_url(os.fsencode(path))


def _route_of_bucket(url: str, storage: Any, is_load: bool) -> Route:
    if refusal := buckets.refusal_of_text(url):
        return Route(needs_dcp=refusal, url=url, storage=storage)
    route = route_of(url)
    if refusal := buckets.refusal_of_access(route.path, storage):
        return Route(needs_dcp=refusal, url=url, storage=storage)
    # fsspec keeps a doubled slash in the keys that it writes.
    if is_load and "//" in url.partition("://")[2] and buckets.dcp_can_reach(route.path):
        pending_saves.await_saves(route.path)
        if not _native.list_folder(route.path):
            return Route(needs_dcp="a URL with a doubled slash")
    route.needs_dcp = buckets.refusal_of_coordinator(route.path, is_load)
    return route


def _route(checkpoint_id: PathLike | None, storage: Any, names: tuple[str, ...]) -> Route:
    stored_at = _location_of(storage)
    if storage is not None and not _is_stock(storage, names):
        path = checkpoint_id or stored_at
        is_remote = stored_at is None and hasattr(getattr(storage, "fs", None), "fs")
        is_url = isinstance(path, str | os.PathLike) and _is_url(path)
        if is_url and names is _WRITERS and type(getattr(storage, "fs", None)) is FileSystem:
            raise ValueError(f"{_custom(storage)} would take the URL for a local folder")
        if is_url and not is_remote and hasattr(getattr(storage, "fs", None), "fs"):
            url = os.fsdecode(cast(PathLike, path))
            return Route(b"", _custom(storage), True, url, storage)
        is_local = isinstance(path, str | os.PathLike) and path and not (is_remote or is_url)
        return Route(
            route_of(cast(PathLike, path)).path if is_local else b"", _custom(storage), True
        )
    if checkpoint_id is not None and (checkpoint_id != "" or storage is None):
        stored_at = checkpoint_id
    elif storage is None:
        raise RuntimeError("give a checkpoint_id, or a storage writer or reader")
    if stored_at is None:
        return Route(needs_dcp=f"{_custom(storage)} that is not on a local path")
    if _is_url(stored_at):
        return _route_of_bucket(os.fsdecode(stored_at), storage, names is _READERS)
    return route_of(stored_at)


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
    if route.needs_dcp and is_stock and _native.look_at_manifest(route.path):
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
