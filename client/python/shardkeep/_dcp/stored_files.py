"""Lets DCP's reader open files through Shardkeep's back ends, so that a bucket needs no fsspec."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

from torch.distributed.checkpoint import FileSystemReader
from torch.distributed.checkpoint.filesystem import FileSystem

from shardkeep import _native

# DCP reads each tensor in several small steps, and each read from a bucket is a request.
_BUFFER_BYTES = 4 << 20


def read_file(path: bytes) -> bytes:
    file = _native.StoredFile(path)
    return file.read(0, file.size)


class _RawFile(io.RawIOBase):
    def __init__(self, path: bytes) -> None:
        self._file = _native.StoredFile(path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._file.size - self._position), 0)
        buffer[:size] = self._file.read(self._position, size) if size else b""
        self._position += size
        return size


class Bucket(FileSystem):
    @contextlib.contextmanager
    def create_stream(self, path: str | os.PathLike[str], mode: str) -> Iterator[io.IOBase]:
        with io.BufferedReader(_RawFile(os.fsencode(path)), _BUFFER_BYTES) as stream:
            yield stream


def dcp_reader(folder: bytes) -> FileSystemReader:
    """Returns DCP's reader for a path or a URL. pathlib leaves one slash after a URL's scheme."""
    reader = FileSystemReader(os.fsdecode(folder))
    if _native.is_object_url(folder):
        reader.fs = Bucket()
    return reader
