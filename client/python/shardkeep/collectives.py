"""Lets ranks agree on small values through the coordinator, without NCCL.

All ranks of `group` must make the same calls in the same order. `root` is a rank within the group.
A value must be plain data, as in a checkpoint. If a call fails on any rank, all ranks raise the
same `CheckpointError`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from torch.distributed import ProcessGroup

from shardkeep import _native
from shardkeep._runtime.calls import Call, collective
from shardkeep._state import value_codec
from shardkeep._state.encoder import Encoder
from shardkeep._state.keys import encode_key

T = TypeVar("T")
R = TypeVar("R")

_ONE_FOR_EACH = ("scatter", "reduce_scatter")


def _encode(value: object) -> object:
    encoder = Encoder(tensors_as_values=True)
    tree = encoder.encode(value, ("value",))
    if encoder.unsafe:
        raise TypeError(
            f"{encoder.unsafe[0]} is not plain data; send its fields, or allow it on all ranks "
            "with torch.serialization.add_safe_globals"
        )
    return tree


def _encode_each(values: Any) -> object:
    if not isinstance(values, list | tuple):
        raise TypeError(f"need a list with a value for each rank, not a {type(values).__name__}")
    return [_encode(value) for value in values]


def _run(
    operation: str,
    compute: Callable[[], Any],
    reduce: Callable[[Any], Any] | None,
    root: int,
) -> Any:
    encode_result = _encode_each if operation in _ONE_FOR_EACH else _encode
    encode_input = _encode if reduce else encode_result
    call = Call.current()
    step = functools.partial(
        _native.collect,
        call.connect_unless_alone(),
        operation,
        lambda: encode_input(compute()),
        (lambda trees: encode_result(reduce(value_codec.decode(trees)))) if reduce else None,
        root,
    )
    return call.conclude(step, value_codec.decode)


@collective("barrier")
def barrier(*, group: ProcessGroup | None = None) -> None:
    """Returns once all ranks have called it."""
    _run("barrier", lambda: None, None, 0)


@collective("broadcast")
def broadcast(value: T, *, root: int = 0, group: ProcessGroup | None = None) -> T:
    """Returns the root's `value` on every rank."""
    result: T = _run("broadcast", lambda: value, None, root)
    return result


@collective("gather")
def gather(value: T, *, root: int = 0, group: ProcessGroup | None = None) -> list[T] | None:
    """Returns the list of all ranks' values on the root, and None on the other ranks."""
    return _run("gather", lambda: value, None, root) or None


@collective("all_gather")
def all_gather(value: T, *, group: ProcessGroup | None = None) -> list[T]:
    """Returns the list of all ranks' values, in the order of the ranks, on every rank."""
    values: list[T] = _run("all_gather", lambda: value, None, 0)
    return values


@collective("scatter")
def scatter(values: Sequence[T] | None, *, root: int = 0, group: ProcessGroup | None = None) -> T:
    """Returns this rank's item of the root's `values`. The other ranks may pass None."""
    value: T = _run("scatter", lambda: values, None, root)
    return value


@collective("broadcast")
def broadcast_from(
    compute: Callable[[], T], *, root: int = 0, group: ProcessGroup | None = None
) -> T:
    """Runs `compute` on the root alone, and returns its result on every rank."""
    value: T = _run("broadcast", compute, None, root)
    return value


@collective("all_gather")
def all_gather_from(compute: Callable[[], T], *, group: ProcessGroup | None = None) -> list[T]:
    """Runs `compute` on each rank, and returns the list of all results on every rank."""
    values: list[T] = _run("all_gather", compute, None, 0)
    return values


@collective("all_reduce")
def all_reduce(
    compute: Callable[[], T],
    reduce: Callable[[list[T]], R],
    *,
    root: int = 0,
    group: ProcessGroup | None = None,
) -> R:
    """Runs `compute` on each rank, and then `reduce` on the root with the list of the results.

    Every rank returns the result of `reduce`.
    """
    value: R = _run("all_reduce", compute, reduce, root)
    return value


@collective("reduce_scatter")
def reduce_scatter(
    compute: Callable[[], T],
    reduce: Callable[[list[T]], Sequence[R]],
    *,
    root: int = 0,
    group: ProcessGroup | None = None,
) -> R:
    """Works like `all_reduce`, but `reduce` returns a list and each rank gets its own item."""
    value: R = _run("reduce_scatter", compute, reduce, root)
    return value


@collective("check_same_keys")
def check_same_keys(keys: Iterable[object], *, group: ProcessGroup | None = None) -> None:
    """Raises on all ranks unless all ranks give the same keys.

    The error names each key that differs, and the ranks that lack it.
    """
    call = Call.current()
    client, stored = call.connect_unless_alone(), [encode_key(key) for key in keys]
    call.conclude(functools.partial(_native.check_same_keys, client, stored), lambda _: None)
