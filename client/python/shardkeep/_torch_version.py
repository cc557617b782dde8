"""Refuses to load beside a PyTorch that is too old.

The wheel does not list PyTorch as a requirement, so that installing it never replaces a cluster's
own build. The version is therefore checked here.
"""

import re

OLDEST = (2, 6)
NEWEST_TESTED = (2, 16)

_ADVICE = "Shardkeep needs PyTorch {}.{} or later, with torch.distributed".format(*OLDEST)


def release_of(version: str) -> tuple[int, ...]:
    """Returns the major and minor version. A build such as 2.6.0a0+df5bbc0 counts as 2.6."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(f"{_ADVICE}; run `pip install torch`", name="torch") from None

RELEASE = release_of(torch.__version__)
if RELEASE < OLDEST:
    raise ImportError(f"{_ADVICE}, and this Python has {torch.__version__}; upgrade PyTorch")
if not torch.distributed.is_available():
    raise ImportError(f"{_ADVICE}, which this build of {torch.__version__} leaves out")
