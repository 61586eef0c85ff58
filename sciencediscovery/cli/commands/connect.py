"""Set up an agent of your own."""

import json as json_module
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.campaigns import guide as entry_guide
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import server_url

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


def guide(
    install: Annotated[Path | None, typer.Option(help="An agent's folder of Skills, such as .claude/skills.")] = None,
    json: Json = False,
) -> None:
    """Print the guide that teaches an agent to optimise with campaigns, or install it as a Skill."""
    text = entry_guide.text()
    if install:
        target = install / entry_guide.NAME / "SKILL.md"
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
        output.show({"installed": str(target.absolute())})
    else:
        output.show({"name": entry_guide.NAME, "text": text}, lambda: output.say(text))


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
