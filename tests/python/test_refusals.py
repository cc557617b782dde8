"""A load that is refused changes nothing, even where only a saved value shows the cause."""

import copy
import fractions

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as stock
from ranks import on_ranks
from states import assert_same, network, numbered, train
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

import shardkeep as dcp
from shardkeep._state.encoder import MAX_PLAIN_ENTRIES

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def trained(seed, groups):
    model = network(seed)
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam([{"params": parameters[part]} for part in groups])
    train(model, optimizer)
    return model, optimizer


def bare(seed, *groups):
    return {"optimizer": trained(seed, groups)[1]}


def named(seed, *groups):
    return {"optimizer": get_optimizer_state_dict(*trained(seed, groups))}


def buffered(value):
    module = torch.nn.Module()
    module.register_buffer("b", value)
    return {"module": module}


ALL, FIRST, LAST = slice(4), slice(2), slice(2, 4)
CASES = {
    "groups of sizes": lambda: (bare(0, FIRST), bare(1, ALL)),
    r"sizes \[4\]": lambda: (bare(0, ALL), bare(1, FIRST)),
    r"sizes \[2, 2\]": lambda: (bare(0, FIRST, LAST), bare(1, ALL)),
    "lacks 2.weight": lambda: (named(0, FIRST), named(1, ALL)),
    "'module.b' was saved as a int": lambda: ({"module": {"b": 1}}, buffered(torch.zeros(2))),
}


def assert_refused_unchanged(path, target, cause):
    state = {"model": network(1), "step": 0} | target

    def snapshot():
        return copy.deepcopy(
            {k: getattr(v, "state_dict", lambda v=v: v)() for k, v in state.items()}
        )

    before = snapshot()
    with pytest.raises(dcp.CheckpointError, match=cause):
        dcp.load(state, checkpoint_id=path)
    assert_same(snapshot(), before)


@pytest.mark.parametrize("saver", [dcp, stock])
@pytest.mark.parametrize("cause", CASES)
def test_a_state_that_does_not_fit(tmp_path, cause, saver):
    saved, target = CASES[cause]()
    saver.save({"model": network(0), "step": 1} | saved, checkpoint_id=tmp_path)
    assert_refused_unchanged(tmp_path, target, cause)


def test_a_key_that_a_large_mapping_lacks(tmp_path):
    seen = {str(n): n for n in range(MAX_PLAIN_ENTRIES + 1)}
    dcp.save({"model": network(0), "step": 1, "seen": seen}, checkpoint_id=tmp_path)
    assert_refused_unchanged(tmp_path, {"seen": {"absent": 1}}, "'seen.absent'")


@on_ranks(2)
def test_an_object_that_one_rank_may_not_unpickle(tmp_path):
    with pytest.warns(dcp.CheckpointWarning, match="weights_only"):
        state = {"model": network(0), "step": 1, "w": numbered(2), "x": fractions.Fraction(1)}
        dcp.save(state, checkpoint_id=tmp_path)
    target = {"x": None} if dist.get_rank() == 1 else {}
    assert_refused_unchanged(tmp_path, target, "'x'.*weights_only")
