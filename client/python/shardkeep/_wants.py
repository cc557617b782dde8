"""What a load must read, and the memory that it is read into."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from shardkeep._containers import Path, dotted
from shardkeep._encode import OPT_IN
from shardkeep._report import Cast
from shardkeep._saved import Kind, Node
from shardkeep._shards import Sharded, is_addressable, sharded_of
from shardkeep._values import dtype_name, dtype_named

NATIVE_CASTS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


@dataclass(slots=True)
class Want:
    path: Path
    # None if the checkpoint lacks it.
    node: Node | None
    # None for a value.
    tensor: Sharded | None = None
    # Gives the value, once it has been read.
    decode: Callable[[], Any] | None = None

    def value(self) -> Any:
        assert self.decode is not None
        try:
            return self.decode()
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"'{dotted(self.path)}' is an object that weights_only=True does not admit. If you "
                f"trust the checkpoint, {OPT_IN}"
            ) from error


@dataclass
class Wants:
    # The dtypes among which the reader converts, and reports it.
    reader_casts: tuple[torch.dtype, ...] = NATIVE_CASTS
    all: list[Want] = field(default_factory=list)
    casts: list[Cast] = field(default_factory=list)
    # Pairs of a shard and the buffer that is read in its place.
    _detours: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    # The first path that wanted each piece of memory.
    _taken: dict[object, Path] = field(default_factory=dict)
    # For each later one: the two paths, the shard and the buffer that is read in its place.
    _aliases: list[tuple[Path, Path, torch.Tensor, torch.Tensor]] = field(default_factory=list)

    def add_value(self, path: Path, node: Node | None) -> Want:
        self.all.append(Want(path, node))
        return self.all[-1]

    def add_tensor(self, path: Path, node: Node | None, tensor: Any) -> None:
        try:
            self.add_shards(path, node, sharded_of(dotted(path), tensor, loading=True))
        except ValueError as error:
            raise ValueError(f"cannot load '{dotted(path)}': {error}") from error

    def add_shards(self, path: Path, node: Node | None, sharded: Sharded) -> None:
        self.all.append(Want(path, node, sharded))
        if node is None or node.kind is not Kind.TENSOR:
            sharded.shards = []
            return
        saved, wanted = dtype_named(node.dtype), sharded.dtype
        if saved != wanted and not (saved in self.reader_casts and wanted in self.reader_casts):
            self.casts.append(Cast(node.name, node.dtype, dtype_name(wanted), None))
            sharded.dtype = saved
        sharded.shards = [
            (offsets, self._writable(path, local, sharded.dtype))
            for offsets, local in sharded.shards
        ]

    def _writable(self, path: Path, local: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if local.is_meta:
            raise ValueError("its shard is on the meta device; give it memory first")
        first, addressable = path, is_addressable(local)
        if addressable and local.numel():
            memory = local.device, local.data_ptr(), local.dtype, local.shape, local.stride()
            first = self._taken.setdefault(memory, path)
        if first == path and addressable and local.dtype == dtype:
            return local
        buffer = torch.empty(local.shape, dtype=dtype, device="cpu")
        if first == path:
            self._detours.append((local, buffer))
        else:
            self._aliases.append((first, path, local, buffer))
        return buffer

    def settle(self) -> None:
        """Call it when all has been read."""
        # Unlike no_grad, this can also write to tensors that were made under it.
        with torch.inference_mode():
            for local, buffer in self._detours:
                local.copy_(buffer)
            for first, second, local, buffer in self._aliases:
                if not torch.equal(_bytes_of(local.cpu()), _bytes_of(buffer.to(local.dtype))):
                    raise ValueError(
                        f"'{dotted(first)}' and '{dotted(second)}' are one tensor in the target, "
                        "but were saved with different values"
                    )
        written = (shard for want in self.all if want.tensor for _, shard in want.tensor.shards)
        torch.autograd.graph.increment_version([t for t in written if not t.is_inference()])


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
