"""Graphs of work, in which each node names those that it depends on."""

import graphlib
from collections import Counter
from collections.abc import Collection, Iterable

from apps.methods.contract.checking import invalid


def check(ids: list[str], dependencies: Iterable[tuple[str, str]], assigned: Collection[str]) -> dict[str, list[str]]:
    """Validate a graph, given as (earlier, later) pairs, and return each node's dependencies."""
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise invalid("graph.nodes", f"two nodes have the id {twice[0]!r}")
    needs: dict[str, set[str]] = {name: set() for name in ids}
    for earlier, later in dependencies:
        if unknown := {earlier, later} - needs.keys():
            raise invalid("graph", f"it names {min(unknown)!r}, which is not among its nodes")
        needs[later].add(earlier)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise invalid("graph", f"it has a cycle: {' → '.join(error.args[1])[:500]}") from None
    if odd := needs.keys() ^ set(assigned):
        name = min(odd)
        raise invalid("assignments", f"{name!r} is {'not assigned' if name in needs else 'not among the nodes'}")
    return {name: sorted(earlier) for name, earlier in needs.items()}
