from typing import Annotated

import typer

from apps.api.operations import runners as ops
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, sent

group = Group("environment", ops)
group.table(ops.ListEnvironments, "name language state")
group.confirms(ops.CancelBuild, "cancelled")
group.confirms(ops.DeleteEnvironment, "deleted")


@group.shows(ops.CreateEnvironment, ops.InstallPackages, ops.UninstallPackages)
def follow_build(environment: Reply) -> None:
    number = environment["latest_revision"]["number"]
    which = {"runner": environment["runner_id"], "environment": environment["id"], "number": number}
    with output.progress() as progress:
        while (revision := call(ops.GetRevision, wait_seconds=1, **which))["state"] == "building":
            progress(revision["log"].strip().rpartition("\n")[2][:100])
    shown = {
        "Revision": f"{environment['name']} r{number} ({revision['state']})",
        "Packages": len(revision["packages"]),
        "Problem": revision["problem"],
    }
    output.show(revision, lambda: output.fields(shown))
    if revision["problem"]:
        raise typer.Exit(2)


@group.app.command()
def sources(
    channel: Annotated[list[str] | None, typer.Option(help="A conda channel's name or URL. Repeats.")] = None,
    pip_index: Annotated[str | None, typer.Option(help="Empty for pip's own default.")] = None,
    json: output.Json = False,
) -> None:
    """Show or set where packages come from, on every Runner."""
    stored, changes = call(ops.GetPackageSources), sent(conda_channels=channel, pip_index_url=pip_index)
    output.show(call(ops.SetPackageSources, **stored | changes) if changes else stored)
