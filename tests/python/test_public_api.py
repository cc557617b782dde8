"""The names, signatures and pickles of earlier releases must go on working.

To record a release, run this file with that release installed, and give it the release's name.
"""

import importlib
import inspect
import io
import json
import pickle
import pkgutil
import sys
from pathlib import Path

import pytest
import torch
from programs import run

import shardkeep

RECORDS = Path(__file__).parents[1] / "fixtures/python-api"
RELEASES = sorted(file.stem for file in RECORDS.glob("*.json"))
# In the first release, weights_only=True did not apply to DCP's checkpoints. That default behaviour
# is now spelled None, and True applies to both formats. test_mistakes.py checks both meanings.
RESPELLED_DEFAULTS = {
    "0d49302": {"KEYWORD_ONLY weights_only=True": "KEYWORD_ONLY weights_only=None"}
}


def parameters_of(value):
    """Describes each parameter as "KIND name" or "KIND name=default", without its annotation."""
    parameters = inspect.signature(value).parameters.values()
    return [f"{one.kind.name} {one.replace(annotation=one.empty)}" for one in parameters]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("shardkeep.")


def public_api():
    """Maps "module:name" to the name's parameters, or to None if it is not a function of ours."""
    found = pkgutil.iter_modules(shardkeep.__path__)
    modules = ["shardkeep", *(f"shardkeep.{one.name}" for one in found if one.name[0] != "_")]
    api = {}
    for module in map(importlib.import_module, modules):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        for name in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            if not is_ours(value):
                # DCP's own names differ from one release of PyTorch to the next.
                if not hasattr(torch.distributed.checkpoint, name):
                    api[path] = None
            elif inspect.isclass(value):
                api[path] = None
                for key in vars(value):
                    is_public = key == "__init__" or key[0] != "_"
                    if is_public and inspect.isfunction(method := getattr(value, key)):
                        api[f"{path}.{key}"] = parameters_of(method)
            else:
                api[path] = parameters_of(value) if callable(value) else None
    return api


def public_objects():
    cause = FileNotFoundError("no such folder")
    cast = sys.modules[shardkeep.LoadReport.__module__].Cast("w", "float32", "float16", 2)
    return {
        "error": shardkeep.CheckpointError("it failed", {1: (cause, None)}, "NOT_FOUND"),
        "warning": shardkeep.CheckpointWarning("look"),
        "per_rank": shardkeep.PerRank([1, 2]),
        "report": shardkeep.LoadReport("/run/step-7", 7, ["w"], ["m"], ["u"], [cast], ["look"]),
        "reader": shardkeep.ShardkeepReader("/run/step-7"),
        "file_system_reader": shardkeep.FileSystemReader,
        "metadata": shardkeep.SavedMetadata,
        "function": shardkeep.save,
    }


def test_the_first_release_is_recorded():
    assert "0d49302" in RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_each_public_name_keeps_its_import_path_and_takes_the_same_calls(release):
    for path, recorded in json.loads((RECORDS / f"{release}.json").read_text()).items():
        module, _, name = path.partition(":")
        value = importlib.import_module(module)
        for attribute in name.split("."):
            value = getattr(value, attribute)
        if recorded is None:
            continue
        recorded = [RESPELLED_DEFAULTS.get(release, {}).get(one, one) for one in recorded]
        current = parameters_of(value)
        positional = [one for one in recorded if one.startswith("POSITIONAL")]
        assert current[: len(positional)] == positional, path
        assert set(recorded) <= set(current), path
        assert all("=" in one or "*" in one for one in set(current) - set(recorded)), path


@pytest.mark.parametrize("release", RELEASES)
def test_pickles_of_public_classes_still_load(release):
    file = RECORDS / f"{release}.pickle"
    old, new = pickle.loads(file.read_bytes()), public_objects()
    assert {key: type(one) for key, one in old.items()} == {k: type(v) for k, v in new.items()}
    for key in ("per_rank", "report", "file_system_reader", "metadata", "function"):
        assert old[key] == new[key]
    assert (old["error"].code, str(old["error"].failures[1][0])) == ("NOT_FOUND", "no such folder")
    # The first name in this process is one whose module has moved.
    run(sys.executable, "-c", "import pickle; pickle.loads(b'cshardkeep._report\\nCast\\n.')")


def test_weights_only_admits_an_old_pickle_of_a_class_that_the_user_allows():
    file = io.BytesIO()
    torch.save(shardkeep.PerRank(3), file)
    assert b"shardkeep._containers\nPerRank" in file.getvalue()
    with torch.serialization.safe_globals([shardkeep.PerRank]):
        assert torch.load(io.BytesIO(file.getvalue()), weights_only=True).value == 3


if __name__ == "__main__":
    lines = (f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(public_api().items()))
    (RECORDS / f"{sys.argv[1]}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (RECORDS / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(public_objects()))
