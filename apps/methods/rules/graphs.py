"""Graphs of work, in which each node names those that it depends on."""

import graphlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from apps.methods.contract.checking import invalid


def check(
    ids: list[str],
    dependencies: Iterable[tuple[str, str]],
    assigned: Collection[str],
    accepted: Callable[[str], list[str] | None],
) -> dict[str, list[str]]:
    """Validate a graph, given as (earlier, later) pairs, and return each node's dependencies.

    It may build on a node that it does not list, if that was accepted: `accepted` gives such a node's dependencies.
    Those nodes and their ancestors are added after the listed ones.
    """
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise invalid("graph.nodes", f"two nodes have the id {twice[0]!r}")
    needs: dict[str, set[str]] = {name: set() for name in ids}
    for earlier, later in dependencies:
        if later not in needs:
            raise invalid("graph", f"it names {later!r}, which is not among its nodes")
        needs[later].add(earlier)
    while unlisted := set().union(*needs.values()) - needs.keys():
        for name in sorted(unlisted):
            if (its_own := accepted(name)) is None:
                raise invalid("graph", f"it names {name!r}, which is not among its nodes, and was not accepted earlier")
            needs[name] = set(its_own)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise invalid("graph", f"it has a cycle: {' → '.join(error.args[1])[:500]}") from None
    if odd := set(assigned) - set(ids):
        raise invalid("assignments", f"{min(odd)!r} is not among the nodes")
    return {name: sorted(earlier) for name, earlier in needs.items()}
