"""Loads into a model whose names or shapes differ, and the average of checkpoints."""

import random

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from programs import BIN, example, run
from ranks import on_ranks
from releases import distribute_own_copy
from states import assert_same, network, numbered
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard

import shardkeep
from shardkeep import CheckpointError, Surgery
from shardkeep.surgery import cat, saved, stack


@pytest.fixture(params=[shardkeep.save, dcp.save], ids=["shardkeep", "dcp"])
def load(request, tmp_path):
    def save_and_load(state, target, allow_partial=False, **rules):
        request.param(state, checkpoint_id=tmp_path)
        surgery = Surgery(**rules) if rules else None
        options = {"surgery": surgery, "allow_partial": allow_partial}
        return shardkeep.load(target, checkpoint_id=tmp_path, **options)

    return save_and_load


@pytest.mark.parametrize(
    "rules",
    [
        {"rename": {"net.module.": "model."}},
        {"rename": {"net": "wrong", "net.module": "model"}},
        {"rename": lambda name: name.replace("net.module", "model")},
        {"rename": {"net": "model"}, "ignore_wrappers": True},
    ],
)
def test_keys_are_renamed(load, rules):
    source, model = torch.nn.ModuleDict({"module": network(0)}), network(1)
    report = load({"net": source, "step": 3}, state := {"model": model, "step": 0}, **rules)
    assert_same(model.state_dict(), network(0).state_dict())
    assert (state["step"], report.unused, len(report.surgery)) == (3, [], 4)
    assert report.surgery[0][:3] == ("model.0.weight", "renamed", ["net.module.0.weight"])


def test_wrappers_are_ignored_in_the_target_too_but_only_when_asked(load):
    wrapped = torch.compile(network(1))
    with pytest.raises(CheckpointError, match="_orig_mod"):
        load({"model": network(0)}, {"model": wrapped})
    load({"model": network(0)}, {"model": wrapped}, ignore_wrappers=True)
    assert torch.equal(wrapped._orig_mod[0].weight, network(0)[0].weight)


def test_two_keys_can_be_swapped(load):
    target = {"a": torch.zeros(2), "b": torch.zeros(3)}
    load({"a": numbered(3), "b": numbered(2)}, target, rename={"a": "b", "b": "a"})
    assert_same(target, {"a": numbered(2), "b": numbered(3)})


def test_a_key_that_is_renamed_away_is_missing(load):
    target = {"a": torch.zeros(2), "b": torch.zeros(2)}
    report = load({"a": numbered(2)}, target, allow_partial=True, rename={"a": "b"})
    assert_same(target, {"a": torch.zeros(2), "b": numbered(2)})
    assert report.missing == ["a"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"rename": {"c": "a"}}, "nothing to rename under 'c'"),
        ({"rename": {"b": "a"}}, "'a', 'b' would all be loaded into 'a'"),
        ({"rename": {"a": "c"}}, "'a' is renamed, and nothing else"),
        ({"resize": "b"}, "mismatch"),
        ({"compose": {"a": saved("c")}}, "has no 'c'"),
        ({"compose": {"a": saved("b")}}, r"shape is \[4, 3\], and its source's is \[2, 2\]"),
        ({"compose": {"a": saved("a")[:4]}}, "lies outside the shape"),
        ({"compose": {"a": cat([saved("a"), saved("b")])}}, "cannot be joined along dimension 0"),
        ({"compose": {"a": saved("n")}}, "not a plain tensor"),
        ({"compose": {"a": saved("a")[0]}, "resize": "a"}, "its source's is"),
    ],
)
def test_a_wrong_rule_is_refused_before_anything_changes(load, rules, message):
    target = {"a": torch.zeros(4, 3)}
    with pytest.raises(CheckpointError, match=message):
        load({"a": numbered(2, 3), "b": numbered(2, 2), "n": 1}, target, **rules)
    assert not target["a"].any()


def test_a_rule_that_matches_nothing_draws_a_warning(load):
    with pytest.warns(shardkeep.CheckpointWarning, match="matches the rule for 'model.a'"):
        load({"a": numbered(2, 2)}, {"a": torch.zeros(2, 2)}, compose={"model.a": saved("a")})


def test_one_saved_tensor_fills_several_and_is_cast(load):
    target = {name: torch.zeros(2, 3, dtype=torch.float64) for name in "abc"}
    load({"a": numbered(2, 3)}, target, compose={"b": saved("a"), "c": saved("a")})
    assert_same(target, dict.fromkeys("abc", numbered(2, 3, dtype=torch.float64)))


def language_model(words, seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Embedding(words, 4), torch.nn.Linear(4, words, bias=False))
    model[1].weight = model[0].weight
    optimizer = torch.optim.Adam(fully_shard(model).parameters())

    def step():
        model(torch.arange(3)).square().sum().backward()
        optimizer.step()

    return {"model": model, "optimizer": optimizer}, step


@pytest.mark.parametrize(("words", "has_stepped"), [(9, False), (9, True), (3, False)])
@on_ranks(2)
def test_a_vocabulary_is_resized_together_with_its_optimizer_state(tmp_path, words, has_stepped):
    old, step = language_model(5, 0)
    step()
    shardkeep.save(old, checkpoint_id=tmp_path)
    new, step = language_model(words, 1)
    if has_stepped:
        step()

    def contents(state):
        weight = state["model"][0].weight
        return weight.full_tensor(), state["optimizer"].state[weight]["exp_avg"].full_tensor()

    before = new["model"][0].weight.full_tensor()
    report = shardkeep.load(new, checkpoint_id=tmp_path, surgery=Surgery(resize="model.0.*"))
    assert report.surgery[0] == (
        "model.0.weight",
        "resized",
        ["model.0.weight"],
        (5, 4),
        (words, 4),
    )
    for loaded, was, rest in zip(contents(new), contents(old), (before, before * 0), strict=True):
        assert torch.equal(loaded, torch.cat([was[:words], rest[5:]]))
    step()


def random_source(dice, tensors, depth):
    """Returns a source, and the tensor that PyTorch computes for it."""
    if not depth:
        name = dice.choice(list(tensors))
        return saved(name), tensors[name]
    source, value = random_source(dice, tensors, depth - 1)
    dim, kind = dice.randrange(-value.ndim, value.ndim), dice.randrange(5)
    if kind == 0:
        return source.transpose(0, dim), value.transpose(0, dim)
    if kind == 1:
        return stack([source, source], dim), torch.stack([value, value], dim)
    if kind == 2:
        parts = [source[1:], source[:1], source], [value[1:], value[:1], value]
        return cat(parts[0]), torch.cat(parts[1])
    at = dice.randrange(value.shape[dim])
    last = at - value.shape[dim] if kind == 3 and value.ndim > 1 else slice(at, None)
    index = (*[slice(None)] * (dim % value.ndim), last)
    return source[index], value[index]


@on_ranks(3)
def test_any_source_fills_any_cut_as_pytorch_would(tmp_path):
    mesh = init_device_mesh("cpu", (3,))
    tensors = {"a": numbered(4, 5), "b": -numbered(3, 2, 4)}
    cut = {name: distribute_own_copy(one, mesh, [Shard(1)]) for name, one in tensors.items()}
    shardkeep.save(cut, checkpoint_id=tmp_path)
    for seed in range(20):
        dice = random.Random(seed)
        made = {str(n): random_source(dice, tensors, dice.randint(0, 4)) for n in range(5)}
        target = {
            name: distribute_own_copy(value * 0, mesh, [Shard(dice.randrange(value.ndim))])
            for name, (_, value) in made.items()
        }
        surgery = Surgery(compose={name: source for name, (source, _) in made.items()})
        shardkeep.load(target, checkpoint_id=tmp_path, surgery=surgery)
        for name, (_, value) in made.items():
            assert torch.equal(target[name].full_tensor(), value), (seed, name)


@on_ranks(2)
def test_a_rank_reads_only_the_tensors_that_its_shard_comes_from(tmp_path):
    rank, mesh = dist.get_rank(), init_device_mesh("cpu", (2,))
    shardkeep.save({"k": torch.ones(1 << 20), "v": torch.ones(1 << 20)}, checkpoint_id=tmp_path)
    target = {"kv": distribute_own_copy(torch.zeros(2 << 20), mesh, [Shard(0)])}

    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    before, surgery = bytes_read(), Surgery(compose={"kv": cat([saved("k"), saved("v")])})
    shardkeep.load(target, checkpoint_id=tmp_path, surgery=surgery)
    assert 4 << 20 <= bytes_read() - before < 5 << 20, rank
    assert target["kv"].to_local().all()


def test_the_examples_of_the_guide(tmp_path):
    def layer(number):
        parts = {one: numbered(4, 2) * (number + 2 + i) for i, one in enumerate("qkv")}
        parts |= {f"experts.{e}.w": numbered(3) * (e + number) for e in range(8)}
        return {f"layers.{number}.{name}": tensor for name, tensor in parts.items()}

    separate = layer(0) | layer(1)
    shardkeep.save({"model": separate}, checkpoint_id=tmp_path / "old")
    fused = {f"layers.{n}.qkv": torch.zeros(12, 2) for n in range(2)}
    fused |= {f"layers.{n}.experts.w": torch.zeros(8, 3) for n in range(2)}
    exec(example("surgery.md", 1), names := {})
    shardkeep.load({"model": fused}, checkpoint_id=tmp_path / "old", surgery=names["fuse"])
    assert torch.equal(fused["layers.1.qkv"][4:8], separate["layers.1.k"])
    shardkeep.save({"model": fused}, checkpoint_id=tmp_path / "new")
    again = {name: torch.zeros_like(tensor) for name, tensor in separate.items()}
    shardkeep.load({"model": again}, checkpoint_id=tmp_path / "new", surgery=names["split"])
    assert_same(again, separate)


def test_checkpoints_are_averaged(tmp_path):
    states = []
    for step in (1, 2, 3):
        torch.manual_seed(step)
        model = {"large": torch.randn(1500, 1501), "small": torch.randn(3).bfloat16()}
        states.append(model | {"count": torch.tensor(step)})
        shardkeep.save({"model": states[-1]}, checkpoint_id=tmp_path / f"step-{step}")
    command = [BIN / "shardkeep", "average", *sorted(tmp_path.glob("step-*")), "--prefix", "model"]
    run(*command, "--out", tmp_path / "mean")
    mean = shardkeep.read(tmp_path / "mean")
    for name in ("large", "small"):
        expected = sum(state[name].double() for state in states) / 3
        assert torch.equal(mean[name], expected.to(states[0][name].dtype))
    assert mean["count"] == 3

    shardkeep.save(
        {"model": states[0] | {"small": torch.ones(4)}}, checkpoint_id=tmp_path / "step-1"
    )
    error = run(*command, "--out", tmp_path / "other", status=1).stderr
    assert "step-1" in error and "model.small" in error and not (tmp_path / "other").exists()

    shardkeep.save(
        {"model": states[0] | {"more": torch.ones(1)}}, checkpoint_id=tmp_path / "step-1"
    )
    assert "has 4 tensors" in run(*command, "--out", tmp_path / "other", status=1).stderr
