"""DCP's arguments, DCP's checkpoints, and the ways out of Shardkeep."""

import concurrent.futures
import fractions
import os
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as stock
from ranks import launch, on_ranks
from releases import asynchronous_stager, distribute_own_copy, needs_stager, needs_torch
from safetensors.torch import save_file
from states import Holder, assert_same, network, numbered, train, whole
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard

import shardkeep as dcp
from shardkeep.__main__ import main
from shardkeep._runtime import connection, groups
from shardkeep._torch_version import RELEASE

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is", "error::shardkeep.CheckpointWarning"
)


def is_ours(folder):
    return (folder / ".metadata").read_bytes().startswith(b"SHARDKEEP")


def test_dcps_names_are_importable():
    from shardkeep.default_planner import DefaultSavePlanner
    from shardkeep.state_dict import get_state_dict
    from shardkeep.state_dict_saver import save

    assert (DefaultSavePlanner, get_state_dict) == (
        stock.DefaultSavePlanner,
        stock.state_dict.get_state_dict,
    )
    assert save is dcp.save
    assert all(hasattr(dcp, name) for name in vars(stock) if not name.startswith("_"))
    with pytest.raises(ImportError):
        import shardkeep.nothing  # noqa: F401


def test_stock_writers_readers_and_planners_take_the_native_path(tmp_path):
    caching = {"enable_plan_caching": True} if RELEASE >= (2, 7) else {}
    planner = dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True, **caching)
    writer = dcp.FileSystemWriter(tmp_path, thread_count=2, overwrite=False)
    metadata = dcp.save(
        {"a": {"w": numbered(2, 3), "n": 1}}, storage_writer=writer, planner=planner
    )
    assert is_ours(tmp_path) and isinstance(metadata, stock.Metadata)
    assert metadata.state_dict_metadata["a.w"].size == (2, 3)
    assert metadata.planner_data == {"a.w": ("a", "w"), "a.n": ("a", "n")}
    with pytest.raises(dcp.CheckpointError) as caught:
        dcp.save({}, storage_writer=writer)
    assert caught.value.code == "ALREADY_EXISTS"
    target = {"a.w": torch.zeros(2, 3)}
    dcp.load(
        target, storage_reader=dcp.FileSystemReader(tmp_path), planner=dcp.DefaultLoadPlanner()
    )
    assert_same(target["a.w"], numbered(2, 3))


@needs_torch((2, 8), "HuggingFaceStorageReader")
def test_the_hugging_face_reader_takes_the_native_path(tmp_path):
    save_file(network().state_dict(), tmp_path / "model.safetensors")
    target = network(1).state_dict()
    report = dcp.load(target, storage_reader=dcp.HuggingFaceStorageReader(str(tmp_path)))
    assert len(report.loaded) == 4
    assert_same(target, network().state_dict())


@pytest.mark.parametrize(
    "spell", ["run 1/é-7/", "./run 1/../run 1/é-7", "link/é-7", "file://{}/run 1/é-7"]
)
def test_any_spelling_of_a_path(tmp_path, monkeypatch, spell):
    monkeypatch.chdir(tmp_path)
    os.mkdir("run 1")
    os.symlink("run 1", "link")
    assert dcp.save({"a": 1}, checkpoint_id=spell.format(tmp_path)).step == 7
    assert dcp.read(dcp.latest("link/")) == dcp.read(spell.format(tmp_path)) == {"a": 1}


def test_async_save_gives_a_future(tmp_path):
    future = dcp.async_save({"a": 1}, checkpoint_id=tmp_path)
    assert isinstance(future, concurrent.futures.Future) and isinstance(
        future.result(), stock.Metadata
    )


@needs_stager
def test_with_a_stager_it_gives_two(tmp_path):
    weight = numbered(1 << 20)
    stager = asynchronous_stager()
    response = dcp.async_save({"w": weight}, checkpoint_id=tmp_path, async_stager=stager)
    assert isinstance(response, stock.state_dict_saver.AsyncSaveResponse)
    assert response.staging_completion.result() is None
    weight.zero_()
    response.upload_completion.result()
    assert torch.equal(dcp.read(tmp_path)["w"], numbered(1 << 20))
    stager.close()


def test_a_custom_writer_goes_to_dcp_with_one_warning(tmp_path):
    class Custom(dcp.FileSystemWriter):
        pass

    with pytest.warns(dcp.CheckpointWarning, match="Custom"):
        dcp.save({"a": 1}, storage_writer=Custom(tmp_path / "a"))
    dcp.save({"a": 2}, storage_writer=Custom(tmp_path / "b"))
    assert not is_ours(tmp_path / "b") and dcp.read(tmp_path / "b") == {"a": 2}
    for part in (dcp.PerRank(1), Holder({"a": dcp.PerRank(1)}), [Holder(dcp.PerRank(1))]):
        with pytest.raises(ValueError, match="PerRank"):
            dcp.save({"a": part}, storage_writer=Custom(tmp_path / "c"))


def test_a_url_goes_to_dcp(tmp_path):
    with pytest.warns(dcp.CheckpointWarning, match="local://"):
        dcp.save({"a": 1}, checkpoint_id=f"local://{tmp_path}")
        dcp.load(target := {"a": 0}, checkpoint_id=f"local://{tmp_path}")
    assert target == {"a": 1} and not is_ours(tmp_path)


def test_a_custom_load_planner_reads_a_shardkeep_folder(tmp_path):
    class Doubling(dcp.DefaultLoadPlanner):
        def commit_tensor(self, read_item, tensor):
            tensor.mul_(2)

    dcp.save(
        {"w": numbered(3), "groups": [{"lr": 1}], "pair": (1, 2), "s": numbered()},
        checkpoint_id=tmp_path,
    )
    target = {"w": torch.zeros(3), "groups": [{"lr": 0}], "pair": None, "s": torch.zeros(())}
    with pytest.warns(dcp.CheckpointWarning, match="Doubling"):
        dcp.load(target, checkpoint_id=tmp_path, planner=Doubling())
    assert_same(
        target, {"w": 2 * numbered(3), "groups": [{"lr": 1}], "pair": (1, 2), "s": 2 * numbered()}
    )


def test_a_custom_load_planner_takes_nested_objects_and_only_what_it_asks_for(tmp_path):
    class Plain(dcp.DefaultLoadPlanner):
        pass

    with pytest.warns(dcp.CheckpointWarning, match="'unsafe'"):
        dcp.save({"a": {"m": network()}, "unsafe": fractions.Fraction(1)}, checkpoint_id=tmp_path)
    model = network(1)
    with pytest.warns(dcp.CheckpointWarning, match="Plain"):
        dcp.load(target := {"a": {"m": model}}, checkpoint_id=tmp_path, planner=Plain())
    assert target["a"]["m"] is model
    assert_same(model.state_dict(), network().state_dict())
    with pytest.raises(stock.CheckpointException, match="'unsafe'.*weights_only=False"):
        dcp.load({"unsafe": None}, checkpoint_id=tmp_path, planner=Plain())


@pytest.mark.parametrize("saver", [dcp, stock])
def test_the_file_system_reader_and_format_utils_take_either_format(tmp_path, saver):
    class Derived(dcp.FileSystemReader):
        pass

    folder = tmp_path / "ckpt"
    saver.save({"w": numbered(2, 3)}, checkpoint_id=folder)
    assert dcp.FileSystemReader(folder).read_metadata().state_dict_metadata["w"].size == (2, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dcp.CheckpointWarning)
        dcp.load(target := {"w": torch.zeros(2, 3)}, storage_reader=Derived(folder))
    dcp.format_utils.dcp_to_torch_save(folder, tmp_path / "a.pt")
    assert_same([target, torch.load(tmp_path / "a.pt")], [{"w": numbered(2, 3)}] * 2)


def test_a_subclass_of_dcps_own_reader_is_told_what_to_do(tmp_path):
    class Derived(stock.FileSystemReader):
        pass

    dcp.save({"a": 1}, checkpoint_id=tmp_path)
    with pytest.raises(TypeError, match="derive it from shardkeep.FileSystemReader"):
        dcp.load({"a": 0}, storage_reader=Derived(tmp_path))


@pytest.mark.skipif(RELEASE >= (2, 9), reason="this PyTorch has the argument")
def test_an_argument_that_this_dcp_lacks_is_refused():
    with (
        pytest.warns(dcp.CheckpointWarning, match="memory://"),
        pytest.raises(TypeError, match="takes no use_collectives in PyTorch"),
    ):
        dcp.save({}, checkpoint_id="memory://run/b", use_collectives=False)


@needs_torch((2, 9), "use_collectives")
@on_ranks(2)
def test_without_collectives_each_rank_gets_its_own_copies(tmp_path):
    rank = dist.get_rank()
    own = {"n": rank, "w": numbered(20000) + rank, "rows": numbered(rank + 1), "seen": {rank: 1}}
    state = own | {"cut": cut(numbered(5, 7), 0)}
    with pytest.warns(dcp.CheckpointWarning, match="use_collectives=False"):
        dcp.save(state, checkpoint_id=tmp_path / "a", use_collectives=False)
    dist.barrier()
    target = {"n": 9, "w": torch.zeros(20000), "rows": torch.zeros(rank + 1), "seen": {}}
    columns = cut(torch.zeros(5, 7), 1)
    dcp.load(target | {"cut": columns}, checkpoint_id=tmp_path / "a")
    dcp.load(target, checkpoint_id=tmp_path / "a")
    assert_same([target, whole(columns)], [own | {"seen": {str(rank): 1}}, numbered(5, 7)])
    dcp.save({"n": 0}, checkpoint_id=tmp_path / "b")
    with pytest.raises(FileExistsError, match="would hide"):
        dcp.save(own, checkpoint_id=tmp_path / "b", use_collectives=False)


def cut(tensor, dimension):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return distribute_own_copy(tensor, mesh, [Shard(dimension)])


def save_rows(path):
    dcp.save(
        {"a": {"w": cut(numbered(5, 7), 0)}, "whole": numbered(2), "step": 1}, checkpoint_id=path
    )


def stock_loads_columns(path):
    (shards,) = path.glob("shards-*")
    readers = [stock.HuggingFaceStorageReader(str(shards))] if RELEASE >= (2, 9) else []
    for reader in (*readers, dcp.ShardkeepReader(path)):
        target = {"a": {"w": cut(torch.zeros(5, 7), 1)}, "whole": torch.zeros(2)}
        stock.load(target, storage_reader=reader)
        assert_same([whole(target["a"]["w"]), target["whole"]], [numbered(5, 7), numbered(2)])


def test_stock_pytorch_loads_and_reshards_the_shard_files(tmp_path):
    launch(4, save_rows, path=tmp_path)
    launch(3, stock_loads_columns, path=tmp_path)


def trained(steps):
    model = fully_shard(network(steps))
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer, steps)
    return {"model": model, "optimizer": optimizer}


def flat(state):
    moments = [one[key] for one in state["optimizer"].state.values() for key in sorted(one)]
    return [whole(t).detach() for t in (*state["model"].parameters(), *moments)]


def stock_saves(path):
    state = trained(2)
    stock.save(state | {"step": 2}, checkpoint_id=path / "step-2")
    torch.save(flat(state), path / f"expected-{dist.get_rank()}")


def switch_midway(path):
    state = trained(0) | {"step": 0}
    with pytest.raises(dcp.CheckpointError, match="absent"):
        dcp.load(state | {"absent": 1}, checkpoint_id=path / "step-2")
    dcp.load(state, checkpoint_id=dcp.latest(path))
    assert_same(flat(state), torch.load(path / "expected-0"))
    assert state["step"] == 2
    dcp.save(state, checkpoint_id=path / "step-3")
    assert dcp.latest(path) == str(path / "step-3")


def test_a_run_switches_from_dcp_midway(tmp_path):
    launch(2, stock_saves, path=tmp_path)
    launch(3, switch_midway, path=tmp_path)


def test_latest_passes_over_what_is_incomplete_or_damaged(tmp_path):
    assert dcp.latest(tmp_path) is None and dcp.latest(tmp_path / "none") is None
    for step in (10, 9, 11):
        dcp.save({"a": step}, checkpoint_id=tmp_path / f"step-{step}")
    (tmp_path / "step-12").mkdir()
    assert dcp.latest(tmp_path) == str(tmp_path / "step-11")
    os.truncate(tmp_path / "step-11/.metadata", 30)
    with pytest.warns(dcp.CheckpointWarning, match="step-11"):
        assert dcp.latest(tmp_path) == str(tmp_path / "step-10")


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    def call(*words, status=0):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["shardkeep", "convert", *words])
        assert main() == status, capsys.readouterr().err
        return capsys.readouterr().err

    return call


def test_convert_goes_round_all_formats(tmp_path, convert):
    state = {
        "model": dict(network().state_dict()),
        "step": 3,
        "shape": (1, 2),
        "none": torch.zeros(0),
    }
    torch.save(state, tmp_path / "a.pt")
    for pair in [("a.pt", "ours"), ("ours", "theirs"), ("theirs", "step-5/"), ("step-5", "b.pt")]:
        convert(*pair)
    assert [is_ours(tmp_path / name) for name in ("ours", "theirs", "step-5")] == [
        True,
        False,
        True,
    ]
    assert_same(torch.load(tmp_path / "b.pt"), state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stock.load(target := {"model": network(1).state_dict()}, checkpoint_id=tmp_path / "theirs")
    assert_same(dict(target["model"]), state["model"])


def test_a_checkpoint_that_is_converted_into_a_run_is_compared_with_it(tmp_path, convert):
    dcp.save({"w": torch.ones(1)}, checkpoint_id=tmp_path / "run/step-1")
    torch.save({"w": torch.tensor([torch.nan])}, tmp_path / "a.pt")
    with pytest.warns(dcp.CheckpointWarning, match="step-2 is saved, but is not clean"):
        convert("a.pt", "run/step-2")


def test_convert_does_not_take_the_name_of_a_running_job(tmp_path, convert, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_JOB", "training")
    torch.save({"w": torch.ones(1)}, tmp_path / "a.pt")
    connection.close_all()
    convert("a.pt", "out")
    assert not connection.connection_of(groups.Group()).is_named


def test_convert_refuses_what_would_lose_data(tmp_path, convert):
    (tmp_path / "junk.pt").write_text("junk")
    (tmp_path / "pickle.pt").write_bytes(b"\x80\x02a")
    torch.save({"a": 1}, tmp_path / "a.pt")
    assert "exists" in convert("a.pt", "junk.pt", status=1)
    assert "junk.pt" in convert("junk.pt", "out", status=1)
    assert "pickle.pt" in convert("pickle.pt", "out", status=1)
    assert "absent" in convert("absent", "out", status=1)
    assert sorted(os.listdir(tmp_path)) == ["a.pt", "junk.pt", "pickle.pt"]
