"""Checks a folder's file system type and mount options, from the kernel's table of mounts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from shardkeep._doctor.finding import Finding

_CLUSTER_ADVICE = "Save to the cluster's shared file system."
_OBJECT_STORES = re.compile(r"mountpoint-s3|s3fs|gcsfuse|goofys|rclone|blobfuse")


def check(folder: Path) -> Iterator[Finding]:
    source, kind, options = _mount_of(folder)

    def warning(text: str, advice: str) -> Finding:
        return Finding("file system", "warning", f"{folder} {text}", advice)

    yield Finding("file system", "ok", f"{folder} is on {kind}.")
    if kind in ("tmpfs", "ramfs"):
        yield warning("is in memory, so a restart of the host loses it.", _CLUSTER_ADVICE)
    elif kind == "overlay":
        yield warning("is in a container's own layer, which goes with it.", "Mount a volume there.")
    elif kind.startswith("fuse") and _OBJECT_STORES.search(f"{kind} {source}"):
        text = f"{folder} is an object store's mount, which cannot rename a file atomically."
        yield Finding("file system", "failure", text, _CLUSTER_ADVICE)
    if "nocto" in options:
        text = "is mounted with nocto, so a host may not see what another has written."
        yield warning(text, "Mount it without that option.")
    if kind.startswith("nfs") and {"soft", "softerr"} & options:
        yield warning("is a soft mount, so a slow server fails a save.", "Mount it with `hard`.")


def _mount_of(folder: Path) -> tuple[str, str, set[str]]:
    """Returns the source, the type and the options of the mount that holds `folder`."""
    found, depth = ("", "an unknown file system", set[str]()), 0
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        source, place, kind, options = (_unescaped(field) for field in line.split(b" ")[:4])
        if folder.is_relative_to(place) and len(place) >= depth:
            found, depth = (source, kind, set(options.split(","))), len(place)
    return found


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
