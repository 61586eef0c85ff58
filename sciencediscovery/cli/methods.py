from pathlib import Path
from typing import Annotated, Any

import typer

from apps.methods.arguments import CreateArguments, RollBackArguments
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import flags_of, sent, spell
from sciencediscovery.cli.lab import Reply, open_scopes
from sciencediscovery.cli.output import Json

app = typer.Typer(help="The task backend for research methods.")
scope = typer.Typer(help="A scope is one run of a method.")
app.add_typer(scope, name="scope")

ScopeId = Annotated[str, typer.Option(help="As it was given to `create`.")]


@scope.command()
@flags_of(CreateArguments)
def create(json: Json = False, **given: Any) -> None:
    """Freeze a configuration into a new scope, and print its tokens."""
    config = given["config"] and str(Path(given["config"]).expanduser().resolve())
    arguments = CreateArguments.parse(sent(**given | {"config": config}), spell)
    _show_tokens(open_scopes().create(arguments))


@scope.command("list")
def list_scopes(json: Json = False) -> None:
    """The newest 200."""
    reply, empty = open_scopes().scopes(), "None yet. Try `methods scope create --example`."
    output.show(reply, lambda: output.table(reply["scopes"], ["scope_id", "method", "revision", "url"], empty))


@scope.command()
def show(scope_id: ScopeId, json: Json = False) -> None:
    """Its budget, its newest jobs, where the method stands, and its departures from the method."""
    reply = open_scopes().report(scope_id)

    def describe() -> None:
        spent = {name: f"{part['used']:,.0f} of {part['limit']:,.0f}" for name, part in reply["budget"].items()}
        output.fields(
            {
                name.replace("_", " ").capitalize(): value
                for name, value in ({"method": reply["method"], "page": reply["url"]} | spent).items()
            }
        )
        output.table(reply["jobs"], ["job_id", "title", "state", "summary"], "No jobs yet.")
        for one in reply["authorizations"]:
            if one["state"] == "pending":
                output.say(f"Waiting for a person: {one['url']}")
        for note in reply["notes"]:
            output.say(note)

    output.show(reply, describe)


@scope.command()
def tokens(
    scope_id: ScopeId,
    shared_token: Annotated[
        bool, typer.Option("--shared-token", help="Also one for all actors. That is weaker.")
    ] = False,
    json: Json = False,
) -> None:
    """Revoke its tokens, and print new ones."""
    _show_tokens(open_scopes().renew_tokens(scope_id, shared=shared_token))


@scope.command("cancel-job")
def cancel_job(scope_id: ScopeId, job_id: Annotated[str, typer.Option()], json: Json = False) -> None:
    """Stop a job. The time that it has used stays on the scope's account."""
    output.show(open_scopes().cancel_job(scope_id, job_id))


@scope.command("roll-back")
@flags_of(RollBackArguments)
def roll_back(scope_id: ScopeId, json: Json = False, **given: Any) -> None:
    """Serve the weights from before the current deployment, which goes on until they have loaded."""
    reply = open_scopes().roll_back(scope_id, RollBackArguments.parse(sent(**given), spell))
    output.show(reply, lambda: output.fields({"Starting": reply["id"], "Weights": reply["policy_hash"]}))


@app.command()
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


@app.command()
def reference() -> None:
    """Print the reference of every operation, as Markdown."""
    startup.load()
    from apps.methods.reference import markdown

    print(markdown(), end="")


def _show_tokens(reply: Reply) -> None:
    def describe() -> None:
        output.fields({**reply["environment"], **reply["tokens"], "Page": reply["url"]})
        output.say(reply["message"])

    output.show(reply, describe)
