"""What is saved comes back, with its types, in one process."""

import copy
import dataclasses
import enum
import io
import pickle
import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from states import assert_same, bits, network, numbered

import shardkeep as dcp

pytestmark = pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning")

Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Config:
    rate: float


class Phase(enum.IntEnum):
    WARM = 1


VALUES = [
    *(None, True, 0, -(2**63), 2**200, -0.0, float("nan"), float("inf"), 1 - 2j),
    *("", "größe 数", "\ud800", "a\0b", b"", b"\xff", bytearray(b"ab"), range(1, 9, 2)),
    *([], (), {}, set(), [[], {}], (1, [2, (3,)]), {1, "a", (2, 3)}, frozenset({1})),
    *(
        {1: "a", "1": "b"},
        {(1, 2): 3, None: 4, 2.5: 5, b"k": 6},
        {True: 1},
        {"a.b": 1, "a": {"b": 2}},
    ),
    *(
        Counter(),
        Counter({3: 1}),
        OrderedDict(b=1, a=2),
        defaultdict(list, a=[1]),
        defaultdict(int),
    ),
    *(deque([1, 2], maxlen=5), deque(), Point(1, [2]), Path("/a b"), io.BytesIO(b"abc")),
    *(np.arange(6).reshape(2, 3).T, np.float32(1.5), np.float64(2), np.bool_(True), np.array([])),
    *(np.str_("a"), np.datetime64("2020-01-01"), np.array(3), np.zeros(2, dtype="i1,f4")),
    *(torch.Size([1, 2]), torch.bfloat16, torch.device("cuda:1"), torch.Generator().manual_seed(3)),
    *(random.Random(1).getstate(), np.random.RandomState(1).get_state()),
    np.random.default_rng(1).bit_generator.state,
    *([numbered(2), 1], (numbered(2), {"a": numbered(1)}), deque([numbered(2)], 3)),
    *(
        Point(numbered(2), 1),
        {(1, 2): numbered(2), (1,): 1, (): 2},
        {frozenset("ab"): numbered(2), (frozenset(), 1.5): 1},
        {"": numbered(2), "<py>1": 2},
        [{}, numbered(1)],
    ),
    numbered(2, 2).to_sparse(),
]


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_a_value_comes_back_as_it_was(tmp_path, value):
    state = {"value": value, "nested": {"in": [value]}}
    dcp.save(state, checkpoint_id=tmp_path)
    assert_same(dcp.read(tmp_path), state)
    for target in ({"value": None, "nested": {}}, copy.deepcopy(state)):
        dcp.load(target, checkpoint_id=tmp_path)
        assert_same(target, state)


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return copy.deepcopy(rng.choice([*VALUES, *[numbered(3)] * 20]))
    items = [random_tree(rng, depth - 1) for _ in range(rng.randrange(4))]
    kind = rng.choice([list, tuple, deque, dict, dict, OrderedDict])
    if kind in (dict, OrderedDict):
        return kind(
            zip(rng.sample(["a", "b", "a.b", 0, 1, "0", -1], len(items)), items, strict=True)
        )
    return kind(items)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_tree_comes_back(tmp_path, seed):
    state = {"tree": random_tree(random.Random(seed), 4)}
    dcp.save(state, checkpoint_id=tmp_path)
    assert_same(dcp.read(tmp_path), state)
    for target in ({"tree": None}, copy.deepcopy(state)):
        dcp.load(target, checkpoint_id=tmp_path)
        assert_same(target, state)


def test_every_dtype_keeps_its_bits(tmp_path):
    dtypes = {one for one in vars(torch).values() if isinstance(one, torch.dtype)}
    raw = torch.randint(0, 2, (3, 32), dtype=torch.uint8)
    state = {
        str(one): raw.view(one)
        for one in dtypes
        if "qint" not in str(one) and "quint" not in str(one)
    }
    dcp.save(state, checkpoint_id=tmp_path)
    loaded = dcp.read(tmp_path)
    assert len(loaded) > 30
    for name, tensor in state.items():
        assert loaded[name].dtype == tensor.dtype
        assert torch.equal(loaded[name].view(torch.uint8), raw)


def test_views_are_saved_and_filled_by_their_values(tmp_path):
    def views(base):
        z = torch.complex(base, base + 1)
        return {
            "transposed": base.clone().T,
            "stepped": base.clone()[1:, ::2],
            "conjugate": z.clone().conj(),
            "negative": z.clone().conj().imag,
            "scalar": base.clone()[1, 1],
            "empty": base[:0],
        }

    state = views(numbered(3, 4))
    dcp.save(state | {"expanded": numbered(2).expand(3, 2)}, checkpoint_id=tmp_path)
    target = views(torch.zeros(3, 4)) | {"expanded": torch.zeros(3, 2)}
    places = dict(target)
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(places, state | {"expanded": numbered(2).expand(3, 2)})


def test_autograd_notices_a_load(tmp_path):
    weight = numbered(2).requires_grad_()
    dcp.save({"w": weight}, checkpoint_id=tmp_path)
    loss = weight.square().sum()
    dcp.load({"w": weight}, checkpoint_id=tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_cast_is_reported_or_refused(tmp_path):
    dcp.save(
        {"x": torch.tensor([70000.0, 1]), "n": numbered(2, dtype=torch.int64)},
        checkpoint_id=tmp_path,
    )
    target = {"x": torch.zeros(2, dtype=torch.float16), "n": torch.zeros(2)}
    for key in target:
        with pytest.raises(dcp.CheckpointError, match=f"'{key}'"):
            dcp.load({key: target[key]}, checkpoint_id=tmp_path, strict_dtypes=True)
        assert not bits(target[key]).any()
    with pytest.warns(dcp.CheckpointWarning) as caught:
        report = dcp.load(target, checkpoint_id=tmp_path)
    assert "float16" in str(caught[0].message)
    assert_same(target, {"x": torch.tensor([torch.inf, 1]).half(), "n": numbered(2)})
    assert report.cast == [("x", "float32", "float16", 1), ("n", "int64", "float32", None)]


def test_integer_keys_stay_integers_over_two_resumes(tmp_path):
    def scheduler():
        optimizer = torch.optim.SGD(network().parameters(), lr=1)
        return torch.optim.lr_scheduler.MultiStepLR(optimizer, [3])

    one = scheduler()
    for _ in range(2):
        dcp.save({"scheduler": one}, checkpoint_id=tmp_path)
        one = scheduler()
        dcp.load({"scheduler": one}, checkpoint_id=tmp_path)
        assert_same(one.milestones, Counter([3]))


def test_all_missing_keys_are_named_and_nothing_changes(tmp_path):
    dcp.save({"a": numbered(2), "b": 1, "c": numbered(2)}, checkpoint_id=tmp_path)
    target = {"x": torch.zeros(2), "y": 5, "c": torch.zeros(2)}
    with pytest.raises(dcp.CheckpointError) as caught:
        dcp.load(target, checkpoint_id=tmp_path)
    assert all(f"'{key}'" in str(caught.value) for key in "abxy")
    assert not target["c"].any()
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    report = dcp.load(target, checkpoint_id=tmp_path, planner=planner)
    assert (report.loaded, report.missing, report.unused) == (["c"], ["x", "y"], ["a", "b"])
    assert_same(target, {"x": torch.zeros(2), "y": 5, "c": numbered(2)})


@pytest.mark.parametrize("value", [Config(0.5), Phase.WARM])
def test_other_objects_need_the_opt_in(tmp_path, value):
    with pytest.warns(dcp.CheckpointWarning, match="'config'.*weights_only=False"):
        dcp.save({"config": value}, checkpoint_id=tmp_path)
    target = {"config": None}
    with pytest.raises(dcp.CheckpointError, match="'config'.*weights_only=False"):
        dcp.load(target, checkpoint_id=tmp_path)
    dcp.load(target, checkpoint_id=tmp_path, weights_only=False)
    assert_same(target, {"config": value})
    with torch.serialization.safe_globals([type(value)]):
        assert_same(dcp.read(tmp_path), target)


def test_a_bad_state_is_refused_and_the_old_checkpoint_stays(tmp_path):
    dcp.save({"a": 1}, checkpoint_id=tmp_path)
    loop = {}
    loop["self"] = loop
    for state, cause in [
        (loop, "contains itself"),
        ({"f": lambda: 1}, "'f'.*pickled"),
        ([1], "must be a dict"),
    ]:
        with pytest.raises(dcp.CheckpointError, match=cause) as caught:
            dcp.save(state, checkpoint_id=tmp_path)
    raised, stack = pickle.loads(pickle.dumps(caught.value)).failures[0]
    assert isinstance(raised, TypeError)
    assert "raise TypeError" in stack.format()[-1]
    assert dcp.read(tmp_path) == {"a": 1}


def test_read_selects_by_key(tmp_path):
    dcp.save({"model": network(), "model2": 1, "step": 3}, checkpoint_id=tmp_path)
    assert list(dcp.read(tmp_path, "model")) == ["model"]
    picked = dcp.read(tmp_path, ["model.2", "step"])
    assert list(picked["model"]) == ["2.weight", "2.bias"] and picked["step"] == 3
    with pytest.raises(dcp.CheckpointError, match="no mode;"):
        dcp.read(tmp_path, "mode")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        lambda dense: dense.to_sparse_bsc((2, 2)),
        lambda dense: torch.nn.Parameter(dense.to_sparse()),
        lambda dense: torch.quantize_per_tensor(dense, dense.max().item() / 200, 3, torch.quint8),
    ],
    ids=["coo", "csr", "bsc", "parameter", "quantized"],
)
def test_a_sparse_or_quantized_target_is_filled_in_place(tmp_path, convert):
    def values(tensor):
        return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()

    saved, tensor = convert(numbered(4, 4)), convert(torch.eye(4))
    dcp.save({"w": saved}, checkpoint_id=tmp_path)
    dcp.load({"w": tensor}, checkpoint_id=tmp_path)
    assert torch.equal(values(tensor), values(saved))
