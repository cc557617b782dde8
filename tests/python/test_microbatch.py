"""Micro-batches, against PyTorch's own functions."""

import operator
import random
from collections import OrderedDict, namedtuple

import pytest
import torch
from ranks import on_ranks
from releases import needs_torch
from states import assert_same, numbered
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import microbatch as theirs
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.attention.flex_attention import create_block_mask
from torch.utils._pytree import tree_leaves, tree_map

from shardkeep import microbatch as ours
from shardkeep.microbatch import TensorChunkSpec, merge_chunks, split_args_kwargs_into_chunks

Pair = namedtuple("Pair", "a b")


def random_tree(rng, depth=2):
    """With a spec for it, in PyTorch's classes."""
    if depth and rng.random() < 0.6:
        kind = rng.choice([list, tuple, Pair._make, dict, OrderedDict])
        both = zip(random_tree(rng, depth - 1), random_tree(rng, depth - 1), strict=True)
        keys = rng.sample(["x", "y", 0, 1], 2)
        return [
            kind(zip(keys, one, strict=True)) if kind in (dict, OrderedDict) else kind(one)
            for one in both
        ]
    if rng.random() < 0.2:
        return rng.choice([1, "text", 2.5, numbered()]), theirs._Replicate()
    shape = [rng.randint(2, 9) for _ in range(rng.randint(1, 3))]
    return numbered(*shape), theirs.TensorChunkSpec(rng.randrange(-len(shape), len(shape)))


@needs_torch((2, 10), "the rule for short batches that Shardkeep follows")
@pytest.mark.parametrize("masked", [False, True])
def test_random_batches_agree_with_pytorch(monkeypatch, masked):
    for module in (ours, theirs):
        monkeypatch.setattr(module, "_debug_mask_minibatches", masked)
    for seed in range(200):
        rng = random.Random(seed)
        (arg, arg_spec), (kwarg, kwarg_spec) = random_tree(rng), random_tree(rng)
        call = [(numbered(rng.randint(1, 9)), arg), {"k": kwarg}, rng.randint(1, 6)]
        specs = [(theirs.TensorChunkSpec(0), arg_spec), {"k": kwarg_spec}]
        has_scalar = any(getattr(leaf, "ndim", 1) == 0 for leaf in tree_leaves(call))
        by_default = not has_scalar and rng.random() < 0.3
        call += [] if by_default else specs
        args, kwargs = split_args_kwargs_into_chunks(*call)
        assert_same((args, kwargs), theirs.split_args_kwargs_into_chunks(*call), f"seed {seed}")
        if not by_default:
            assert_same(
                merge_chunks(args, specs[0]), theirs.merge_chunks(args, specs[0]), f"seed {seed}"
            )
            assert_same(merge_chunks(kwargs, specs[1]), call[1], f"seed {seed}")


def test_pieces_are_views_and_gradients_flow():
    x = numbered(5, 2).requires_grad_()
    args, _ = split_args_kwargs_into_chunks((x,), None, 3)
    assert [piece.data_ptr() for (piece,) in args] == [x[row].data_ptr() for row in (0, 2, 4)]
    outputs = [{"y": piece * 2, "loss": piece.square().sum()} for (piece,) in args]
    merged = merge_chunks(outputs, {"loss": ours.sum_reducer, "y": TensorChunkSpec(0)})
    (merged["y"].sum() + merged["loss"]).backward()
    assert_same(x.grad, 2 + 2 * numbered(5, 2))
    assert_same(args[2][0].grad, x.grad[4:])


def test_specs_pair_with_keyword_arguments_by_name():
    batch = {"a": numbered(2, 4), "b": numbered(2, 4), "c": numbered(2)}
    spec = TensorChunkSpec.from_dict({"c": None, "b": 1, "a": 0})
    _, kwargs = split_args_kwargs_into_chunks((), batch, 2, kwargs_chunk_spec=spec)
    assert [piece.shape for piece in kwargs[0].values()] == [(1, 4), (2, 2), (2,)]
    assert_same(merge_chunks(kwargs, spec), batch)


def test_a_reducer_that_works_in_place_starts_afresh():
    reducer = ours.CustomReducer(torch.tensor(0), operator.iadd)
    assert merge_chunks([[1, 2], [3, 4]], reducer) == [4, 6]


@pytest.mark.parametrize("batch", [1, 5])
def test_a_block_mask_sees_the_original_batch_index(batch):
    mask = create_block_mask(lambda b, h, q, k: q + b >= k, batch, 1, 8, 8, "cpu", BLOCK_SIZE=2)
    call = ((numbered(5), mask), None, 3)
    mine = split_args_kwargs_into_chunks(*call)[0]
    q, k, zero = torch.arange(8)[:, None], torch.arange(8), torch.tensor(0)
    for start, (rows, piece) in zip((0, 2, 4), mine, strict=True):
        own = slice(start, start + len(rows)) if batch > 1 else slice(None)
        assert_same(
            [piece.to_dense(), piece.full_kv_indices, piece.q_indices],
            [mask.to_dense()[own], mask.full_kv_indices[own], mask.q_indices[own]],
        )
        assert_same(piece.mask_mod(zero, zero, q, k), q + start * (batch > 1) >= k)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: split_args_kwargs_into_chunks((), {"x": [numbered()]}, 2),
            "'kwargs.x.0'.*no dimension 0",
        ),
        (lambda: split_args_kwargs_into_chunks((numbered(0),), {}, 2), "'args.0'.*empty"),
        (
            lambda: split_args_kwargs_into_chunks((1,), {}, 2, (TensorChunkSpec(0),)),
            "'args.0'.*not a tensor",
        ),
        (
            lambda: split_args_kwargs_into_chunks((numbered(2),), {}, 2, (0,)),
            "'args.0'.*its spec is 0",
        ),
        (
            lambda: split_args_kwargs_into_chunks((), {"x": 1}, 2, None, {"y": None}),
            "'kwargs.x'.*no spec",
        ),
        (lambda: split_args_kwargs_into_chunks((), {}, 0), "at least 1"),
        (lambda: merge_chunks([]), "no chunk"),
        (lambda: merge_chunks([{"a": numbered(2, 2)}, {"a": numbered(2, 3)}]), r"'a'.*chunk 1"),
        (lambda: merge_chunks([{"a": numbered(2)}, {"b": numbered(2)}]), "'a'.*chunk 1 lacks"),
        (
            lambda: merge_chunks([[numbered(2)], [-numbered(2)]], ours.Replicate),
            "'0'.*chunk 1 differs",
        ),
    ],
)
def test_an_error_names_the_leaf(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@on_ranks(2)
def test_dtensors_keep_their_placements():
    mesh = init_device_mesh("cpu", (2,))
    for placement, rows in [(Shard(0), 8), (Shard(0), 7), (Shard(1), 5), (Replicate(), 5)]:
        x = distribute_tensor(numbered(rows, 3), mesh, [placement]).requires_grad_()
        args, _ = split_args_kwargs_into_chunks((x,), None, 2)
        for (piece,), local in zip(args, x.to_local().tensor_split(2), strict=True):
            assert piece.placements == x.placements and piece.full_tensor().shape == piece.shape
            assert_same(piece.to_local(), local)
        (merged,) = merge_chunks(tree_map(lambda piece: piece * 2, args))
        assert_same(merged, x * 2)
        merged.sum().backward()
        assert (x.grad.full_tensor() == 2).all()
    odd = distribute_tensor(numbered(3), mesh, [Shard(0)])
    with pytest.raises(ValueError, match=r"'a'.*would hold \[4, 2\]"):
        merge_chunks([{"a": odd}, {"a": odd}])
    with pytest.raises(ValueError, match="'a'.*chunk 1 is a tensor"):
        merge_chunks([{"a": odd}, {"a": numbered(3)}])
