"""Tests the package with CUDA tensors. `tests/gpu/run torch` runs this file, on a GPU."""

import math

import pytest
import torch
from states import Holder, bits
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.nn.attention import SDPBackend, sdpa_kernel

import shardkeep as dcp

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
VOCABULARY = 1001


def save(state, path):
    dcp.save(state, checkpoint_id=path)


def begin_async(state, path):
    return dcp.async_save(state, checkpoint_id=path)


def begin_in_background(state, path):
    stager = DefaultStager(StagingOptions(use_shared_memory=False))
    return dcp.async_save(state, checkpoint_id=path, async_stager=stager).upload_completion


def begin_on_gpu(state, path):
    return dcp.async_save(state, checkpoint_id=path, gpu_snapshot=True)


def begin_overlapped(state, path):
    return dcp.async_save(state, checkpoint_id=path, overlap=state["optimizer"])


def save_on_gpu(state, path):
    begin_on_gpu(state, path).result()


def save_async(state, path):
    begin_async(state, path).result()


def save_in_background(state, path):
    begin_in_background(state, path).result()


SAVES = [save, save_async, save_in_background, save_on_gpu]
each_save = pytest.mark.parametrize("save", SAVES)
BEGINS = [begin_async, begin_in_background, begin_on_gpu]
each_begin = pytest.mark.parametrize("begin", BEGINS)


def same(one, other):
    alike = (one.dtype, one.shape) == (other.dtype, other.shape)
    return alike and torch.equal(bits(one).cpu(), bits(other).cpu())


@pytest.fixture(params=["default stream", "side stream"])
def stream(request):
    chosen = torch.cuda.Stream() if "side" in request.param else torch.cuda.default_stream()
    with torch.cuda.stream(chosen):
        yield chosen
    torch.cuda.synchronize()


def filled(number):
    return torch.empty(32 << 20, device="cuda").fill_(number)


def fill_late(tensor, number):
    """Queues the fill behind so much work that a copy which did not wait would overtake it."""
    torch.cuda._sleep(1 << 30)
    tensor.fill_(number)
    assert not torch.cuda.current_stream().query()


def warm_up(path):
    """Pins the buffers in advance. Pinning can wait for the device, and so hide a missing wait."""
    save_async({"w": filled(0)}, path)
    dcp.load({"w": filled(0)}, checkpoint_id=path)


@each_save
def test_every_dtype_keeps_its_bits(tmp_path, save):
    dtypes = {one for one in vars(torch).values() if isinstance(one, torch.dtype)}
    raw = {
        one: torch.randint(2 if one == torch.bool else 256, (37, 4096), dtype=torch.uint8)
        for one in dtypes
        if "qint" not in str(one) and "quint" not in str(one)
    }
    assert len(raw) > 30
    save({str(one): data.cuda().view(one) for one, data in raw.items()}, tmp_path)
    target = {str(one): torch.zeros_like(data).cuda().view(one) for one, data in raw.items()}
    dcp.load(target, checkpoint_id=tmp_path)
    on_host = dcp.read(tmp_path)
    for one, data in raw.items():
        assert target[str(one)].is_cuda
        assert torch.equal(target[str(one)].view(torch.uint8).cpu(), data), one
        assert torch.equal(on_host[str(one)].view(torch.uint8), data), one


# Views of a tensor of 48 MB, which spans several chunks and several of an allocator's pages.
VIEWS = {
    "whole": lambda base: base,
    "transposed": lambda base: base.view(3000, 4000).T,
    "columns": lambda base: base.view(3000, 4000)[1:, 7:3001],
    "transposed columns": lambda base: base.view(3000, 4000)[1:, 7:3001].T,
    "one column": lambda base: base.view(3000, 4000)[:, 5],
    "stepped": lambda base: base.view(3000, 4000)[::3, 1::5],
    "long and stepped": lambda base: base[1::2],
    "channels last": lambda base: base.view(30, 100, 40, 100).permute(0, 3, 1, 2),
    "inner box": lambda base: base.view(30, 100, 40, 100)[1:-1, 2:-2, 3:-3, 4:-4],
    "diagonal": lambda base: base.view(3000, 4000).diagonal(),
    "odd bytes": lambda base: base.view(torch.uint8).view(3000, 16000)[:, 1:1000],
    "conjugate": lambda base: base.view(torch.complex64)[:1000].conj(),
    "scalar": lambda base: base[77],
    "empty": lambda base: base[:0],
}


@each_save
def test_views_are_saved_and_filled_by_their_values(tmp_path, save):
    base = torch.randn(12_000_000, device="cuda")
    save({name: view(base) for name, view in VIEWS.items()}, tmp_path)
    on_host = dcp.read(tmp_path)
    for name, view in VIEWS.items():
        assert same(on_host[name], view(base).clone(memory_format=torch.contiguous_format)), name
        actual, expected = torch.zeros_like(base), torch.zeros_like(base)
        view(expected).copy_(view(base))
        dcp.load({name: view(actual)}, checkpoint_id=tmp_path)
        assert same(actual, expected), name


@each_save
def test_views_that_repeat_memory_are_saved_by_their_values(tmp_path, save):
    base = torch.randn(3000, device="cuda")
    state = {
        "rows": base.expand(700, 3000),
        "columns": base[:, None].expand(3000, 700),
        "middle": base.view(30, 1, 100).expand(30, 9, 100),
        "scalar": base[5].expand(40, 50),
        "windows": base.unfold(0, 100, 7),
    }
    save(state, tmp_path)
    target = {name: torch.zeros(view.shape, device="cuda") for name, view in state.items()}
    dcp.load(target, checkpoint_id=tmp_path)
    for name, view in state.items():
        assert torch.equal(target[name], view), name


@each_save
def test_sizes_and_strides_past_32_bits(tmp_path, save):
    base = torch.randint(256, (2, (1 << 31) + 4096), dtype=torch.uint8, device="cuda")
    state = {"whole": base, "far rows": base[:, 3:1000]}
    save(state, tmp_path)
    target = torch.zeros_like(base)
    dcp.load({"far rows": target[:, 3:1000]}, checkpoint_id=tmp_path)
    assert torch.equal(target[:, 3:1000], base[:, 3:1000])
    dcp.load({"whole": target}, checkpoint_id=tmp_path)
    assert torch.equal(target, base)


@pytest.mark.filterwarnings("ignore:converted")
@pytest.mark.parametrize("saved", [*FLOATS, torch.float8_e4m3fn, torch.int32], ids=str)
def test_a_load_casts_as_pytorch_does(tmp_path, saved):
    source = (torch.randn(1500, 1100, dtype=torch.float64, device="cuda") * 30).to(saved)
    save({"rows": source, "columns": source}, tmp_path)
    for wanted in set(FLOATS) - {saved}:
        target = {
            "rows": torch.zeros(1500, 1100, dtype=wanted, device="cuda"),
            "columns": torch.zeros(1100, 1500, dtype=wanted, device="cuda").T,
        }
        assert len(dcp.load(target, checkpoint_id=tmp_path).cast) == 2
        for tensor in target.values():
            assert same(tensor, source.cpu().to(wanted)), wanted


def test_tied_sparse_and_pinned_tensors_and_generators(tmp_path):
    def state(seed):
        generator = torch.Generator("cuda").manual_seed(seed)
        tied = torch.randn(300, 300, device="cuda", generator=generator)
        sparse = {"coo": tied.relu().to_sparse(), "csr": tied.relu().to_sparse_csr()}
        return sparse | {"a": tied, "b": tied, "pinned": tied.cpu().pin_memory(), "rng": generator}

    saved, target = state(1), state(2)
    save(saved, tmp_path)
    dcp.load(target, checkpoint_id=tmp_path)
    assert same(target.pop("rng").get_state(), saved["rng"].get_state())
    for name, tensor in target.items():
        assert tensor.device == saved[name].device
        assert same(tensor.to_dense(), saved[name].to_dense()), name


@each_save
def test_a_save_sees_the_work_already_queued(tmp_path, stream, save):
    warm_up(tmp_path)
    tensor = filled(1)
    fill_late(tensor, 2)
    save({"w": tensor}, tmp_path)
    assert dcp.read(tmp_path)["w"].eq(2).all()


@each_begin
def test_a_change_right_after_async_save_is_not_saved(tmp_path, stream, begin):
    warm_up(tmp_path)
    tensor = filled(1)
    fill_late(tensor, 2)
    pending = begin({"w": tensor}, tmp_path)
    tensor.fill_(3)
    pending.result()
    assert dcp.read(tmp_path)["w"].eq(2).all()


def test_any_stream_may_change_the_state_once_async_save_returns(tmp_path, stream):
    warm_up(tmp_path)
    tensor, other = filled(1), torch.cuda.Stream()
    fill_late(tensor, 2)
    pending = begin_async({"w": tensor}, tmp_path)
    with torch.cuda.stream(other):
        tensor.fill_(3)
    pending.result()
    assert dcp.read(tmp_path)["w"].eq(2).all()


@each_begin
def test_a_temporary_tensor_is_not_reused_before_it_is_copied(tmp_path, begin):
    warm_up(tmp_path)
    torch.cuda.empty_cache()
    holder = Holder({"w": filled(1)})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        fill_late(holder.state["w"], 2)
        pending = begin({"holder": holder}, tmp_path)
    holder.state = None
    filled(3)
    pending.result()
    assert dcp.read(tmp_path)["holder"]["w"].eq(2).all()


def test_only_the_step_waits_for_an_overlapped_copy(tmp_path, stream):
    weight, buffer = torch.ones(1 << 30, device="cuda", requires_grad=True), filled(1)
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.SGD([weight], lr=1)
    state = {"optimizer": optimizer, "w": weight, "buffer": buffer}
    begin_overlapped(state, tmp_path).result()
    optimizer.step()
    stager = DefaultStager(StagingOptions(use_shared_memory=False))

    fill_late(buffer, 2)
    response = dcp.async_save(state, checkpoint_id=tmp_path, overlap=optimizer, async_stager=stager)
    buffer.fill_(3)
    forward = stream.record_event()
    optimizer.step()
    assert not forward.query(), "the calling thread waited"
    forward.synchronize()
    assert not response.staging_completion.done(), "the forward pass waited"
    response.upload_completion.result()
    saved = dcp.read(tmp_path)
    assert saved["w"].eq(0).all() and saved["buffer"].eq(2).all() and weight.eq(-1).all()


def test_a_snapshot_on_a_full_gpu_goes_to_the_host(tmp_path, caplog):
    tensor = torch.ones(1 << 29, device="cuda")
    save_async({"w": tensor}, tmp_path)
    torch.cuda.synchronize()
    rest = torch.empty(torch.cuda.mem_get_info()[0] - (1 << 30), dtype=torch.uint8, device="cuda")
    try:
        save_on_gpu({"w": tensor.fill_(2)}, tmp_path)
    finally:
        del rest
        torch.cuda.empty_cache()
    assert "to spare" in caplog.text and dcp.read(tmp_path)["w"].eq(2).all()


def test_a_load_is_not_undone_by_work_already_queued(tmp_path, stream):
    warm_up(tmp_path)
    tensor = filled(1)
    fill_late(tensor, 2)
    dcp.load({"w": tensor}, checkpoint_id=tmp_path)
    assert tensor.eq(0).all()


def test_a_save_does_not_wait_for_other_streams(tmp_path):
    warm_up(tmp_path)
    tensor, other = filled(1)[:1000], torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(other):
        torch.cuda._sleep(1 << 32)
    for save in SAVES:
        save({"w": tensor}, tmp_path)
    dcp.load({"w": tensor}, checkpoint_id=tmp_path)
    assert not other.query()
    other.synchronize()


def test_a_graph_can_be_captured_while_a_save_is_staged(tmp_path):
    # The host tensor keeps the background thread from the GPU until the capture has begun.
    state = {"w": filled(1), "host": torch.ones(1 << 29)}
    counter, graph = torch.zeros(1, device="cuda").add_(1), torch.cuda.CUDAGraph()
    stager = DefaultStager(StagingOptions(use_shared_memory=False))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        response = dcp.async_save(state, checkpoint_id=tmp_path, async_stager=stager)
        graph.capture_begin()
        try:
            assert not response.staging_completion.done()
            counter.add_(1)
            response.upload_completion.result()
        finally:
            graph.capture_end()
    graph.replay()
    assert counter.item() == 2
    assert dcp.read(tmp_path, "w")["w"].eq(1).all()


def language_model(seed):
    torch.manual_seed(seed)
    layers = [torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(3)]
    embedding, head = torch.nn.Embedding(VOCABULARY, 256), torch.nn.Linear(256, VOCABULARY)
    head.weight = embedding.weight
    return torch.nn.Sequential(embedding, *layers, head).cuda()


def train(model, optimizer):
    """Returns the losses of three steps, whose batches and dropout use the GPU's generator."""
    losses = []
    for _ in range(3):
        tokens = torch.randint(VOCABULARY, (8, 65), device="cuda")
        # The other kernels for attention are not deterministic.
        with sdpa_kernel(SDPBackend.MATH), torch.autocast("cuda", torch.bfloat16):
            logits = model(tokens[:, :-1]).flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return [loss.item() for loss in losses]


def check_resume(path, begin, build, **options):
    """Checks that a fresh model and optimizer continue exactly as the run that saved did."""

    def start(seed):
        model = build(seed)
        return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), **options)}

    first = start(1)
    train(**first)
    pending = begin(first | {"rng": torch.cuda.get_rng_state()}, path)
    losses = train(**first)
    pending.result()

    second, rng = start(2), torch.cuda.get_rng_state()
    dcp.load(second | {"rng": rng}, checkpoint_id=path)
    torch.cuda.set_rng_state(rng)
    assert train(**second) == losses and all(map(math.isfinite, losses))
    for one, other in zip(first["model"].parameters(), second["model"].parameters(), strict=True):
        assert torch.equal(one, other)
        for name, moment in first["optimizer"].state[one].items():
            resumed = second["optimizer"].state[other][name]
            assert resumed.device == moment.device and torch.equal(resumed, moment), name


@pytest.mark.filterwarnings("ignore:overlap leaves out")
@pytest.mark.parametrize("begin", [*BEGINS, begin_overlapped])
@pytest.mark.parametrize("kind", ["foreach", "fused", "capturable"])
def test_training_resumes_bit_for_bit(tmp_path, begin, kind):
    check_resume(tmp_path, begin, language_model, **{kind: True})


def test_dcps_checkpoint_loads_onto_the_gpu(tmp_path):
    tensor = torch.randn(300, 500, device="cuda")
    torch.distributed.checkpoint.save({"w": tensor}, checkpoint_id=tmp_path, no_dist=True)
    target = torch.zeros(500, 300, device="cuda").T
    dcp.load({"w": target}, checkpoint_id=tmp_path)
    assert same(target, tensor)
