import json as json_module
from enum import StrEnum
from typing import Annotated, Any

import typer

from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.lab import server_url
from sciencediscovery.cli.output import Json

TOKEN = "SCIENCEDISCOVERY_TOKEN"


class Agent(StrEnum):
    CLAUDE = "claude"
    CODEX = "codex"
    OPENCODE = "opencode"


FILES = {Agent.CLAUDE: ".mcp.json", Agent.CODEX: "~/.codex/config.toml", Agent.OPENCODE: "opencode.json"}


def connect(
    agent: Annotated[Agent, typer.Argument(case_sensitive=False)],
    experiment_mcp: Annotated[bool, typer.Option("--experiment-mcp", help="With the experiment tools.")] = False,
    json: Json = False,
) -> None:
    """Print an agent's MCP configuration. It takes the token from SCIENCEDISCOVERY_TOKEN, so it holds no secret."""
    from apps.agents.harnesses.interface import EXPERIMENT_SERVER, TASK_SERVER

    routes = {TASK_SERVER: "/mcp"} | ({EXPERIMENT_SERVER: "/mcp/sii"} if experiment_mcp else {})
    document = _configuration(agent, {name: _address() + route for name, route in routes.items()})

    def for_people() -> None:
        output.say(f"Add this to {FILES[agent]}:\n", "bold")
        output.say(document.get("toml") or json_module.dumps(document, indent=2))
        output.say(f"\nThen start the agent with {TOKEN} set to an agent token. Make one with:\n", "bold")
        output.say(f"sciencediscovery token create --agent{' --experiment-mcp' if experiment_mcp else ''}")

    output.show(document, for_people)


def _address() -> str:
    if url := server_url():
        return url.rstrip("/")
    startup.load()
    from django.conf import settings

    return settings.PUBLIC_URL


def _configuration(agent: Agent, urls: dict[str, str]) -> dict[str, Any]:
    def servers(**entry: Any) -> dict[str, dict[str, Any]]:
        return {name: {**entry, "url": url} for name, url in urls.items()}

    match agent:
        case Agent.CLAUDE:
            return {"mcpServers": servers(type="http", headers={"Authorization": f"Bearer ${{{TOKEN}}}"})}
        case Agent.OPENCODE:
            return {"mcp": servers(type="remote", oauth=False, headers={"Authorization": f"Bearer {{env:{TOKEN}}}"})}
        case Agent.CODEX:
            entries, lines = servers(bearer_token_env_var=TOKEN), []
            for name, entry in entries.items():
                lines += [
                    f"[mcp_servers.{name}]",
                    *(f"{key} = {json_module.dumps(value)}" for key, value in entry.items()),
                ]
            return {"mcp_servers": entries, "toml": "\n".join(lines) + "\n"}
