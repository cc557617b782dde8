"""Fills one local tensor from the saved pieces of a tensor subclass."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

from shardkeep._state import subclass_resharding, subclasses
from shardkeep._state.class_names import class_name
from shardkeep._state.dtensor_layout import Dims
from shardkeep._state.sharding import region, same_bits
from shardkeep._state.stacks import PLAIN


class SavedPiece(NamedTuple):
    """One saved piece of a tensor subclass, with the means to read it."""

    piece: subclass_resharding.Piece
    # This is the name of the piece's class, or "" for a plain tensor.
    kind: str
    dtypes: Mapping[str, torch.dtype]
    # This function may be called only after the load has read its values.
    recipe: Callable[[], subclasses.Recipe]
    # `read(name, offsets, into, early)` requests a box of the inner tensor `name`. `early` is true
    # if `SubclassLoader.check` needs the result.
    read: Callable[[str, Dims, torch.Tensor, bool], None]


class SubclassLoader:
    """Loads one local tensor from the saved pieces that overlap it.

    The constructor requests the reads. Only those reads and `finish` change `local`. A `fresh`
    local tensor was made for this load, and takes whichever class was saved.
    """

    def __init__(
        self, local: torch.Tensor, offsets: Dims, sources: list[SavedPiece], fresh: bool
    ) -> None:
        self._local, self._offsets, self._sizes = local, offsets, tuple(local.shape)
        self._sources, self._fresh = sources, fresh
        self._device = local.device
        self._inner: dict[str, torch.Tensor] = {}
        # Several pieces may each have a copy of one part, such as a lookup table. Each item has
        # that part's name, its place in the target, and the copies.
        self._shared: list[tuple[str, torch.Tensor, list[torch.Tensor]]] = []
        self._whole: list[dict[str, torch.Tensor]] = []
        kinds = {source.kind for source in sources}
        own = class_name(type(local)) if subclasses.is_composite(local) else ""
        self._exact = "" not in kinds and len(kinds) == 1 and (fresh or kinds == {own})
        # If the load converts between classes, this names the saved class and the target's.
        self.conversion: tuple[str, str] | None = None
        for kind in kinds - {""}:
            subclasses.find_class(kind)
        if self._exact:
            self._plan_exact()
            return
        if others := sorted(kinds - {own}):
            plain = "a plain tensor"
            self.conversion = others[-1].partition(" ")[2] or plain, own.partition(" ")[2] or plain
        self._whole = list(map(_read_whole, sources))

    def _plan_exact(self) -> None:
        first = self._sources[0]
        wanted = {} if self._fresh else subclass_resharding.shapes_of(self._local)
        if not self._fresh:
            self._inner = {k: one.detach() for k, one in subclasses.leaves(self._local).items()}
        for source in self._sources:
            if source.dtypes.keys() != (wanted or first.dtypes).keys():
                raise ValueError(
                    f"it was saved with the inner tensors {sorted(source.dtypes)}, and the target "
                    f"has {sorted(wanted or first.dtypes)}"
                )
        if self._fresh and not self._local.is_cpu:
            # The subclass will replace this tensor, so its device memory is freed now. Host memory
            # that is never written to costs nothing.
            self._local.untyped_storage().resize_(0)
        for name in first.dtypes:
            self._plan_inner(name, wanted)

    def _plan_inner(self, name: str, wanted: subclass_resharding.Shapes) -> None:
        readers: dict[tuple[Dims, Dims], list[tuple[SavedPiece, Dims]]] = {}
        for source in self._sources:
            try:
                shape, move = subclass_resharding.move(
                    source.piece, name, self._offsets, self._sizes, wanted
                )
            except ValueError as error:
                raise self._bad_cut(str(error)) from None
            if name not in self._inner:
                dtype = source.dtypes[name]
                self._inner[name] = torch.empty(shape, dtype=dtype, device=self._device)
            if shape != self._inner[name].shape:
                raise ValueError(
                    f"its saved blocks give the inner tensor '{name}' the shape {list(shape)}, and "
                    f"the target's is {list(self._inner[name].shape)}; use the saved block size"
                )
            readers.setdefault((move.destination, move.sizes), []).append((source, move.source))
        for box, alike in readers.items():
            place = region(self._inner[name], *box)
            several = len(alike) > 1
            copies = [torch.empty_like(place, device="cpu") for _ in alike] if several else [place]
            for (source, start), copy in zip(alike, copies, strict=True):
                source.read(name, start, copy, several)
            if several:
                self._shared.append((name, place, copies))

    def _bad_cut(self, reason: str) -> ValueError:
        first = self._sources[0]
        return ValueError(
            f"it is a {first.kind.partition(' ')[2]} that was saved in pieces of shape "
            f"{list(first.piece.sizes)}, which cannot give the piece of shape {list(self._sizes)} "
            f"at {list(self._offsets)}: {reason}. Load it with the layout that saved it, or with "
            "one that keeps its blocks whole"
        )

    def check(self) -> None:
        """Raises if the pieces do not fit together. The early requests must have been read."""
        recipes = [source.recipe() for source in self._sources if source.kind]
        for name, _, copies in self._shared:
            if not all(same_bits(copies[0], copy) for copy in copies[1:]):
                raise self._bad_cut(f"each of them has its own '{name}'")
        if self._exact and self._fresh:
            subclasses.build(recipes[0], self._inner, self._sizes)

    def finish(self) -> None:
        if not self._exact:
            self._convert()
            return
        with torch.inference_mode():
            for _, place, copies in self._shared:
                place.copy_(copies[0])
        first, local = self._sources[0], self._local
        if self._fresh:
            built = subclasses.build(first.recipe(), self._inner, self._sizes)
            if isinstance(local, torch.nn.Parameter):
                built = torch.nn.Parameter(built, local.requires_grad)
            torch.utils.swap_tensors(local, built)
            return
        same_cut = first.piece.sizes == self._sizes
        inner = self._inner
        if not same_cut:
            inner = {k: one.new_ones(()).expand(first.piece.shapes[k]) for k, one in inner.items()}
        saved = subclasses.build(first.recipe(), inner, first.piece.sizes)
        subclasses.adopt_settings(local, saved, same_cut)

    def _convert(self) -> None:
        values = torch.empty(self._sizes, dtype=self._local.dtype, device="cpu")
        wanted = subclass_resharding.Piece(self._offsets, self._sizes, {}, {})
        for source, inner in zip(self._sources, self._whole, strict=True):
            piece = source.piece
            held = inner[PLAIN] if not source.kind else _values_of(source, inner)
            region(values, *_intersection(wanted, piece)).copy_(
                region(held, *_intersection(piece, wanted))
            )
        with torch.inference_mode():
            self._local.copy_(values)


def _read_whole(source: SavedPiece) -> dict[str, torch.Tensor]:
    inner = {}
    for name, shape in source.piece.shapes.items():
        inner[name] = torch.empty(shape, dtype=source.dtypes[name], device="cpu")
        source.read(name, (0,) * len(shape), inner[name], False)
    return inner


def _values_of(source: SavedPiece, inner: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """Returns the plain tensor for which a piece stands. Classes differ in how they provide it."""
    built = subclasses.build(source.recipe(), inner, source.piece.sizes)
    if not subclasses.is_composite(plain := built.to(built.dtype)):
        return plain
    if type(built).dequantize is not torch.Tensor.dequantize:
        return built.dequantize()
    return torch.empty(built.shape, dtype=built.dtype, device="cpu").copy_(built)


def _intersection(
    piece: subclass_resharding.Piece, other: subclass_resharding.Piece
) -> tuple[Dims, Dims]:
    """Returns the box that both pieces hold, as offsets within `piece` and sizes."""
    spans = [
        (max(at, start) - at, min(at + size, start + extent) - max(at, start))
        for at, size, start, extent in zip(*piece[:2], *other[:2], strict=True)
    ]
    return tuple(at for at, _ in spans), tuple(size for _, size in spans)
