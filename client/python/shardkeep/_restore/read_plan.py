"""Collects what a load must read, and the memory that it is read into."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from shardkeep import _native
from shardkeep._restore.read_request import ReadRequest
from shardkeep._restore.report import Cast
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._restore.stack_reader import StackReader
from shardkeep._restore.subclass_loader import SubclassLoader
from shardkeep._restore.subclass_recorder import SubclassRecorder
from shardkeep._state.keys import Path, dotted
from shardkeep._state.sharding import Sharded, is_addressable, same_bits, sharded_of
from shardkeep._state.subclasses import is_composite
from shardkeep._state.value_codec import dtype_name, dtype_named


@dataclass
class ReadPlan:
    # DCP's reader, unlike the library, converts no dtypes and unpickles tensor subclasses.
    uses_dcp_reader: bool = False
    requests: list[ReadRequest] = field(default_factory=list)
    casts: list[Cast] = field(default_factory=list)
    # A check refuses the load by raising. It may look only at early requests, and changes nothing.
    checks: list[Callable[[], object]] = field(default_factory=list)
    # Each pair is a shard that cannot be read into directly, and the buffer that is read instead.
    _staging_buffers: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    # This maps each piece of the target's memory to the first path that asked for it.
    _taken: dict[object, Path] = field(default_factory=dict)
    # A later path to the same memory is read into a buffer, which must turn out to be equal. Each
    # item has the first path, the later path, the shard and the buffer.
    _aliases: list[tuple[Path, Path, torch.Tensor, torch.Tensor]] = field(default_factory=list)
    # These steps complete the tensor subclasses. Each has its path, for error messages.
    _finishes: list[tuple[Path, Callable[[], None]]] = field(default_factory=list)

    def add_value(self, path: Path, node: Node | None) -> ReadRequest:
        self.requests.append(
            ReadRequest(path, node, early=node is not None and node.kind is Kind.VALUE)
        )
        return self.requests[-1]

    def add_tensor(self, path: Path, node: Node | None, tensor: Any, fresh: bool = False) -> None:
        """Requests a tensor. A `fresh` tensor was made for this load, and takes the saved class."""
        with _naming(path):
            sharded = sharded_of(dotted(path), tensor, loading=True)
            self.add_shards(path, node, sharded, fresh and len(sharded.shards) == 1)

    def add_shards(
        self, path: Path, node: Node | None, sharded: Sharded, fresh: bool = True
    ) -> None:
        if node is not None and node.grid is not None:
            return self._add_pieces(path, node, sharded, fresh)
        self.requests.append(ReadRequest(path, node, sharded))
        if node is None or node.kind is not Kind.TENSOR:
            sharded.shards = []
            return
        saved, wanted = dtype_named(node.dtype), sharded.dtype
        if saved != wanted and not self._reader_converts(saved, wanted):
            self.casts.append(Cast(node.name, node.dtype, dtype_name(wanted), None))
            sharded.dtype = saved
        sharded.shards = [
            (offsets, self._writable(path, local, sharded.dtype, fresh))
            for offsets, local in sharded.shards
        ]

    def merge_requests(self) -> None:
        """Joins the requests for one saved tensor, because a load can ask for each only once."""
        first: dict[Node, ReadRequest] = {}
        merged = []
        for request in self.requests:
            node, tensor = request.node, request.tensor
            earlier = first.setdefault(node, request) if node and tensor else request
            if earlier is request:
                merged.append(request)
                continue
            assert tensor is not None and earlier.tensor is not None
            if (tensor.dtype, *tensor.shape) != (earlier.tensor.dtype, *earlier.tensor.shape):
                raise ValueError(
                    f"'{dotted(request.path)}' is wanted in two dtypes or two shapes; give the "
                    "tensors that it fills one dtype, or load them one after the other"
                )
            earlier.tensor.shards += tensor.shards
        self.requests[:] = merged

    def _reader_converts(self, *dtypes: torch.dtype) -> bool:
        """Returns whether the reader casts among these dtypes. If it does not, PyTorch does."""
        return not self.uses_dcp_reader and all(map(_native.is_castable, map(dtype_name, dtypes)))

    def _add_pieces(self, path: Path, node: Node, sharded: Sharded, fresh: bool) -> None:
        if tuple(sharded.shape) != node.shape:
            shapes = f"{list(node.shape)}, and the target's is {list(sharded.shape)}"
            raise ValueError(f"Size mismatch: it was saved with shape {shapes}")
        reader, conversions = StackReader(node, self.add_value), set()
        for offsets, local in sharded.shards:
            loader = SubclassLoader(local, offsets, reader.sources(offsets, local.shape), fresh)
            self.checks.append(_naming(path)(loader.check))
            self._finishes.append((path, loader.finish))
            conversions.add(loader.conversion)
        self.casts += [Cast(node.name, *one, None) for one in conversions if one]
        for stack, boxes, early in reader.tensors_to_read():
            self.add_shards(stack.path, stack, boxes, fresh=False)
            self.requests[-1].early = early

    def _writable(
        self, path: Path, local: torch.Tensor, dtype: torch.dtype, fresh: bool
    ) -> torch.Tensor:
        """Returns the tensor to read into: `local` itself if that is possible, or else a buffer."""
        if local.is_meta:
            raise ValueError("its shard is on the meta device; give it memory first")
        first, addressable = path, is_addressable(local)
        if addressable and local.numel():
            memory = local.device, local.data_ptr(), local.dtype, local.shape, local.stride()
            first = self._taken.setdefault(memory, path)
        in_place = first == path and addressable and local.dtype == dtype
        # Only code in inference mode can write to a tensor that was made in that mode.
        in_place = in_place and not (self.uses_dcp_reader and local.is_inference())
        may_record = self.uses_dcp_reader and (fresh or is_composite(local))
        if in_place and not (may_record and local.is_contiguous()):
            return local
        buffer = local if in_place else torch.empty(local.shape, dtype=dtype, device="cpu")
        if first != path:
            self._aliases.append((first, path, local, buffer))
        elif may_record:
            recorder = SubclassRecorder.over(buffer)
            finish = functools.partial(self._load_recorded, path, local, recorder, buffer, fresh)
            self._finishes.append((path, finish))
            return recorder
        else:
            self._staging_buffers.append((local, buffer))
        return buffer

    def _load_recorded(
        self,
        path: Path,
        local: torch.Tensor,
        recorder: SubclassRecorder,
        buffer: torch.Tensor,
        fresh: bool,
    ) -> None:
        if sources := recorder.sources():
            loader = SubclassLoader(local, (0,) * local.ndim, sources, fresh)
            loader.check()
            loader.finish()
            if loader.conversion:
                self.casts.append(Cast(dotted(path), *loader.conversion, None))
        elif buffer is not local:
            with torch.inference_mode():
                local.copy_(buffer)

    def check(self) -> None:
        """Runs the checks that have not run yet. The early requests must have been read."""
        checks, self.checks = self.checks, []
        for check in checks:
            check()

    def finish(self) -> None:
        """Completes the tensors. All requests must have been read."""
        self.check()
        # Unlike no_grad, inference mode can also write to tensors that were made in inference mode.
        with torch.inference_mode():
            for local, buffer in self._staging_buffers:
                local.copy_(buffer)
        written = (
            shard
            for request in self.requests
            if request.tensor
            for _, shard in request.tensor.shards
        )
        torch.autograd.graph.increment_version([t for t in written if not t.is_inference()])
        for path, finish in self._finishes:
            with _naming(path):
                finish()
        for first, second, local, buffer in self._aliases:
            if not same_bits(local, buffer.to(local.dtype)):
                raise ValueError(
                    f"'{dotted(first)}' and '{dotted(second)}' are one tensor in the target, "
                    "but were saved with different values"
                )


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load '{dotted(path)}': {error}") from error
