"""Lets Megatron Core be imported, and its checkpoint code run, with no GPU."""

import contextlib
from unittest import mock

import torch

# Megatron Core 0.16 decorates its functions with this, which recent releases of PyTorch lack.
if "script" not in dir(torch.jit):
    torch.jit.script = lambda function: function


@contextlib.contextmanager
def without_cuda():
    """Megatron's own writer and its queue of asynchronous saves make these two calls."""
    with mock.patch.multiple(torch.cuda, synchronize=lambda: None, current_device=lambda: "cpu"):
        yield
