"""The specialists and their tools, and the features that this contract does not support."""

from apps.errors import Unavailable
from apps.methods.contract.raven import ROLES, Config, GetRoster, Specialist, Tool
from apps.methods.models import Scope
from apps.methods.protocol.call import Call
from apps.schemas import Document

STRICT_HOST_LACKS = (
    "ready sets over arbitrary AND dependencies",
    "online notification and judging",
    "cancelling work in flight",
    "replacing the graph",
)
STRICT_HOST = (
    "strict_host_unsupported",
    f"Mode strict-host needs what this contract lacks: {'; '.join(STRICT_HOST_LACKS)}. Use limited-batch.",
)
UNSUPPORTED = ("instances beyond the two fixed ones", "per-node Skills or MCP", "stints that advance by themselves")


class ToolEntry(Document):
    name: str
    description: str
    timeout_seconds: float
    sha256: str


class SpecialistEntry(Document):
    actor: str
    roles: list[str]
    tools: list[ToolEntry]


class Roster(Document):
    mode: str
    specialists: list[SpecialistEntry]
    gaps: list[str]
    unsupported: list[str]
    strict_host_lacks: list[str]


def get_roster(call: Call, arguments: GetRoster) -> Roster:
    require_limited(call)
    return describe(call.scope)


def describe(scope: Scope) -> Roster:
    config = scope.config_as(Config)
    specialists = [
        SpecialistEntry(actor=actor, roles=list(specialist.roles), tools=_tools(scope, specialist))
        for actor, specialist in config.specialists.items()
    ]
    return Roster(
        mode=config.mode,
        specialists=specialists,
        gaps=[role for role in ROLES if not any(role in specialist.roles for specialist in specialists)],
        unsupported=list(UNSUPPORTED),
        strict_host_lacks=list(STRICT_HOST_LACKS),
    )


def _tools(scope: Scope, specialist: Specialist) -> list[ToolEntry]:
    return [
        ToolEntry(
            name=name, description=one.description, timeout_seconds=one.timeout_seconds, sha256=scope.digest_of(one)
        )
        for name, one in specialist.tools.items()
    ]


def tools_for(scope: Scope, actor: str, role: str | None) -> dict[str, Tool]:
    """The tools for a node: the specialist's own, unless only the roster's other entry has the node's role."""
    entries = {str(name): entry for name, entry in scope.config_as(Config).specialists.items()}
    for entry in (entries.get(actor), *(entries.values() if role else ())):
        if entry and (role is None or role in entry.roles):
            return entry.tools
    missing = f"specialist with the role {role}" if role else f"{actor}. Give its node a role of the roster"
    raise Unavailable("not_configured", f"The scope declares no {missing}.")


def require_limited(call: Call, asked: str | None = None) -> None:
    if "strict-host" in (call.scope.config_as(Config).mode, asked):
        raise Unavailable(*STRICT_HOST, lacks=STRICT_HOST_LACKS)


def unsupported(what: str) -> Unavailable:
    return Unavailable("unsupported", f"This contract does not support {what}.")
