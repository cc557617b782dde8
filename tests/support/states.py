"""Builds and compares PyTorch states."""

import io
import math
from collections import deque
from collections.abc import Mapping

import numpy as np
import torch
from torch.distributed.tensor import DTensor


class Holder:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def numbered(*shape, dtype=torch.float32):
    return torch.arange(1, math.prod(shape) + 1).reshape(shape).to(dtype)


def bits(tensor):
    return tensor.detach().resolve_conj().resolve_neg().contiguous().flatten().view(torch.uint8)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def assert_same(actual, expected, path="state"):
    """The same types, order and bits."""
    assert type(actual) is type(expected), f"{path}: {actual!r} is not {expected!r}"
    if isinstance(expected, Mapping):
        assert_same(list(actual), list(expected), f"the keys of {path}")
        assert getattr(actual, "default_factory", 0) == getattr(expected, "default_factory", 0)
        for key in expected:
            assert_same(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list | tuple | deque):
        assert len(actual) == len(expected), f"{path}: {actual!r} is not {expected!r}"
        assert getattr(actual, "maxlen", 0) == getattr(expected, "maxlen", 0)
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{path}.{index}")
    else:
        assert _identity(actual) == _identity(expected), f"{path}: {actual!r} is not {expected!r}"


def _identity(leaf):
    if isinstance(leaf, torch.Tensor):
        dense = whole(leaf).to_dense()
        placements = getattr(leaf, "placements", None)
        return leaf.dtype, leaf.shape, leaf.layout, placements, bits(dense).tolist()
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype, leaf.shape, leaf.tobytes()
    if isinstance(leaf, io.BytesIO):
        return leaf.getvalue(), leaf.tell()
    if isinstance(leaf, torch.Generator):
        return leaf.get_state().tolist()
    return repr(leaf) if isinstance(leaf, float | complex) else leaf


def network(seed=0):
    """Its sizes divide by neither 2 nor 4."""
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 3))


def train(model, optimizer, steps=2):
    def loss():
        optimizer.zero_grad()
        value = model(numbered(4, 5).sin()).square().sum()
        value.backward()
        return value

    return [optimizer.step(loss).item() for _ in range(steps)]
