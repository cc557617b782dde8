"""Loading with no target: everything, or what some keys select."""

from collections.abc import Callable, Iterable
from typing import Any

from shardkeep._errors import format_list
from shardkeep._restore import large_mappings
from shardkeep._restore.assembly import Deferred, assemble
from shardkeep._restore.packs import Packs
from shardkeep._restore.saved_tree import CheckpointTree, Kind, Node
from shardkeep._restore.target import Target
from shardkeep._state.keys import PACKED, Key, dotted

# Makes a saved tensor's place, and adds the want for it if it is to be read.
Allocate = Callable[[Target, Node], Any]


def plan(
    keys: str | Iterable[str] | None,
    must_match: bool,
    allocate: Allocate = Target.allocate_whole,
) -> Callable[[Target], Deferred]:
    names = None if keys is None else {keys} if isinstance(keys, str) else set(map(str, keys))

    def select(target: Target) -> Deferred:
        matched: set[str] = set()
        in_packs: list[Node] = []
        # A rank that did not exist is told so, whatever it selects.
        is_whole = names is None or target.saved.new_rank and must_match
        routes = None if is_whole else _routes_to(target.saved, names or ())

        def walk(node: Node) -> Deferred | None:
            if node.per_rank and not node.own:
                if target.saved.new_rank and must_match:
                    raise ValueError(f"only {target.saved.world_size} ranks saved the checkpoint")
                return None
            if names is None or _matches(node, names):
                if names:
                    matched.update(*(_matches(one, names) for one in _all(node)))
                return target.rebuild(node, lambda leaf: allocate(target, leaf), own_only=False)
            if node.path[-1] == PACKED:
                in_packs.append(node)
                packs, prefix = (
                    Packs(target.reads, target.warnings, node, True),
                    dotted(node.path[:-1]) + ".",
                )
                return lambda: large_mappings.select(packs.merged(), prefix, names, matched)
            plans = children(node)
            if plans and node.kind is not Kind.MAPPING:
                plans = dict.fromkeys(node.children, lambda: None) | plans
            return (lambda: assemble(node, plans)) if plans else None

        def children(node: Node) -> dict[Key, Deferred]:
            nodes = list(node.children.values()) if routes is None else routes.get(node, [])
            return {child.path[-1]: one for child in nodes if (one := walk(child))}

        def check_matched() -> None:
            if must_match and names and names - matched:
                raise KeyError(
                    f"the checkpoint has no {format_list(sorted(names - matched))}; its top-level "
                    f"keys are {format_list([str(key) for key in root.children])}"
                )

        def finish() -> object:
            state = assemble(root, plans)
            check_matched()
            return state

        root = target.saved.root
        plans = children(root)
        # The keys within a pack are known only once it has been read.
        if not in_packs:
            check_matched()
        return finish

    return select


def _routes_to(saved: CheckpointTree, names: Iterable[str]) -> dict[Node, list[Node]]:
    """For each node above a selected leaf or a pack that may have one, its children on the way."""
    above = {name[:end] for name in names for end, letter in enumerate(name) if letter == "."}
    paths = [*((name,) for name in names), *((name, PACKED) for name in above)]
    ends = (end for path in paths for end in saved.under(path))
    routes: dict[Node, list[Node]] = {}
    for node in saved.in_order({one for end in ends for one in end.lineage()}):
        if node.parent is not None:
            routes.setdefault(node.parent, []).append(node)
    return routes


def _all(node: Node) -> Iterable[Node]:
    yield node
    for child in node.children.values():
        yield from _all(child)


def _matches(node: Node, names: set[str]) -> set[str]:
    parts = dotted(node.path).split(".")
    return names & {".".join(parts[:end]) for end in range(1, len(parts) + 1)}
