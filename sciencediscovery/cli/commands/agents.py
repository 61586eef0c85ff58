import json
import os
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.agents.arguments import variables
from apps.api.operations import agents as ops
from apps.errors import Invalid
from apps.projects.storage import files
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group, ProjectId, project_id
from sciencediscovery.cli.transport import call, is_remote, sent

COLUMNS = "name harness model role resident file_scope experiment_mcp"

harnesses = Group("harness", ops)
harnesses.table(ops.ListHarnesses, "name protocol command environment projects every_project", "See `harness set`.")
harnesses.confirms(ops.RemoveHarness, "removed")

profiles = Group("profile", ops)
profiles.table(ops.ListAgents, COLUMNS, "There are no profiles. See `profile set --help`.")


@harnesses.command(ops.SetHarness, without=("command", "environment", "reads"))
def set_harness(
    program: Annotated[str, typer.Option(help="Its path.")],
    arg: Annotated[list[str] | None, typer.Option(help="An argument that it always gets. Repeats.")] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(help="NAME=VALUE, or NAME to copy it from this shell. Repeats. With none, the stored ones stay."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Settings in the harness's own format.")] = None,
    read: Annotated[list[Path] | None, typer.Option(help="A folder to show in its sandbox. Repeats.")] = None,
    **given: Any,
) -> None:
    if unset := [item for item in env or [] if "=" not in item and item not in os.environ]:
        raise Invalid("invalid_arguments", f"--env: {unset[0]} is not set in this shell.")
    given |= sent(
        command=[program if is_remote() else str(Path(shutil.which(program) or program).absolute()), *(arg or [])],
        environment=variables(item if "=" in item else f"{item}={os.environ[item]}" for item in env) if env else None,
        config=config and files.read_text(config),
        reads=[str(path if is_remote() else path.absolute()) for path in read or []],
    )
    output.show(call(ops.SetHarness, **given))


@profiles.command(ops.CreateAgent, negatable=True)
def set_profile(**given: Any) -> None:
    """Of one that exists, change what is given."""
    known = _id_of(given["project"], given["name"])
    output.show(call(ops.UpdateAgent, agent=known, **given) if known else call(ops.CreateAgent, **given))


@profiles.command(ops.DeleteAgent)
def remove_profile(**given: Any) -> None:
    call(ops.DeleteAgent, project=given["project"], agent=_id_of(given["project"], given["agent"]) or given["agent"])
    output.show({"removed": given["agent"]})


@profiles.command(ops.ExportAgents)
def export_profiles(**given: Any) -> None:
    """They are in the form that REST takes too."""
    exported = ops.ImportAgents.parse(call(ops.ExportAgents, **given))
    print(json.dumps(exported.model_dump(mode="json", by_alias=True, exclude_unset=True), indent=2))


@profiles.app.command("import")
def import_profiles(file: Path, project: ProjectId = None, json: output.Json = False) -> None:
    """Read what `export` printed. Each replaces the profile of its name."""
    given, project = ops.ImportAgents.parse(files.read_json(file)), project_id(project)
    call(ops.ImportAgents, project=project, **given.model_dump(exclude_unset=True))
    reply = call(ops.ListAgents, project=project)
    output.show(reply, lambda: output.table(reply["agents"], COLUMNS.split(), ""))


def _id_of(project: str, name: str) -> str | None:
    """A name may hold characters that a route cannot."""
    return next((row["id"] for row in call(ops.ListAgents, project=project)["agents"] if row["name"] == name), None)
