"""The Python API reference has every public name, parameter and result field."""

import ast
import inspect
import re

import pytest
import torch
from programs import REPO

import shardkeep
from shardkeep import collectives, format_utils, microbatch, surgery

PAGE = (REPO / "docs/reference/python-api.md").read_text()
# The text under each heading, up to the next heading.
SECTIONS = dict(re.findall(r"^#+ (.*)\n((?:(?!#+ ).*\n)*)", PAGE, re.M))


def public_objects():
    """Maps each heading that the page must have to its object. DCP's own names are left out."""
    names = {name: getattr(shardkeep, name) for name in shardkeep.__all__}
    own = {name: value for name, value in names.items() if name in vars(shardkeep)}
    found = {name: value for name, value in own.items() if callable(value)}
    for module in (collectives, format_utils, microbatch):
        defined = [
            name
            for name, value in vars(module).items()
            if callable(value) and name[0] != "_" and value.__module__ == module.__name__
        ]
        for name in getattr(module, "__all__", defined):
            found[f"{module.__name__.rpartition('.')[2]}.{name}"] = getattr(module, name)
    return found | {f"surgery.{name}": getattr(surgery, name) for name in ("cat", "saved", "stack")}


PUBLIC = public_objects()
# The classes that a program constructs. It only receives the others.
CONSTRUCTED = [
    "Checkpointer",
    "FlatShard",
    "LocalShards",
    "PerRank",
    "ShardkeepWriter",
    "Surgery",
    "ShardkeepReader",
    "microbatch.TensorChunkSpec",
    "microbatch.CustomReducer",
]
FUNCTIONS = [
    name for name, value in PUBLIC.items() if callable(value) and not inspect.isclass(value)
]


def is_described(name, *headings):
    """True if the name is in code font under one of the headings, outside of the signature."""
    prose = re.sub(r"```.*?```", "", "".join(SECTIONS[one] for one in headings), flags=re.S)
    return bool(re.search(rf"`{name}[`(=]", prose))


def documented_signature(heading):
    """Each parameter's name, whether it is keyword-only, and its default as text."""
    code = re.search(r"```python\n(.*?)```", SECTIONS[heading], re.S)[1]
    arguments = next(one for one in ast.walk(ast.parse(code)) if isinstance(one, ast.arguments))
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    return [
        (parameter.arg, keyword_only, default and ast.unparse(default))
        for keyword_only, parameters, values in [
            (False, arguments.args, defaults),
            (True, arguments.kwonlyargs, arguments.kw_defaults),
        ]
        for parameter, default in zip(parameters, values, strict=True)
        if parameter.arg != "self"
    ]


def spelled(default):
    return repr(default) if isinstance(default, str) else f"{default}"


def test_every_public_name_has_a_section():
    assert {"save", "collectives.barrier", "microbatch.sum_reducer"} <= PUBLIC.keys()
    assert PUBLIC.keys() - SECTIONS.keys() == set()
    # The remaining names are modules and constants.
    for name in set(shardkeep.__all__) & vars(shardkeep).keys() - PUBLIC.keys():
        assert f"`shardkeep.{name}`" in PAGE


@pytest.mark.parametrize("name", FUNCTIONS + CONSTRUCTED)
def test_a_signature_matches_the_code_and_its_parameters_are_described(name):
    parameters = inspect.signature(PUBLIC[name]).parameters.values()
    assert documented_signature(name) == [
        (
            one.name,
            one.kind is one.KEYWORD_ONLY,
            None if one.default is one.empty else spelled(one.default),
        )
        for one in parameters
    ]
    shared = "Collectives" if name.startswith("collectives.") else "Shared parameters"
    assert [one.name for one in parameters if not is_described(one.name, name, shared)] == []


def public_members(result):
    """The object's attributes, and the fields and methods that its own class defines."""
    names = {*getattr(result, "__dict__", ()), *vars(type(result))}
    return {name for name in names if not name.startswith("_")}


def test_every_field_of_every_result_is_described(tmp_path):
    saved = shardkeep.save({"w": torch.ones(2)}, checkpoint_id=tmp_path / "step-1")
    report = shardkeep.load({"w": torch.ones(2).double()}, checkpoint_id=saved.path)
    with pytest.raises(shardkeep.CheckpointError) as raised:
        shardkeep.load({"other": torch.ones(2)}, checkpoint_id=saved.path)
    with shardkeep.follow(tmp_path, after=0, timeout_s=0) as follower:
        checkpoint = next(follower)
    response = shardkeep.AsyncSaveResponse(None, None)
    renaming = shardkeep.Surgery(rename={"w": "v"})
    renamed = shardkeep.load({"v": torch.ones(2)}, checkpoint_id=saved.path, surgery=renaming)
    with shardkeep.Checkpointer(tmp_path, local=tmp_path / "node", durable_every=1) as checkpointer:
        checkpointer.save(2, {"w": torch.ones(2)}, force=True)
    others = response, renamed.surgery[0], checkpointer, checkpointer.last_save

    for result in (saved, report, report.cast[0], raised.value, follower, checkpoint, *others):
        heading = type(result).__name__
        members = public_members(result)
        assert members, heading
        assert {name for name in members if not is_described(name, heading)} == set(), heading
