"""A tensor subclass that names its inner tensors comes back with exactly those."""

import dataclasses
import enum
import sys

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as stock
from ranks import launch, on_ranks
from releases import distribute_own_copy
from service import cli
from states import assert_same, numbered
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.utils._python_dispatch import return_and_correct_aliasing

import shardkeep as dcp
from shardkeep._convert import convert

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is", "error::shardkeep.CheckpointWarning"
)


def torchao():
    module = pytest.importorskip("torchao")
    import torchao.optim  # noqa: F401

    return module


def parts(value):
    """The classes and the plain tensors within `value`, on this rank."""
    if isinstance(value, dict):
        return {key: parts(one) for key, one in value.items()}
    if isinstance(value, DTensor):
        return parts(value._local_tensor)
    if not hasattr(value, "__tensor_flatten__"):
        return value.detach() if isinstance(value, torch.Tensor) else value
    inner = {name: parts(getattr(value, name)) for name in value.__tensor_flatten__()[0]}
    settings = {k: one for k, one in vars(value).items() if k in ("signed", "block_size", "scale")}
    return parts(settings) | inner | {"class": type(value).__name__, "shape": value.shape}


class Rounding(enum.Enum):
    NEAREST = 1


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float
    rounding: Rounding
    device: torch.device


class Scaled(torch.Tensor):
    """It has a number in its context, and implements only what a module needs."""

    def __new__(cls, codes, rows, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, device=codes.device)

    def __init__(self, codes, rows, scale):
        self.codes, self.rows, self.scale = codes, rows, scale

    def __tensor_flatten__(self):
        return ["codes", "rows"], Settings(self.scale, Rounding.NEAREST, self.device)

    @staticmethod
    def __tensor_unflatten__(inner, settings, size, stride):
        assert settings.rounding is Rounding.NEAREST and settings.device == inner["codes"].device
        return Scaled(inner["codes"], inner["rows"], settings.scale)

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        this = args[0]
        if func is torch.ops.aten.copy_.default:
            this.codes.copy_(args[1].codes), this.rows.copy_(args[1].rows)
            return this
        if func not in (torch.ops.aten.detach.default, torch.ops.aten.view.default):
            raise NotImplementedError(func)
        alias = Scaled(this.codes, this.rows, this.scale)
        return return_and_correct_aliasing(func, args, kwargs, alias)


def scaled(seed, rows=Ellipsis):
    codes = numbered(6, 4, dtype=torch.int8) * seed
    return Scaled(codes[rows].clone(), numbered(6, 1)[rows] * seed, seed / 2)


def holding(weight):
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(weight, requires_grad=False)
    return module


def test_a_subclass_keeps_its_inner_tensors_and_its_context(tmp_path):
    nested = Scaled(scaled(3), numbered(6, 1), 7.0)
    dcp.save({"model": holding(scaled(1)), "nested": nested}, checkpoint_id=tmp_path)
    model, target = holding(scaled(0)), Scaled(scaled(0), torch.zeros(6, 1), 0.0)
    weight = model.weight
    dcp.load({"model": model, "nested": target}, checkpoint_id=tmp_path)
    assert model.weight is weight
    expected = parts({"model": {"weight": scaled(1)}, "nested": nested})
    assert_same(parts({"model": {"weight": weight}, "nested": target}), expected)
    assert_same(parts(dcp.read(tmp_path)), expected)
    assert_same(parts(dcp.read(tmp_path, "nested")["nested"]), parts(nested))


def test_an_export_refuses_a_subclass(tmp_path):
    dcp.save({"q": scaled(0), "w": numbered(2)}, checkpoint_id=tmp_path / "step-1")
    export = ("export", tmp_path / "step-1", tmp_path / "out")
    assert "tensor subclass" in cli(*export, status=1).stderr
    cli(*export, "--exclude", "q")
    assert list(dcp.read(tmp_path / "out")) == ["w"]


class Opaque(torch.Tensor):
    """It wraps a tensor without naming it."""

    def __new__(cls, held):
        return torch.Tensor._make_wrapper_subclass(cls, held.shape)

    def __init__(self, held):
        self.held = held

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        raise NotImplementedError(func)


def test_a_subclass_that_names_no_inner_tensors_is_pickled(tmp_path):
    with torch.serialization.safe_globals([Opaque]):
        dcp.save({"w": Opaque(numbered(3))}, checkpoint_id=tmp_path)
        assert_same(dcp.read(tmp_path)["w"].held, numbered(3))


@on_ranks(2)
def test_a_subclass_that_cannot_slice_itself_is_cut_by_its_shapes(tmp_path):
    mesh, rank = init_device_mesh("cpu", (2,)), dist.get_rank()
    own = slice(3 * rank, 3 * rank + 3)
    saved = DTensor.from_local(scaled(1, own), mesh, [Shard(0)])
    dcp.save({"cut": saved, "whole": scaled(2)}, checkpoint_id=tmp_path)
    target = {"cut": scaled(0), "whole": DTensor.from_local(scaled(0, own), mesh, [Shard(0)])}
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(parts(target), parts({"cut": scaled(1), "whole": scaled(2, own)}))


def linear(seed, rows=128, columns=128):
    torch.manual_seed(seed)
    return torch.nn.Linear(columns, rows, bias=False)


def step(model, optimizer):
    """The gradients depend on nothing but the parameter's shape."""
    for parameter in model.parameters():
        gradient = numbered(*parameter.shape).sin()
        if isinstance(parameter, DTensor):
            gradient = distribute_own_copy(gradient, parameter.device_mesh, parameter.placements)
        parameter.grad = gradient
    # torchao compiles its step, which takes long and changes nothing that matters here.
    with torch.compiler.set_stance("force_eager"):
        optimizer.step()
    optimizer.zero_grad()


def training(seed, steps, kind="AdamW8bit", wrap=lambda model: model, **sizes):
    model = wrap(linear(seed, **sizes))
    optimizer = getattr(torchao().optim, kind)(model.parameters())
    for _ in range(steps):
        step(model, optimizer)
    return {"model": model, "optimizer": optimizer}


def snapshot(state):
    """DCP does not keep the order of keys."""
    states = state["optimizer"].state_dict()["state"]
    return parts({key: dict(sorted(states[key].items())) for key in sorted(states)})


def assert_resumes(resumed, original):
    for _ in range(2):
        weights = (parts(dict(one["model"].state_dict())) for one in (resumed, original))
        assert_same(*weights)
        assert_same(snapshot(resumed), snapshot(original))
        step(*resumed.values()), step(*original.values())


def wait_for_async_save(state, checkpoint_id):
    dcp.async_save(state, checkpoint_id=checkpoint_id, overlap=state["optimizer"]).result()


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("save", [dcp.save, wait_for_async_save, stock.save])
@pytest.mark.parametrize("kind", ["AdamW8bit", "AdamW4bit", "AdamWFp8"])
def test_a_low_bit_optimizer_resumes_bit_for_bit(tmp_path, kind, save, steps_before):
    original, resumed = training(0, 2, kind), training(1, steps_before, kind)
    save(original, checkpoint_id=tmp_path)
    dcp.load(resumed, checkpoint_id=tmp_path, strict_dtypes=True)
    assert snapshot(original)[0]["exp_avg"]["class"].startswith("OptimState")
    assert_resumes(resumed, original)


def nf4(seed, rows=256):
    torchao()
    from torchao.quantization import to_nf4

    return to_nf4(linear(seed, rows).weight.detach().bfloat16())


def test_every_way_out_keeps_the_codes(tmp_path):
    def flat(seed):
        (state,) = training(0, 1 + seed)["optimizer"].state.values()
        return {"nf4": nf4(seed), "moment": state["exp_avg"]}

    expected, ours = parts(flat(0)), tmp_path / "ours"
    metadata = dcp.save(flat(0), checkpoint_id=ours)
    assert metadata.state_dict_metadata["nf4"].size == (256, 128)
    stock.load(target := flat(1), storage_reader=dcp.ShardkeepReader(ours))
    assert_same(parts(target), expected)
    for source, name in [("ours", "theirs"), ("theirs", "a.pt"), ("a.pt", "back")]:
        convert(tmp_path / source, tmp_path / name, None, None, weights_only=True)
    assert_same(parts(torch.load(tmp_path / "a.pt")), expected)
    for name in ("ours", "theirs", "back"):
        assert_same(parts(dcp.read(tmp_path / name)), expected)


def read_and_convert_without_torchao(path):
    assert "torchao" not in sys.modules
    with pytest.raises(dcp.CheckpointError, match="'w'.*NF4Tensor; import torchao"):
        dcp.read(path / "a")
    convert(path / "a", path / "a.pt", None, None, weights_only=True)


def test_a_class_that_is_not_imported_is_named(tmp_path):
    dcp.save({"w": nf4(0)}, checkpoint_id=tmp_path / "a")
    launch(1, read_and_convert_without_torchao, path=tmp_path)
    assert_same(parts(torch.load(tmp_path / "a.pt")["w"]), parts(nf4(0)))


def test_nf4_weights_load_into_a_meta_model_and_into_plain_tensors(tmp_path):
    dcp.save({"model": holding(nf4(0))}, checkpoint_id=tmp_path)
    model = holding(torch.empty(256, 128, dtype=torch.bfloat16, device="meta"))
    dcp.load({"model": model}, checkpoint_id=tmp_path)
    assert_same(parts(model.weight), parts(nf4(0)))
    plain = {"model": holding(torch.zeros(256, 128, dtype=torch.bfloat16))}
    with pytest.raises(dcp.CheckpointError, match="strict_dtypes.*NF4Tensor"):
        dcp.load(plain, checkpoint_id=tmp_path, strict_dtypes=True)
    with pytest.warns(dcp.CheckpointWarning, match="from NF4Tensor to a plain tensor"):
        dcp.load(plain, checkpoint_id=tmp_path)
    assert_same(plain["model"].weight.detach(), nf4(0).get_original_weight())


@pytest.mark.parametrize("saver", [dcp, stock])
def test_nf4_weights_that_are_tied_or_have_no_memory(tmp_path, saver):
    def pair(weight):
        model = torch.nn.Sequential(holding(weight), torch.nn.Module())
        model[1].weight = model[0].weight
        return model

    saver.save({"model": pair(nf4(0))}, checkpoint_id=tmp_path)
    for weight in (nf4(1), nf4(1).to("meta")):
        dcp.load({"model": (model := pair(weight))}, checkpoint_id=tmp_path)
        assert model[0].weight is model[1].weight
        assert_same(parts(model[0].weight), parts(nf4(0)))


def test_plain_weights_are_quantized_for_an_nf4_target(tmp_path):
    dcp.save({"model": holding(linear(0, 256).weight.bfloat16())}, checkpoint_id=tmp_path)
    for weight in (nf4(1), nf4(1).to("meta")):
        dcp.load({"model": (model := holding(weight))}, checkpoint_id=tmp_path)
        assert_same(parts(model.weight), parts(nf4(0)))


def test_int8_weights_come_back(tmp_path):
    def quantized(seed):
        quantization = torchao().quantization
        quantization.quantize_(model := linear(seed), quantization.Int8WeightOnlyConfig(version=2))
        return model

    dcp.save({"model": quantized(0)}, checkpoint_id=tmp_path)
    dcp.load({"model": (model := quantized(1))}, checkpoint_id=tmp_path)
    for loaded in (model.weight, dcp.read(tmp_path)["model"]["weight"]):
        assert_same(parts(loaded), parts(quantized(0).weight))


def test_another_block_size_is_refused_and_nothing_changes(tmp_path):
    dcp.save(training(0, 1), checkpoint_id=tmp_path)
    model = linear(1)
    step(model, optimizer := torchao().optim.AdamW8bit(model.parameters(), block_size=512))
    before = model.weight.detach().clone()
    with pytest.raises(dcp.CheckpointError, match="exp_avg.*'scale'.*saved block size"):
        dcp.load({"model": model, "optimizer": optimizer}, checkpoint_id=tmp_path)
    assert_same(model.weight.detach(), before)


def sharded(seed, steps, kind="AdamW8bit", **sizes):
    return training(seed, steps, kind, fully_shard, **sizes)


# Rank 1 gets no whole number of blocks of 127 rows, and nothing of 1. torchao leaves those plain.
SIZES = {"mixed": {"rows": 127, "columns": 68}, "empty": {"rows": 1, "columns": 4096}}


def with_head(model):
    return fully_shard(torch.nn.Sequential(model, torch.nn.Linear(4096, 1, bias=False)))


def save_on_two_ranks(path):
    for kind in ("AdamW8bit", "AdamW4bit"):
        for name, save in [("ours", dcp.save), ("theirs", stock.save)]:
            save(sharded(0, 2, kind), checkpoint_id=path / f"{kind}-{name}")
    for name, sizes in SIZES.items():
        for steps_before in (0, 1):
            original, resumed = sharded(0, 2, **sizes), sharded(1, steps_before, **sizes)
            wait_for_async_save(original, path / name)
            dcp.load(resumed, checkpoint_id=path / name)
            assert_resumes(resumed, original)
    original, resumed = (training(seed, 2 - 2 * seed, wrap=with_head) for seed in (0, 1))
    dcp.save(original | {"optimizer": original["optimizer"].state_dict()}, checkpoint_id=path / "d")
    dcp.load(resumed, checkpoint_id=path / "d")
    assert_resumes(resumed, original)
    dcp.save({"model": fully_shard(holding(nf4(0, 512)))}, checkpoint_id=path / "nf4")


def load_on_four_ranks(path):
    for name, steps_before in [
        ("AdamW8bit-ours", 0),
        ("AdamW8bit-theirs", 0),
        ("AdamW4bit-ours", 1),
    ]:
        kind = name.partition("-")[0]
        dcp.load(resumed := sharded(1, steps_before, kind), checkpoint_id=path / name)
        assert_resumes(resumed, sharded(0, 2, kind))
    model, expected = (fully_shard(holding(nf4(seed, 512))) for seed in (1, 0))
    dcp.load({"model": model}, checkpoint_id=path / "nf4")
    assert_same(parts(model.weight), parts(expected.weight))
    model = fully_shard(holding(torch.empty(512, 128, dtype=torch.bfloat16, device="meta")))
    dcp.load({"model": model}, checkpoint_id=path / "nf4")
    assert_same(parts(model.weight), parts(expected.weight))
    state = {"model": fully_shard(holding(nf4(1, 512))).state_dict()}
    stock.load(state, storage_reader=dcp.ShardkeepReader(path / "nf4"))
    assert_same(parts(state["model"]["weight"]), parts(expected.weight))

    three = dist.new_group([0, 1, 2])
    if dist.get_rank() < 3:
        mesh = dist.device_mesh.DeviceMesh.from_group(three, "cpu")
        state = training(1, 0, wrap=lambda model: fully_shard(model, mesh=mesh))
        before = parts(state["model"].weight).clone()
        with pytest.raises(dcp.CheckpointError, match="exp_avg.*within a block of 'scale'"):
            dcp.load(state, checkpoint_id=path / "AdamW8bit-ours", process_group=three)
        assert_same(parts(state["model"].weight), before)


def test_subclasses_under_fsdp_resume_and_are_cut_anew(tmp_path):
    torchao()
    launch(2, save_on_two_ranks, path=tmp_path)
    launch(4, load_on_four_ranks, path=tmp_path)
    for kind in ("AdamW8bit", "AdamW4bit"):
        for name in ("ours", "theirs"):
            dcp.load(resumed := training(1, 0, kind), checkpoint_id=tmp_path / f"{kind}-{name}")
            assert_resumes(resumed, training(0, 2, kind))
    assert_same(parts(dcp.read(tmp_path / "nf4")["model"]["weight"]), parts(nf4(0, 512)))
    reader = dcp.ShardkeepReader(tmp_path / "nf4")
    stock.load(target := {"model": {"weight": nf4(1, 512)}}, storage_reader=reader)
    assert_same(parts(target["model"]["weight"]), parts(nf4(0, 512)))
