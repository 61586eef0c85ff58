"""The `sciencediscovery` command. It imports only the module of the command that is run, so that it starts quickly."""

import pkgutil
import sys
from collections.abc import Collection
from typing import Annotated

import typer

from apps import optional
from apps.errors import Invalid, Refusal
from apps.version import __version__
from sciencediscovery import startup
from sciencediscovery.cli import output

# Each word, with its function or its group in `commands/`, and its line in --help.
COMMANDS = {
    "optimize": ("measuring.optimize:optimize", "Speed up the repository that you are in, and prove it."),
    "up": ("server:up", "Run the server."),
    "doctor": ("server:doctor", "Check each part, and say how to mend it."),
    "campaign": ("measuring.campaign:group", "Optimise code under a frozen protocol."),
    "run": ("measuring.run:run", "Compare two commands, or two Git refs, once."),
    "dashboard": ("measuring.records:dashboard", "Write a campaign's report as one HTML file."),
    "experiment": ("experiment:group", "Long work that the server runs once, and watches."),
    "sweep": ("sweep:group", "Search for the best parameters of a command."),
    "wait": ("task:wait", "Sleep until work has ended."),
    "task": ("task:group", "Agents' Tasks."),
    "profile": ("agents:profiles", "A Project's agent profiles."),
    "harness": ("agents:harnesses", "The agent programs that the server may start."),
    "connect": ("connect:connect", "Print the MCP configuration for your own agent."),
    "guide": ("connect:guide", "Print or install the guide that teaches an agent campaigns."),
    "workspace": ("workspace:group", "Copy files to and from a Session's workspace."),
    "knowledge": ("knowledge:group", "A Project's library of Markdown, text and PDF."),
    "runner": ("runner:group", "The machines that run experiments and campaigns."),
    "environment": ("environment:group", "Managed Python and R environments."),
    "platform": ("platform:group", "Where experiments run: a Runner, Slurm or Inspire."),
    "benchmarks": ("measuring.benchmarks:group", "Task packs: ready-made optimisation tasks."),
    "agents": ("measuring.dispatch:group", "Hand work to a new conversation of your own agent."),
    "methods": ("methods:group", "The task backend for research methods."),
    "project": ("project:projects", "Projects, their members and their granted folders."),
    "session": ("project:sessions", "The Sessions of a Project."),
    "user": ("accounts:users", "The people of the lab."),
    "token": ("accounts:tokens", "Agent tokens for MCP, and personal tokens for the REST API too."),
    "link": ("accounts:link", "Print a link that signs a user in once."),
    "backup": ("upkeep:backup", "Save the whole lab in one file."),
    "restore": ("upkeep:restore", "Make a lab from a backup."),
    "clean": ("upkeep:clean", "Remove what is old and that nothing cites."),
    "reference": ("server:reference", "Print the reference of every operation."),
}
OF_TASK_PACKS = ("benchmarks", "agents")


def build(words: Collection[str] = COMMANDS) -> typer.Typer:
    """Commands other than these get only their line in --help."""
    app = typer.Typer(
        help="A lab server on which agents run experiments and optimise code, with results that can be believed.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(options)
    for word, (target, summary) in COMMANDS.items():
        if word in OF_TASK_PACKS and not optional.has_benchmarks():
            continue
        found = pkgutil.resolve_name(f"{__package__}.commands.{target}") if word in words else lambda: None
        if callable(found):
            app.command(word, short_help=summary)(found)
        else:
            app.add_typer(found.build(), name=word, help=summary)
    passed_on = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
    app.command(context_settings=passed_on)(manage)
    return app


def options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    json: output.Json = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def manage(context: typer.Context) -> None:
    """Django's manage.py."""
    startup.manage(context.args)


def main() -> None:
    try:
        for argument in sys.argv[1:]:
            argument.encode()
        app = build([word for word in sys.argv[1:] if not word.startswith("-")][:1])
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
