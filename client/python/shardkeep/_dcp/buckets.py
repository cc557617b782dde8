"""Decides whether a call on an s3:// or gs:// URL must still be made by DCP, through fsspec."""

import importlib.util
import os
from typing import Any

from shardkeep import _native
from shardkeep._errors import CheckpointError
from shardkeep._runtime import locations
from shardkeep._runtime.calls import Call
from shardkeep._runtime.connection import connection_of

# For each scheme: the package through which DCP reaches it, and its names in fsspec's settings.
_FSSPEC = {b"s3": ("s3fs", ("s3", "s3a")), b"gs": ("gcsfs", ("gs", "gcs"))}


def has_fsspec_settings(url: bytes) -> bool:
    """Returns whether fsspec may take `url` to another server or account than Shardkeep would."""
    if not dcp_can_reach(url):
        return False
    settings = importlib.import_module("fsspec.config").conf
    return any(settings.get(protocol) for protocol in _FSSPEC[url[:2]][1])


def refusal_of_text(url: str) -> str:
    """Names the part of a URL that only DCP can handle, or returns an empty string."""
    choice = os.environ.get("SHARDKEEP_URLS", "").strip().lower() or "native"
    if choice not in ("native", "dcp"):
        raise ValueError(f"SHARDKEEP_URLS is {choice!r}, and must be 'native' or 'dcp'")
    if choice == "dcp":
        return "SHARDKEEP_URLS=dcp"
    if "?" in url or "::" in url or "://arn:" in url:
        return "a URL with options or an ARN"
    return ""


def dcp_can_reach(url: bytes) -> bool:
    return importlib.util.find_spec(_FSSPEC[url[:2]][0]) is not None


def refusal_of_access(url: bytes, storage: Any) -> str:
    """Names the options or credentials that Shardkeep cannot use, or returns an empty string.

    If DCP could not make the call either, Shardkeep goes on, and its own error names the cause.
    """
    if not dcp_can_reach(url):
        return ""
    if getattr(getattr(getattr(storage, "fs", None), "fs", None), "storage_options", None):
        return "a reader or writer with fsspec's storage options"
    if has_fsspec_settings(url):
        return "a bucket for which fsspec has settings"
    try:
        _native.check_bucket_support(url)
    except CheckpointError as error:
        if error.code == "UNAUTHENTICATED":
            return f"this bucket ({error.message})"
    return ""


def refusal_of_coordinator(url: bytes, is_load: bool) -> str:
    """Says why the job's coordinator cannot serve `url`, or returns an empty string."""
    group = Call.current().group
    is_deployed = bool(os.environ.get("SHARDKEEP_ADDRESS"))
    if not is_deployed:
        late = ", ".join(locations.redirections_since(connection_of(group).storage_settings))
        if late and not dcp_can_reach(url):
            raise ValueError(
                f"set {late} before the job's first call, which starts its coordinator"
            )
        return late and f"a bucket whose settings ({late}) came after the job's first call"
    if (is_load and not group.ranks) or not dcp_can_reach(url):
        return ""
    refusal = connection_of(group).connect().refusal_of(url)
    return refusal and f"a bucket that the coordinator refuses ({refusal})"


def read_as_dcp_would(url: str, storage: Any, name: str, size: int | None = None) -> bytes | None:
    """Returns the first `size` bytes of a file in the folder `url`, or None if it is absent."""
    file_system = getattr(getattr(storage, "fs", None), "fs", None)
    if file_system is None:
        file_system, url = importlib.import_module("fsspec.core").url_to_fs(url)
    try:
        return bytes(file_system.cat_file(f"{url.rstrip('/')}/{name}", end=size))
    except FileNotFoundError:
        return None
