"""Connectors: the extra MCP servers of profiles and settings. They are stored encrypted, as they hold credentials."""

from collections.abc import Sequence
from typing import Any

from apps.accounts import vault
from apps.agents.arguments import McpServer
from apps.agents.harnesses.interface import Server
from apps.errors import Invalid

Stored = dict[str, Any]  # an McpServer, with its credentials


def unseal(sealed: str) -> list[Stored]:
    return list(vault.unseal(sealed, []))


def replace(before: Sequence[Stored], given: Sequence[McpServer]) -> list[Stored]:
    """The new list to store. A server sent again without credentials, with the same address, keeps its old ones."""
    servers = [server.plain() for server in given]
    known, names = {_identity(old): old for old in before}, [server.name for server in given]
    for server, sent in zip(servers, given, strict=True):
        if names.count(sent.name) > 1:
            raise Invalid("invalid_arguments", f"Two MCP servers have the same name, {sent.name}. Rename one.")
        old = known.get(_identity(server), server)
        server.update({key: old[key] for key in ("headers", "env") if key not in sent.model_fields_set})
    return servers


def approved(servers: Sequence[Stored]) -> list[Server]:
    """The servers to give a harness. Of two with one name, the later wins.

    One that is not approved is left out, since DSH, and Codex with its own sandbox off, would call it anyway.
    """
    named = {server["name"]: dict(server) for server in servers}
    return [Server(**server) for server in named.values() if server.pop("approve")]


def _identity(server: Stored) -> tuple[str | None, ...]:
    return (server["name"], server["url"], *server["command"])
