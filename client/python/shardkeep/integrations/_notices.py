"""Gives the warnings that all adapters share."""

import functools
import importlib.metadata
import warnings

import shardkeep


def warn(message: str) -> None:
    warnings.warn(message, shardkeep.CheckpointWarning, stacklevel=3)


def check_version(package: str, tested: str) -> None:
    """Warns unless the installed release of `package` is `tested` or one of its patch releases.

    The adapters override methods that the frameworks change without notice.
    """
    installed = importlib.metadata.version(package)
    if not f"{installed}.".startswith(f"{tested}."):
        warn(
            f"Shardkeep's adapter is tested with {package} {tested}, and this is {installed}; "
            "check that a job resumes before you rely on it"
        )


@functools.cache
def warn_of_stock_path(reason: str) -> None:
    """Says, once for each reason, that the framework's own code does the work."""
    warn(
        f"{reason} needs the framework's own checkpointing, which takes Shardkeep's place, at its "
        "own speed and without Shardkeep's guarantees"
    )
