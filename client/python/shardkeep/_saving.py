"""Holds the steps that `save`, `async_save` and a save to the memory tier share."""

import contextlib
import functools
import numbers
import operator
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from shardkeep import _native
from shardkeep._errors import CheckpointError, log, warn
from shardkeep._runtime import locations, pending_saves
from shardkeep._runtime.calls import Call
from shardkeep._runtime.connection import connection_of
from shardkeep._state.encoder import WEIGHTS_ONLY_ADVICE, Encoder
from shardkeep._state.overlap import Optimizers, Overlap
from shardkeep._torch_compat import AsyncSaveResponse

if TYPE_CHECKING:
    from shardkeep._native import _SaveResult

T = TypeVar("T")

SideFiles = Mapping[str, bytes | str]

_NO_LIMIT = 2**64 - 1


def start(
    call: Call,
    state_dict: Mapping[Any, Any],
    options: _native.SaveOptions,
    overlap: Optimizers | None,
    stager: object,
    committed: pending_saves.SaveFuture[T],
    describe: "Callable[[_SaveResult], T]",
    fast: _native.FastSaveJob | None = None,
) -> Future[T] | AsyncSaveResponse:
    """Copies the state, and saves it to `call.path` in the background.

    The future `committed` gets the save's result, as `describe` gives it.
    """
    client, connection = call.connect(), connection_of(call.group)
    encoder = Encoder()
    steady = encoder.overlap = None if overlap is None else Overlap(overlap)
    tree = encode(encoder, state_dict)
    # `Module.to` and the like can give a tensor new memory. These references keep the old memory
    # alive until it has been copied.
    memory = [local.untyped_storage() for one in encoder.tensors for _, local in one.shards]
    staged: Future[None] = pending_saves.SaveFuture()

    def finish() -> T:
        if not staged.done():
            try:
                pending.staged()
                staged.set_result(None)
            except CheckpointError as error:
                staged.set_exception(error)
        memory.clear()
        if steady:
            steady.release_steps()
        try:
            result = pending.committed()
        except CheckpointError:
            connection.linger()
            raise
        for message in result["warnings"]:
            log.warning("%s", message)
        return describe(result)

    pending = call.start(functools.partial(client.async_save, call.path, tree, options, fast))
    if steady:
        steady.delay_steps(pending)
    place = call.path if fast else locations.resolved(call.path)
    pending_saves.in_background(place, connection, pending, finish, committed)
    if _stages_in_background(stager):
        return AsyncSaveResponse(staged, committed)  # type: ignore[arg-type]
    if not steady:
        # The caller will get this error from the future.
        with contextlib.suppress(CheckpointError):
            pending.staged()
    return committed


def _stages_in_background(stager: object) -> bool:
    return bool(getattr(getattr(stager, "_config", None), "use_async_staging", False))


def options_of(
    writer: Any,
    planner: Any,
    step: int | None,
    metrics: Mapping[str, float] | None,
    strict_replicas: bool,
    accept_non_finite: bool,
    stager: object = None,
    gpu_snapshot: bool | int = False,
) -> _native.SaveOptions:
    return _native.SaveOptions(
        None if step is None else operator.index(step),
        writer is None or bool(writer.overwrite),
        bool(getattr(planner, "dedup_save_to_lowest_rank", False)),
        bool(strict_replicas),
        {name: float(value) for name, value in (metrics or {}).items()},
        _stages_in_background(stager),
        _snapshot_bytes(gpu_snapshot),
        bool(accept_non_finite),
    )


def add_side_files(options: _native.SaveOptions, side_files: SideFiles | None) -> None:
    for name, contents in (side_files or {}).items():
        if not isinstance(name, str) or not isinstance(contents, str | bytes | bytearray):
            raise TypeError(
                f"the side file {name!r} must have a str as its name, and bytes or a str as its "
                f"contents, not a {type(contents).__name__}"
            )
        data = contents.encode() if isinstance(contents, str) else bytes(contents)
        options.add_side_file(name, data)


def _snapshot_bytes(gpu_snapshot: bool | int) -> int:
    if not (isinstance(gpu_snapshot, numbers.Real) and gpu_snapshot >= 0):
        raise ValueError(
            f"gpu_snapshot is {gpu_snapshot!r}, and must be a bool or a count of bytes"
        )
    return _NO_LIMIT if gpu_snapshot is True else int(min(gpu_snapshot, _NO_LIMIT))


def encode(encoder: Encoder, state_dict: Mapping[Any, Any]) -> object:
    tree = encoder.encode_state(state_dict)
    warn(
        f"{what} will not load under weights_only=True; {WEIGHTS_ONLY_ADVICE}"
        for what in encoder.unsafe
    )
    return tree
