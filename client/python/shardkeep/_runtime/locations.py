"""Treats a path and the URL of a bucket alike, and notices changes to a bucket's settings."""

import os

from shardkeep import _native

_SETTINGS = ("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "STORAGE_EMULATOR_", "SHARDKEEP_STORAGE_")
# A coordinator can go on with older values of these, as long as those are valid.
_RENEWABLE = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_REDIRECTING = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "GOOGLE_APPLICATION_", "STORAGE_EMULATOR_")

_settings: dict[str, str] = {}


def absolute(path: bytes) -> bytes:
    """Returns a name that stays right when the working directory changes."""
    return path if _native.is_object_url(path) else os.path.join(os.getcwdb(), path)


def resolved(path: bytes) -> bytes:
    """Returns the one name that all aliases of `path` share."""
    return _native.clean_path(path) if _native.is_object_url(path) else os.path.realpath(path)


def refresh_settings() -> dict[str, str]:
    """Makes the library follow the environment, and returns the variables that matter to it."""
    global _settings
    now = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    if now != _settings:
        _native.forget_storage_settings()
        _settings = now
    return _settings


def are_current(settings: dict[str, str]) -> bool:
    """Returns whether `refresh_settings` has found no change since it returned `settings`."""
    return settings is _settings


def redirections_since(settings: dict[str, str]) -> list[str]:
    """Names the variables that now lead to another server or account than `settings` did."""
    changed = {name for name, _ in settings.items() ^ _settings.items()}
    if _RENEWABLE[0] in settings:
        changed -= set(_RENEWABLE)
    return sorted(name for name in changed if name.startswith(_REDIRECTING + _RENEWABLE))
