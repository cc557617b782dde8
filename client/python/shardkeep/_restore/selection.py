"""Plans a load that has no target: of the whole checkpoint, or of what some dotted keys select."""

from collections.abc import Callable, Iterable
from typing import Any

from shardkeep import _native
from shardkeep._errors import format_list
from shardkeep._restore import large_mappings
from shardkeep._restore.assembly import Deferred, assemble
from shardkeep._restore.packs import Packs
from shardkeep._restore.saved_tree import CheckpointTree, Kind, Node
from shardkeep._restore.target import Target
from shardkeep._state.keys import PACKED, Key, dotted

# Makes the tensor that stands for a saved one, and adds a read request if it is to be filled.
Allocate = Callable[[Target, Node], Any]


def plan(
    keys: str | Iterable[str] | None,
    must_match: bool,
    allocate: Allocate = Target.allocate_whole,
) -> Callable[[Target], Deferred]:
    """Returns a plan for `Load` that builds a new state dict from the selected parts.

    `keys=None` selects everything. With `must_match`, a key that selects nothing is an error.
    """
    names = [""] if keys is None else [keys] if isinstance(keys, str) else list(map(str, keys))

    def select(target: Target) -> Deferred:
        selector = _native.KeySelector(sorted(set(names)))
        in_packs: list[Node] = []
        # A rank that the saving job did not have gets an error, whichever keys it selects.
        is_whole = keys is None or target.saved.new_rank and must_match
        routes = None if is_whole else _routes_to(target.saved, selector)

        def walk(node: Node) -> Deferred | None:
            if node.per_rank and not node.own:
                if target.saved.new_rank and must_match:
                    raise ValueError(f"only {target.saved.world_size} ranks saved the checkpoint")
                return None
            if node.path[-1] == PACKED:
                in_packs.append(node)
                packs = Packs(target.reads, target.warnings, node, others=True)
                return lambda: large_mappings.select(packs.merged(), node.path[:-1], selector)
            if selector.selects(dotted(node.path)):
                _match_keys_below(node, selector)
                return target.rebuild(node, lambda leaf: allocate(target, leaf), own_only=False)
            plans = children(node)
            if plans and node.kind is not Kind.MAPPING:
                plans = dict.fromkeys(node.children, lambda: None) | plans
            return (lambda: assemble(node, plans)) if plans else None

        def children(node: Node) -> dict[Key, Deferred]:
            nodes = list(node.children.values()) if routes is None else routes.get(node, [])
            return {child.path[-1]: one for child in nodes if (one := walk(child))}

        def check_matched() -> None:
            if must_match and keys is not None and (unmatched := selector.unmatched()):
                raise KeyError(
                    f"the checkpoint has no {format_list(unmatched)}; its top-level "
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


def _routes_to(saved: CheckpointTree, selector: _native.KeySelector) -> dict[Node, list[Node]]:
    """Maps each node to its children that lead to a selected leaf, or to a pack that may hold one.

    The walk follows only these routes, so its cost does not grow with the rest of the checkpoint.
    """
    packs = (f"{name}.{PACKED}." for name in selector.ancestors())
    ends = (end for name in [*selector.subtree_names(), *packs] for end in saved.under_name(name))
    routes: dict[Node, list[Node]] = {}
    for node in saved.in_order({one for end in ends for one in end.lineage()}):
        if node.parent is not None:
            routes.setdefault(node.parent, []).append(node)
    return routes


def _match_keys_below(node: Node, selector: _native.KeySelector) -> None:
    """Shows the selector the names below a selected node, which some of its other keys may name."""
    if selector.is_ancestor(dotted(node.path)):
        for child in node.children.values():
            selector.selects(dotted(child.path))
            _match_keys_below(child, selector)
