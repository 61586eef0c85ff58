import json as json_module
from enum import StrEnum
from typing import Annotated, Any

import typer

from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.output import Json

NAME, TOKEN = "sciencediscovery", "SCIENCEDISCOVERY_TOKEN"


class Agent(StrEnum):
    CLAUDE = "claude"
    CODEX = "codex"
    OPENCODE = "opencode"


FILES = {Agent.CLAUDE: ".mcp.json", Agent.CODEX: "~/.codex/config.toml", Agent.OPENCODE: "opencode.json"}


def connect(agent: Annotated[Agent, typer.Argument(case_sensitive=False)], json: Json = False) -> None:
    """Print an agent's MCP configuration. It takes the token from SCIENCEDISCOVERY_TOKEN, so it holds no secret."""
    startup.load()
    from django.conf import settings

    document = _configuration(agent, f"{settings.PUBLIC_URL}/mcp")

    def for_people() -> None:
        output.say(f"Add this to {FILES[agent]}:\n", "bold")
        output.say(document.get("toml") or json_module.dumps(document, indent=2))
        output.say(f"\nThen start the agent with {TOKEN} set. `sciencediscovery token create` makes a token.", "bold")

    output.show(document, for_people)


def _configuration(agent: Agent, url: str) -> dict[str, Any]:
    match agent:
        case Agent.CLAUDE:
            headers = {"Authorization": f"Bearer ${{{TOKEN}}}"}
            return {"mcpServers": {NAME: {"type": "http", "url": url, "headers": headers}}}
        case Agent.OPENCODE:
            headers = {"Authorization": f"Bearer {{env:{TOKEN}}}"}
            return {"mcp": {NAME: {"type": "remote", "url": url, "oauth": False, "headers": headers}}}
        case Agent.CODEX:
            server = {"url": url, "bearer_token_env_var": TOKEN}
            lines = [f"[mcp_servers.{NAME}]", *(f"{key} = {json_module.dumps(value)}" for key, value in server.items())]
            return {"mcp_servers": {NAME: server}, "toml": "\n".join(lines) + "\n"}
