"""Applies the library's rule for missing keys to a load whose keys the library cannot see."""

from collections.abc import Sequence

from shardkeep import _native
from shardkeep._errors import CheckpointError


def check_keys(
    subject: str,
    missing: Sequence[str],
    unused: Sequence[str] = (),
    misfits: Sequence[str] = (),
    *,
    found_tensor: bool,
    found_any: bool,
    allow_partial: bool,
) -> list[str]:
    """Raises ValueError if the load must not go on, and otherwise returns its warnings.

    `subject` starts the error's message. `misfits` has a sentence for each key that was saved with
    another shape. The two `found_` flags say whether the load found any tensor, and any key at all.
    """
    try:
        warning = _native.judge_keys(
            missing, unused, misfits, found_tensor, found_any, allow_partial
        )
    except CheckpointError as error:
        # The cause carries the complete lists of keys to the error that the caller gets.
        raise ValueError(f"{subject}: {error}") from error
    return [warning] if warning else []
