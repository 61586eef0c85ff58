"""A plan's assignments. Stock bridges hide their shape, so a planner may write them by node or by actor."""

from collections.abc import Collection
from typing import Any

from pydantic import BeforeValidator

_IDLE = (None, "idle")
_NODE_FIELDS = ("nodeId", "node")


def by_node(actors: Collection[str]) -> BeforeValidator:
    """Bring assignments to one form: from a node's id to an object with its `actor`. Idle entries are dropped."""

    def normalise(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        found: dict[str, Any] = {}
        for key, value in given.items():
            names_actor = value in actors if isinstance(value, str) else isinstance(value, dict) and "actor" in value
            if key in actors and not names_actor:
                pairs = [
                    _of_actor(key, one) for one in (value if isinstance(value, list) else [value]) if one not in _IDLE
                ]
            else:
                pairs = [] if value is None else [(key, {"actor": value} if isinstance(value, str) else value)]
            for node, assignment in pairs:
                if found.setdefault(node, assignment) != assignment:
                    raise ValueError(f"{node[:100]!r} is assigned twice")
        return found

    return BeforeValidator(normalise)


def _of_actor(actor: str, given: Any) -> tuple[str, dict[str, Any]]:
    fields = given if isinstance(given, dict) else {"nodeId": given}
    node = next((fields[name] for name in _NODE_FIELDS if name in fields), None)
    if not isinstance(node, str):
        raise ValueError(f"give {actor} a node's id, a list of them, or null")
    return node, {"actor": actor, **{name: value for name, value in fields.items() if name not in _NODE_FIELDS}}
