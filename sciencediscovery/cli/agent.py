import json as json_module
import os
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.documents import storable
from apps.errors import Invalid
from apps.projects import files
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent, spell
from sciencediscovery.cli.lab import open_local_work
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.project import ProjectId, console

harnesses = typer.Typer(help="The agent programs that the server may start.")
agents = typer.Typer(help="A Project's agent profiles.")

Repeats = list[str] | None
Projects = Annotated[Repeats, typer.Option("--project", metavar="ID", help="A Project's id. Repeats.")]


@harnesses.command("set")
def set_harness(
    name: Annotated[str, typer.Argument(help="claude, codex, dsh, opencode, or a name of your own.")],
    program: Annotated[str, typer.Option(help="Its path.")],
    protocol: Annotated[
        str | None, typer.Option(metavar="claude|codex|dsh|opencode|acp", help="By default, the name.")
    ] = None,
    arg: Annotated[Repeats, typer.Option(help="An argument that it always gets. Repeats.")] = None,
    env: Annotated[
        Repeats,
        typer.Option(help="NAME=VALUE, or NAME to copy it from this shell. Repeats. With none, the stored ones stay."),
    ] = None,
    config_file: Annotated[Path | None, typer.Option("--config", help="Settings in the harness's own format.")] = None,
    read: Annotated[
        list[Path] | None, typer.Option(help="A folder that it needs, to be shown in its sandbox. Repeats.")
    ] = None,
    project: Annotated[
        Repeats,
        typer.Option(metavar="ID", help="A Project that may use it. Repeats. With none, the stored ones stay."),
    ] = None,
    every_project: Annotated[bool | None, typer.Option(help="Let every Project use it.")] = None,
    json: Json = False,
) -> None:
    """Say where a harness's program is, which credentials it gets, and which Projects may use it."""
    caller = console()
    from apps.agents import profiles
    from apps.agents.arguments import HarnessArguments

    if unset := [item for item in env or [] if "=" not in item and item not in os.environ]:
        raise Invalid("invalid_arguments", f"--env: {unset[0]} is not set in this shell.")
    given = {
        "name": name,
        "protocol": protocol,
        "command": [str(Path(shutil.which(program) or program).absolute()), *(arg or [])],
        "environment": profiles.variables(item if "=" in item else f"{item}={os.environ[item]}" for item in env)
        if env
        else None,
        **({"config": files.read_text(config_file)} if config_file else {}),
        "reads": [str(path.absolute()) for path in read or []],
        "projects": project or None,
        "every_project": every_project,
    }
    output.show(profiles.describe_harness(profiles.set_harness(caller, HarnessArguments.parse(given, spell))).plain())


@harnesses.command("allow")
def allow_harness(
    name: str,
    project: Projects = None,
    every_project: Annotated[bool, typer.Option("--every-project", help="Any user can make a Project.")] = False,
    json: Json = False,
) -> None:
    """Let more Projects use a harness and its keys. One whose editors and owners are all staff may already."""
    caller = console()
    from apps.agents import harness_access, profiles

    harness = harness_access.allow(caller, storable(name), _named(project, every_project), every_project=every_project)
    output.show(profiles.describe_harness(harness).plain())


@harnesses.command("withdraw")
def withdraw_harness(
    name: str,
    project: Projects = None,
    every_project: Annotated[bool, typer.Option("--every-project", help="Go back to the list of Projects.")] = False,
    json: Json = False,
) -> None:
    """Undo `allow`. The Projects' Tasks pause before their next turn."""
    caller = console()
    from apps.agents import harness_access, profiles

    harness = harness_access.withdraw(
        caller, storable(name), _named(project, every_project), every_project=every_project
    )
    output.show(profiles.describe_harness(harness).plain())


@harnesses.command("list")
def list_harnesses(json: Json = False) -> None:
    """Those that are set up. Variables are shown by name only."""
    console()
    from apps.agents import profiles
    from apps.agents.models import Harness

    rows = [profiles.describe_harness(harness).plain() for harness in Harness.objects.all()]
    columns = ["name", "protocol", "command", "environment", "projects", "every_project"]
    output.show({"harnesses": rows}, lambda: output.table(rows, columns, "None is set up. See `harness set --help`."))


@harnesses.command("remove")
def remove_harness(name: str, json: Json = False) -> None:
    """Forget a harness and its credentials. Its conversations stay on disk."""
    caller = console()
    from apps.agents import profiles

    profiles.remove_harness(caller, name)
    output.show({"removed": name})


@agents.command("set")
def set_agent(
    name: str,
    harness: Annotated[str | None, typer.Option(help="Required for a new profile.")] = None,
    model: str | None = None,
    instructions: str | None = None,
    role: Annotated[str | None, typer.Option(metavar="worker|main|leader")] = None,
    file_scope: Annotated[str | None, typer.Option(metavar="workspace|compute|yolo")] = None,
    resident: Annotated[bool | None, typer.Option(help="Keep its process between turns.")] = None,
    experiment_mcp: Annotated[bool | None, typer.Option(help="Give it the experiment tools.")] = None,
    max_turns: int | None = None,
    max_tokens: int | None = None,
    project: ProjectId = None,
    json: Json = False,
) -> None:
    """Make a profile, or change what is given of one."""
    given = sent(
        name=name,
        harness=harness,
        model=model,
        instructions=instructions,
        role=role,
        file_scope=file_scope,
        resident=resident,
        experiment_mcp=experiment_mcp,
        max_turns=max_turns,
        max_tokens=max_tokens,
    )
    output.show(open_local_work().set_agent(project, given))


@agents.command("list")
def list_agents(project: ProjectId = None, json: Json = False) -> None:
    """A Project's profiles."""
    _table(open_local_work().agents(project))


@agents.command("export")
def export_agents(project: ProjectId = None) -> None:
    """Print them as JSON, without the credentials of their MCP servers."""
    print(json_module.dumps(open_local_work().export_agents(project), indent=2))


@agents.command("import")
def import_agents(file: Path, project: ProjectId = None, json: Json = False) -> None:
    """Read what `export` printed. Each replaces the profile of its name."""
    _table(open_local_work().import_agents(project, files.read_json(file)))


def _named(projects: Repeats, every_project: bool) -> list[str]:
    if not (projects or every_project):
        raise Invalid("invalid_arguments", "Give --project ID, or --every-project.")
    return [storable(project_id) for project_id in projects or []]


def _table(reply: dict[str, Any]) -> None:
    columns = ["name", "harness", "model", "role", "resident", "file_scope", "experiment_mcp"]
    output.show(
        reply, lambda: output.table(reply["agents"], columns, "There are no profiles. See `profile set --help`.")
    )
