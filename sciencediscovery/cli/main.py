"""The `sciencediscovery` command. Each subcommand imports what it needs when it runs, so that all start quickly."""

import sys
from typing import Annotated

import typer

from apps.errors import Invalid, Refusal
from apps.version import __version__
from sciencediscovery import optional, startup
from sciencediscovery.cli import (
    accounts,
    agent,
    campaign,
    connect,
    environment,
    experiment,
    guide,
    knowledge,
    methods,
    output,
    platform,
    project,
    records,
    run,
    runner,
    server,
    task,
    upkeep,
    workspace,
)

app = typer.Typer(
    help="A lab server on which agents run experiments and optimise code, with results that can be believed.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(server.up)
app.command()(server.doctor)
app.command()(upkeep.backup)
app.command()(upkeep.restore)
app.command()(upkeep.clean)
app.command()(connect.connect)
app.command()(accounts.link)
app.command()(guide.guide)
app.command()(run.run)
app.command()(records.dashboard)
app.add_typer(campaign.app, name="campaign")
app.command()(task.wait)
app.add_typer(task.app, name="task")
app.add_typer(experiment.app, name="experiment")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(methods.app, name="methods")
app.add_typer(workspace.app, name="workspace")
app.add_typer(runner.app, name="runner")
app.add_typer(platform.app, name="platform")
app.add_typer(environment.app, name="environment")
app.add_typer(agent.agents, name="profile")
app.add_typer(agent.harnesses, name="harness")
app.add_typer(project.projects, name="project")
app.add_typer(project.sessions, name="session")
app.add_typer(accounts.tokens, name="token")
app.add_typer(accounts.users, name="user")
if optional.has_benchmarks():
    from sciencediscovery.cli import benchmarks, dispatch

    app.add_typer(benchmarks.app, name="benchmarks")
    app.add_typer(dispatch.app, name="agents")


@app.callback(invoke_without_command=True)
def options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    json: output.Json = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []})
def manage(context: typer.Context) -> None:
    """Django's manage.py."""
    startup.manage(context.args)


def main() -> None:
    try:
        for argument in sys.argv[1:]:
            argument.encode()
        sys.exit(app(prog_name="sciencediscovery", standalone_mode=False))
    except UnicodeEncodeError:
        refusal: Refusal = Invalid("invalid_arguments", "An argument, or a path, is not valid UTF-8.")
    except typer.TyperException as error:
        refusal = Invalid("invalid_arguments", f"{error.format_message()} See --help.")
    except Exception as error:
        refusal = _refusal_for(error)
    output.refuse(refusal)
    sys.exit(2)


def _refusal_for(error: Exception) -> Refusal:
    from apps import outages  # which loads Django's database layer

    if outage := outages.recognise(error):
        return outage
    if isinstance(error, Refusal):
        return error
    if isinstance(error, OSError):  # such as a path that the system itself refuses
        return Invalid("system_error", str(error))
    raise error
