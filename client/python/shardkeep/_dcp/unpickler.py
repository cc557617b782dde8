"""Unpickles the parts of DCP's checkpoints, under `weights_only`."""

import io
import pickle
from typing import Any

import torch

from shardkeep._state.value_codec import to_own_device

_DCP = "torch.distributed.checkpoint"
_PATHS = {"PosixPath", "PurePosixPath"}
# DCP's metadata is made of these names, by module. None of them runs code that a pickle chooses.
_METADATA_NAMES = {
    f"{_DCP}.metadata": {
        "BytesStorageMetadata",
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    },
    f"{_DCP}.filesystem": {"_StorageInfo"},
    "torch.distributed._shard.sharded_tensor.metadata": {"MEM_FORMAT_ENCODING", "TensorProperties"},
    "torch": {"Size", *(name for name, one in vars(torch).items() if type(one) is torch.dtype)},
    "torch.serialization": {"_get_layout"},
    "collections": {"OrderedDict"},
    "pathlib": _PATHS,
    "pathlib._local": _PATHS,
}


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _METADATA_NAMES.get(module, ()):
            raise pickle.UnpicklingError(
                f"its metadata names {module}.{name}, which weights_only=True does not admit. If "
                "you trust the checkpoint, load it with weights_only=False"
            )
        return super().find_class(module, name)


class Unpickler:
    """Applies `weights_only`. If that is None, it loads any object and lists the unsafe ones."""

    def __init__(self, weights_only: bool | None) -> None:
        self._weights_only = weights_only
        self.unsafe: dict[str, None] = {}

    def metadata(self, data: bytes) -> Any:
        if self._weights_only is None or self._weights_only:
            try:
                return _MetadataUnpickler(io.BytesIO(data)).load()
            except pickle.UnpicklingError:
                if self._weights_only:
                    raise
                self.unsafe["its metadata"] = None
        return pickle.loads(data)

    def value(self, name: str, data: bytes) -> Any:
        if self._weights_only is None or self._weights_only:
            try:
                return torch.load(io.BytesIO(data), to_own_device, weights_only=True)
            except pickle.UnpicklingError:
                if self._weights_only:
                    raise
                self.unsafe[f"'{name}'"] = None
        return torch.load(io.BytesIO(data), to_own_device, weights_only=False)
