from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.declare import as_flag
from apps.api.operations import methods as ops
from apps.errors import NotFound
from apps.projects.storage.snapshot_rules import Selection
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, is_remote


def scope_named(scope_id: Annotated[str, typer.Option(help="As it was given to `create`.")]) -> str:
    """Our id for it. Its name may hold characters that a route cannot."""
    found = call(ops.ListScopes, scope_id=scope_id)["scopes"] if scope_id else []
    if not (found or scope_id.startswith("scp_")):
        raise NotFound("scope_not_found", f"You have no scope {scope_id!r}.")
    return str(found[0]["id"]) if found else scope_id


def job_named(job_id: Annotated[str, typer.Option(help="The job's id.")]) -> str:
    return job_id


group, scope = Group("methods"), Group("methods scope", ops, scope=scope_named, scope_job=job_named)
scope.table(ops.ListScopes, "scope_id method revision url", "None yet. Try `methods scope create --example`.", most=200)


@scope.command(ops.CreateScope)
def create(**given: Any) -> None:
    if "config" in given:
        given["config"] = str(Path(given["config"]).expanduser().resolve())
    show_tokens(_create_from_laptop(given) if is_remote() and "config" in given else call(ops.CreateScope, **given))


@scope.shows(ops.RenewScopeTokens)
@output.on_terminal
def show_tokens(reply: Reply) -> None:
    output.fields({**reply["environment"], **reply["tokens"], "Page": reply["url"]})
    output.say(reply["message"])


@scope.shows(ops.GetScope)
@output.on_terminal
def show_scope(reply: Reply) -> None:
    spent = {name: f"{part['used']:,.0f} of {part['limit']:,.0f}" for name, part in reply["budget"].items()}
    output.fields(output.labelled({"method": reply["method"], "page": reply["url"]} | spent))
    output.table(reply["jobs"], ["job_id", "title", "state", "summary"], "No jobs yet.")
    for one in reply["authorizations"]:
        if one["state"] == "pending":
            output.say(f"Waiting for a person: {one['url']}")
    for note in reply["notes"]:
        output.say(note)


@scope.shows(ops.RollBackScopeDeployment)
def show_deployment(reply: Reply) -> None:
    output.show(reply, lambda: output.fields({"Starting": reply["id"], "Weights": reply["policy_hash"]}))


@group.app.command()
def bridge(
    method: Annotated[str, typer.Option(help="The method's id.")],
    actor: Annotated[str, typer.Option(help="Whose tools to offer.")],
) -> None:
    """Serve one actor's tools over MCP on the standard streams.

    It reads SCIENCEEVOLVE_TASK_BACKEND_URL, SCIENCEEVOLVE_TASK_BACKEND_TOKEN and SCIENCEEVOLVE_TASK_SCOPE_ID.
    """
    import asyncio

    from apps.methods.contract import method_named
    from sciencediscovery.cli.bridge import Bridge

    asyncio.run(Bridge(method_named(method), actor).serve())


@group.app.command()
def reference() -> None:
    """Print the reference of the task backend's operations, as Markdown."""
    startup.load()
    from apps.methods.protocol.reference import markdown

    print(markdown(), end="")


def _create_from_laptop(given: dict[str, Any]) -> Reply:
    """The configuration is uploaded, with the files that it names."""
    from apps.methods import configuration
    from apps.methods.contract import method_named
    from sciencediscovery.cli.transport import uploading
    from sciencediscovery.cli.transport.workspace import Workspace

    arguments, path = ops.CreateScope.parse(given, as_flag), Path(given["config"])
    _, named = configuration.read(method_named(arguments.method), path)
    with uploading.place_for(path.parent) as place:
        uploading.mirror(Workspace(arguments.session), path.parent, Selection([path.name, *named]), f"{place}/scope")
        return call(ops.CreateScope, **given | {"config": f"{place}/scope/{path.name}"})


group.app.add_typer(scope.build(), name="scope", help="A scope is one run of a method.")
