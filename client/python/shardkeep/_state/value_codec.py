"""Encodes and decodes the leaves that are not tensors. docs/reference/format.md has the tags."""

import functools
import io
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PosixPath, PurePosixPath
from typing import Any

import numpy as np
import torch

from shardkeep._native import Blob, Marked
from shardkeep._state.containers import new_mapping, new_sequence
from shardkeep._state.keys import PACKED, decode_key, is_utf8

PAIRS = "pairs"
COLUMNS = "columns"
_PICKLED = "torch.save"


@dataclass(frozen=True)
class PlannerBytes:
    """A value that a custom save planner has encoded, and that only its load planner can decode."""

    data: bytes


def _to_npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _from_npy(data: bytes) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)


def _from_stream(saved: tuple[bytes, int]) -> io.BytesIO:
    stream = io.BytesIO(saved[0])
    stream.seek(saved[1])
    return stream


def _from_generator(saved: tuple[str, bytes]) -> torch.Generator:
    state = torch.frombuffer(bytearray(saved[1]), dtype=torch.uint8)
    return torch.Generator(saved[0]).set_state(state)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"PyTorch {torch.__version__} has no dtype {name}")
    return dtype


_Convert = Callable[[Any], Any]
# Each type has a tag, a function that encodes it and a function that decodes it.
_CODECS: dict[type, tuple[str, _Convert, _Convert]] = {
    complex: ("complex", lambda z: (z.real, z.imag), lambda parts: complex(*parts)),
    range: ("range", lambda r: (r.start, r.stop, r.step), lambda parts: range(*parts)),
    bytearray: ("bytearray", bytes, bytearray),
    str: (
        "str",
        lambda text: text.encode(errors="surrogatepass"),
        lambda data: data.decode(errors="surrogatepass"),
    ),
    io.BytesIO: (
        "BytesIO",
        lambda stream: (stream.getvalue(), stream.tell()),
        _from_stream,
    ),
    PosixPath: ("Path", os.fsencode, lambda data: PosixPath(os.fsdecode(data))),
    PurePosixPath: ("PurePath", os.fsencode, lambda data: PurePosixPath(os.fsdecode(data))),
    PlannerBytes: ("planner", lambda one: one.data, PlannerBytes),
    torch.Size: ("torch.Size", tuple, torch.Size),
    torch.dtype: ("torch.dtype", dtype_name, dtype_named),
    torch.device: ("torch.device", str, torch.device),
    torch.Generator: (
        "torch.Generator",
        lambda one: (str(one.device), one.get_state().numpy().tobytes()),
        _from_generator,
    ),
    np.ndarray: ("numpy.ndarray", _to_npy, _from_npy),
    np.generic: ("numpy.generic", _to_npy, lambda data: _from_npy(data)[()]),
}
_DECODERS: dict[str, _Convert] = {tag: decoder for tag, _, decoder in _CODECS.values()}
_DECODERS |= {
    "set": set,
    "frozenset": frozenset,
    COLUMNS: lambda both: dict(zip(*both, strict=True)),
}
_NATIVE = (type(None), bool, int, float, bytes)
_DECODED = frozenset((*_NATIVE, str))

NOT_PLAIN = object()


def encode_plain(value: Any) -> object:
    """Returns the native form of a leaf that needs no pickle, or else NOT_PLAIN."""
    kind = type(value)
    if kind in _NATIVE or (kind is str and is_utf8(value)):
        return value
    if isinstance(value, np.generic):
        kind = np.generic
    if kind not in _CODECS:
        return NOT_PLAIN
    if kind in (np.ndarray, np.generic) and (value.dtype.hasobject or value.dtype.isbuiltin == 2):
        return NOT_PLAIN
    tag, encoder, _ = _CODECS[kind]
    return Marked(encoder(value), tag)


def encode_pickled(value: object) -> tuple[Marked, bool]:
    """Returns the pickled value, and whether it would load under weights_only=True."""
    file = io.BytesIO()
    torch.save(value, file)
    tree = Marked(Blob(file.getvalue()), _PICKLED)
    try:
        decode(tree, weights_only=True)
    except pickle.UnpicklingError:
        return tree, False
    return tree, True


def decode(tree: Any, weights_only: bool = True) -> Any:
    """Rebuilds a Python value. Raises UnpicklingError for an object that `weights_only` refuses."""
    if type(tree) in _DECODED:
        return tree
    tag = ""
    if isinstance(tree, Marked):
        tag, tree = tree.tag, tree.value
    if isinstance(tree, Blob):
        if tag != _PICKLED:
            return tree.data
        return torch.load(io.BytesIO(tree.data), to_own_device, weights_only=weights_only)
    if isinstance(tree, dict) and PACKED in tree:
        (pack,) = tree[PACKED].values()
        return new_mapping(tag, decode(pack, weights_only))
    if isinstance(tree, dict):
        items = {decode_key(key): decode(child, weights_only) for key, child in tree.items()}
        return new_mapping(tag, items)
    if isinstance(tree, list | tuple):
        tree = type(tree)(decode(item, weights_only) for item in tree)
        if tag.startswith(PAIRS):
            return new_mapping(tag.partition(" ")[2], dict(tree))
        tree = new_sequence(tag, tree)
    return _DECODERS[tag](tree) if tag in _DECODERS else tree


class _OwnDevice(dict[str, str]):
    """A `map_location` for torch.load, which refuses a plain function for a tensor subclass."""

    def get(self, location: object, _: object = None) -> str:
        # The saver's GPU is another rank's, and touching it would create a context there.
        return "cuda" if str(location).startswith("cuda") and torch.cuda.is_available() else "cpu"


to_own_device = _OwnDevice()
