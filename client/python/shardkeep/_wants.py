"""What a load must read, and the memory that it is read into."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from shardkeep._catcher import Catcher
from shardkeep._containers import Path, dotted
from shardkeep._encode import OPT_IN
from shardkeep._refit import Refit
from shardkeep._report import Cast
from shardkeep._saved import Kind, Node
from shardkeep._shards import Sharded, is_addressable, same_bits, sharded_of
from shardkeep._stacks import StackReader
from shardkeep._subclass import is_composite
from shardkeep._values import dtype_name, dtype_named

NATIVE_CASTS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_UNDECODED = object()


@dataclass(slots=True)
class Want:
    path: Path
    # None if the checkpoint lacks it.
    node: Node | None
    # None for a value.
    tensor: Sharded | None = None
    # Gives the value, once it has been read.
    decode: Callable[[], Any] | None = None
    # Wants.check needs it, and reading it changes nothing in the target.
    early: bool = False
    # The load goes on if weights_only does not admit it.
    optional: bool = False
    _value: Any = _UNDECODED

    def value(self) -> Any:
        """Every call gives the same object."""
        assert self.decode is not None
        try:
            self._value = self.decode() if self._value is _UNDECODED else self._value
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(
                f"'{dotted(self.path)}' is an object that weights_only=True does not admit. If you "
                f"trust the checkpoint, {OPT_IN}"
            ) from error
        return self._value


@dataclass
class Wants:
    # The dtypes among which the reader converts, and reports it. DCP's reader has none.
    reader_casts: tuple[torch.dtype, ...] = NATIVE_CASTS
    all: list[Want] = field(default_factory=list)
    casts: list[Cast] = field(default_factory=list)
    # Each may refuse the load by raising. They look only at the early wants, and change nothing.
    checks: list[Callable[[], object]] = field(default_factory=list)
    # Pairs of a shard and the buffer that is read in its place.
    _detours: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    # The first path that wanted each piece of memory.
    _taken: dict[object, Path] = field(default_factory=dict)
    # For each later one: the two paths, the shard and the buffer that is read in its place.
    _aliases: list[tuple[Path, Path, torch.Tensor, torch.Tensor]] = field(default_factory=list)
    # The steps that complete tensor subclasses, each with its path.
    _finishes: list[tuple[Path, Callable[[], None]]] = field(default_factory=list)

    def add_value(self, path: Path, node: Node | None) -> Want:
        self.all.append(Want(path, node, early=node is not None and node.kind is Kind.VALUE))
        return self.all[-1]

    def add_tensor(self, path: Path, node: Node | None, tensor: Any, fresh: bool = False) -> None:
        """A `fresh` tensor was made for this load, and turns into the subclass that was saved."""
        with _naming(path):
            sharded = sharded_of(dotted(path), tensor, loading=True)
            self.add_shards(path, node, sharded, fresh and len(sharded.shards) == 1)

    def add_shards(
        self, path: Path, node: Node | None, sharded: Sharded, fresh: bool = True
    ) -> None:
        if node is not None and node.grid is not None:
            return self._add_pieces(path, node, sharded, fresh)
        self.all.append(Want(path, node, sharded))
        if node is None or node.kind is not Kind.TENSOR:
            sharded.shards = []
            return
        saved, wanted = dtype_named(node.dtype), sharded.dtype
        if saved != wanted and not (saved in self.reader_casts and wanted in self.reader_casts):
            self.casts.append(Cast(node.name, node.dtype, dtype_name(wanted), None))
            sharded.dtype = saved
        sharded.shards = [
            (offsets, self._writable(path, local, sharded.dtype, fresh))
            for offsets, local in sharded.shards
        ]

    def _add_pieces(self, path: Path, node: Node, sharded: Sharded, fresh: bool) -> None:
        if tuple(sharded.shape) != node.shape:
            shapes = f"{list(node.shape)}, and the target's is {list(sharded.shape)}"
            raise ValueError(f"Size mismatch: it was saved with shape {shapes}")
        reader, conversions = StackReader(self, node), set()
        for offsets, local in sharded.shards:
            refit = Refit(local, offsets, reader.sources(offsets, local.shape), fresh)
            self.checks.append(_naming(path)(refit.check))
            self._finishes.append((path, refit.finish))
            conversions.add(refit.conversion)
        self.casts += [Cast(node.name, *one, None) for one in conversions if one]
        reader.close()

    def _writable(
        self, path: Path, local: torch.Tensor, dtype: torch.dtype, fresh: bool
    ) -> torch.Tensor:
        if local.is_meta:
            raise ValueError("its shard is on the meta device; give it memory first")
        first, addressable = path, is_addressable(local)
        if addressable and local.numel():
            memory = local.device, local.data_ptr(), local.dtype, local.shape, local.stride()
            first = self._taken.setdefault(memory, path)
        in_place = first == path and addressable and local.dtype == dtype
        by_dcp = not self.reader_casts
        # Only code in inference mode can write to a tensor that was made in that mode.
        in_place = in_place and not (by_dcp and local.is_inference())
        may_catch = by_dcp and (fresh or is_composite(local))
        if in_place and not (may_catch and local.is_contiguous()):
            return local
        buffer = local if in_place else torch.empty(local.shape, dtype=dtype, device="cpu")
        if first != path:
            self._aliases.append((first, path, local, buffer))
        elif may_catch:
            catcher = Catcher.over(buffer)
            finish = functools.partial(self._take_catch, path, local, catcher, buffer, fresh)
            self._finishes.append((path, finish))
            return catcher
        else:
            self._detours.append((local, buffer))
        return buffer

    def _take_catch(
        self, path: Path, local: torch.Tensor, catcher: Catcher, buffer: torch.Tensor, fresh: bool
    ) -> None:
        if sources := catcher.sources():
            refit = Refit(local, (0,) * local.ndim, sources, fresh)
            refit.check()
            refit.finish()
            if refit.conversion:
                self.casts.append(Cast(dotted(path), *refit.conversion, None))
        elif buffer is not local:
            with torch.inference_mode():
                local.copy_(buffer)

    def check(self) -> None:
        """Call it when the early wants have been read, so that a refusal comes before the rest."""
        checks, self.checks = self.checks, []
        for check in checks:
            check()

    def settle(self) -> None:
        """Call it when all has been read."""
        self.check()
        # Unlike no_grad, this can also write to tensors that were made under it.
        with torch.inference_mode():
            for local, buffer in self._detours:
                local.copy_(buffer)
        written = (shard for want in self.all if want.tensor for _, shard in want.tensor.shards)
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
