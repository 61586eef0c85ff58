from typing import TYPE_CHECKING, Annotated

import typer

from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent, spell
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.project import console

if TYPE_CHECKING:
    from apps.accounts.users import Caller
    from apps.runners.models import Revision

app = typer.Typer(help="Managed Python and R environments. Each change is a new revision.")

Runner = Annotated[str, typer.Option(help="The machine that it is on.")]
Packages = Annotated[list[str], typer.Argument(metavar="PACKAGE...")]
Manager = Annotated[str | None, typer.Option(metavar="conda|pip", help="By default, conda.")]


@app.command()
def create(
    name: str,
    packages: Annotated[list[str] | None, typer.Argument(metavar="PACKAGE...")] = None,
    language: Annotated[str, typer.Option(metavar="python|r")] = "python",
    version: Annotated[str | None, typer.Option(help="Of Python or R.")] = None,
    manager: Manager = None,
    runner: Runner = "local",
    json: Json = False,
) -> None:
    """Build one, and wait for it."""
    caller, runner = _open(runner)
    from apps.runners import environments
    from apps.runners.arguments import NewEnvironment

    given = sent(name=name, packages=packages, language=language, version=version, manager=manager)
    _follow(environments.create(caller, runner, NewEnvironment.parse(given, spell)))


@app.command()
def install(
    name: str, packages: Packages, manager: Manager = None, runner: Runner = "local", json: Json = False
) -> None:
    """Add or upgrade packages."""
    _change("install", runner, name, packages, manager)


@app.command()
def uninstall(name: str, packages: Packages, runner: Runner = "local", json: Json = False) -> None:
    """Remove packages."""
    _change("uninstall", runner, name, packages, None)


@app.command()
def cancel(name: str, runner: Runner = "local", json: Json = False) -> None:
    """Stop its build."""
    caller, runner = _open(runner)
    from apps.runners import access, environments

    environments.cancel(caller, access.get_environment(runner, name))
    output.show({"cancelled": name})


@app.command("list")
def list_environments(runner: Runner = "local", json: Json = False) -> None:
    """Those of one Runner."""
    _, runner = _open(runner)
    from apps.runners import access
    from apps.runners.documents import EnvironmentRecord

    rows = [EnvironmentRecord.of(row).plain() for row in access.environments_on(runner)]
    output.show({"environments": rows}, lambda: output.table(rows, ["name", "language", "state"], "There are none."))


@app.command()
def delete(name: str, runner: Runner = "local", json: Json = False) -> None:
    """Remove it from its machine. The record of its revisions stays."""
    caller, runner = _open(runner)
    from apps.runners import access, environments

    environments.delete(caller, access.get_environment(runner, name))
    output.show({"deleted": name})


@app.command()
def sources(
    channel: Annotated[list[str] | None, typer.Option(help="A conda channel's name or URL. Repeats.")] = None,
    pip_index: Annotated[str | None, typer.Option(help="Empty for pip's own default.")] = None,
    json: Json = False,
) -> None:
    """Show or set where packages come from, on every Runner."""
    caller = console()
    from apps.runners import environments
    from apps.runners.arguments import Sources

    if changes := sent(conda_channels=channel, pip_index_url=pip_index):
        environments.set_sources(caller, Sources.parse(environments.sources().plain() | changes))
    output.show(environments.sources().plain())


def _open(runner: str) -> tuple["Caller", str]:
    """A build outlives the command that began it, and there may be no server to see its end."""
    caller = console()
    from apps.runners import access, revisions

    revisions.catch_up(runner_id := access.usable_runner(caller, runner))
    return caller, runner_id


def _change(action: str, runner: str, name: str, packages: list[str], manager: str | None) -> None:
    caller, runner = _open(runner)
    from apps.runners import access, environments
    from apps.runners.arguments import PackageChange

    environment = access.get_environment(runner, name)
    act = environments.install if action == "install" else environments.uninstall
    _follow(act(caller, environment, PackageChange.parse(sent(packages=packages, manager=manager), spell)))


def _follow(revision: "Revision") -> None:
    from apps.runners import revisions
    from apps.runners.documents import RevisionDetail

    with output.progress() as show:
        while revisions.wait_briefly(revision, 1).state == revision.State.BUILDING:
            show(lambda: RevisionDetail.of(revision).log.strip().rpartition("\n")[2][:100])
    reply = RevisionDetail.of(revision).plain()
    shown = {
        "Revision": f"{revision} ({revision.state})",
        "Packages": len(revision.packages),
        "Problem": revision.problem,
    }
    output.show(reply, lambda: output.fields(shown))
    if revision.problem:
        raise typer.Exit(2)
