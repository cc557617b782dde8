"""`shardkeep diff --contents`, against PyTorch's and Python's own arithmetic."""

import math

import pytest
import torch
from safetensors.torch import save_file
from service import ask, cli
from states import network

import shardkeep as dcp


@pytest.fixture
def diff(tmp_path):
    """Saves two states, and gives the `contents` of each name in which they differ."""

    def compare(a, b):
        dcp.save(a, checkpoint_id=tmp_path / "a")
        dcp.save(b, checkpoint_id=tmp_path / "b")
        report = ask("diff", "--contents", tmp_path / "a", tmp_path / "b", status=7)
        return {one["name"]: one["contents"] for one in report["differences"]}

    return compare


def figures(contents):
    return contents["differing_elements"], contents["max_abs_difference"]


def test_tripled_weights_differ_only_with_contents(tmp_path):
    weights = network().state_dict()
    a, b = tmp_path / "a", tmp_path / "b"
    dcp.save({"model": weights, "step": 1}, checkpoint_id=a)
    tripled = {**weights, "0.weight": 3 * weights["0.weight"]}
    dcp.save({"model": tripled, "step": 2}, checkpoint_id=b)
    assert "values were not compared; add --contents" in cli("diff", a, b).stdout
    assert ask("diff", a, b)["contents_compared"] is False

    largest = (tripled["0.weight"].double() - weights["0.weight"]).abs().max().item()
    text = cli("diff", "--contents", a, b, status=7).stdout
    assert f"35 of 35 elements differ; largest difference {largest:.6g}" in text
    assert "1 against 2" in text and "2 differences" in text
    report = ask("diff", "--contents", "--prefix", "model", a, b, status=7)
    assert [figures(one["contents"]) for one in report["differences"]] == [(35, largest)]
    assert report["equal"] == ["model.0.bias", "model.2.bias", "model.2.weight"]
    assert (
        ask("diff", "--contents", "--prefix", "model.2", "--prefix", "model.0.bias", a, b)["alike"]
        == 3
    )
    assert "'modle'" in cli("diff", "--prefix", "modle", a, b, status=1).stderr

    save_file(weights, tmp_path / "model.safetensors")
    assert ask("diff", "--contents", "--a-prefix", "model", a, tmp_path)["alike"] == 4
    assert ask("diff", "--contents", "--b-prefix", "model", tmp_path, b, status=7)["alike"] == 3


def test_every_code_of_the_small_floats_has_pytorchs_value(diff):
    names = [name for name in dir(torch) if name.startswith("float8_")] + ["float16", "bfloat16"]
    codes = {}
    for name in names:
        dtype = getattr(torch, name)
        integers = torch.int16 if dtype.itemsize == 2 else torch.uint8
        codes[name] = torch.arange(256**dtype.itemsize).to(integers).view(dtype)
    found = diff(codes, {name: tensor.float() for name, tensor in codes.items()})
    assert {name: figures(found[name]) for name in names} == dict.fromkeys(names, (0, 0))


def test_numbers_are_compared_exactly(diff):
    def tensor(dtype, *numbers):
        return torch.tensor(numbers, dtype=dtype)

    nan, inf = math.nan, math.inf
    cases = {
        "beyond 2^53": (tensor(torch.int64, 2**62, 5), tensor(torch.int64, 2**62 + 1, 5), (1, 1)),
        "ends": (tensor(torch.int64, -(2**63)), tensor(torch.int64, 2**63 - 1), (1, 2**64 - 1)),
        "signs": (tensor(torch.uint64, 2**63, 1), tensor(torch.int8, -1, 1), (1, 2**63 + 1)),
        "rounded": (tensor(torch.int64, 2**53 + 1), tensor(torch.float64, 2**53), (1, 1)),
        "widths": (tensor(torch.int16, -300), tensor(torch.uint32, 2**31), (1, 2**31 + 300)),
        "bool": (tensor(torch.bool, 1, 0, 1), tensor(torch.bool, 1, 1, 0), (2, 1)),
        "complex": (tensor(torch.cfloat, 1j, 2), tensor(torch.cfloat, 3 + 5j, 2), (1, 5)),
        "real": (tensor(torch.cdouble, 1, 2 + 0.5j), tensor(torch.half, 1, 2), (1, 0.5)),
        "tiny": (tensor(torch.double, 5e-324), tensor(torch.double, 0), (1, 5e-324)),
        "nan": (tensor(torch.half, nan, 1, nan), tensor(torch.half, nan, 3, 0), (2, "Infinity")),
        "inf": (tensor(torch.float, inf, inf), tensor(torch.float, inf, -inf), (1, "Infinity")),
        "same": (tensor(torch.float, nan, 0, inf), tensor(torch.float, -nan, -0.0, inf), None),
        "empty": (torch.zeros(0, 3), torch.zeros(0, 3), None),
        "scalar": (torch.tensor(1.0), torch.tensor(1.25), (1, 0.25)),
    }
    if four_bits := getattr(torch, "float4_e2m1fn_x2", None):
        # The upper halves are 6 and -0.5, and the lower halves are equal.
        pairs = [tensor(torch.uint8, code).view(four_bits) for code in (0x72, 0x92)]
        cases["float4"] = (*pairs, (1, 6.5))
    found = diff(*({name: case[side] for name, case in cases.items()} for side in (0, 1)))
    assert {name: figures(one) for name, one in found.items()} == {
        name: case[2] for name, case in cases.items() if case[2]
    }
    assert (found["nan"]["non_finite_elements"], found["nan"]["max_finite_difference"]) == (1, 2)


def test_what_cannot_be_paired_is_a_difference_without_figures(diff):
    a = {"shape": torch.ones(2), "kind": torch.tensor(1), "own": dcp.PerRank(1), "gone": 1}
    assert diff(a, {"shape": torch.ones(3), "kind": 1, "own": 1}) == dict.fromkeys(a)


def test_values_that_are_not_tensors(diff):
    # Python iterates over these two sets in different orders.
    same = {"nan": [math.nan], "set": {0, 8}, "order": [{"x": 1, "y": 2}], "nothing": {}}
    also = {"nan": [math.nan], "set": {8, 0}, "order": [{"y": 2, "x": 1}], "nothing": {}}
    a = {
        "lr": 0.5,
        "type": 1,
        "text": "a\x1b",
        "list": [1, [2]],
        "big": 2**70,
        "mixed": [torch.ones(1), 1],
    }
    b = {
        "lr": 0.25,
        "type": 1.0,
        "text": "b",
        "list": [1, (2,)],
        "big": 2**70 + 1,
        "mixed": [torch.ones(1), 4],
    }
    found = diff(a | same, b | also)
    assert {name: figures(one) for name, one in found.items()} == {
        "lr": (1, 0.25),
        "type": (1, 0),
        "text": (1, None),
        "list": (1, None),
        "big": (1, None),
        "mixed.1": (1, 3),
    }
    assert (found["type"]["a_value"], found["type"]["b_value"]) == ("1", "1.0")
    assert found["text"]["a_value"] == "'a\\x1b'"
