"""A hand-run campaign. These commands need only its folder and, to record a run, the lab that measured it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.declare import as_flag
from apps.api.operations.campaigns import GetRun
from sciencediscovery import startup
from sciencediscovery.cli import output
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.transport import call

DASHBOARD = "dashboard.html"
Directory = Annotated[Path, typer.Option(help="The hand-run campaign's folder.")]
Round = Annotated[int, typer.Option("--round", help="From 1.")]
Candidate = Annotated[str, typer.Option(help="Your name for it, within the round.")]


def init(
    directory: Directory, id: Annotated[str, typer.Option("--id", help="What to call it.")], json: Json = False
) -> None:
    """Begin a hand-run campaign: a notebook of `run` results, with no frozen protocol and no final."""
    startup.load()
    from apps.campaigns.storage import hand_run

    _show(directory, hand_run.init(directory, hand_run.InitArguments.parse({"id": id}, as_flag)).plain())


def record(
    directory: Directory,
    number: Round,
    candidate: Candidate,
    run_id: Annotated[str, typer.Option(help="The `id` that `run` printed.")],
    title: Annotated[str, typer.Option(help="What was changed.")],
    json: Json = False,
) -> None:
    """Add the result of a `run` to a hand-run campaign."""
    startup.load()
    from apps.campaigns import schemas
    from apps.campaigns.storage import hand_run

    given = {"round": number, "candidate": candidate, "run_id": run_id, "title": title}
    arguments = hand_run.RecordArguments.parse(given, as_flag)
    hand_run.read(directory)
    run = schemas.Run.model_validate(call(GetRun, run=arguments.run_id))
    _show(directory, hand_run.record(directory, arguments, run).plain() | {"verdict": run.verdict})


def decide(
    directory: Directory,
    number: Round,
    candidate: Candidate,
    outcome: Annotated[str, typer.Option(metavar="adopted|rejected|rolled_back|no_gain|noise")],
    reason: str = "",
    json: Json = False,
) -> None:
    """Say what became of a recorded candidate. Earlier decisions stay on record."""
    startup.load()
    from apps.campaigns.storage import hand_run

    given = {"round": number, "candidate": candidate, "outcome": outcome, "reason": reason}
    entry = hand_run.decide(directory, hand_run.DecideArguments.parse(given, as_flag))
    _show(directory, entry.plain() | {"verdict": entry.run.verdict, "warnings": entry.warnings})


def report(directory: Path) -> str:
    startup.load()
    from apps.campaigns.reports.report import render_notebook
    from apps.campaigns.storage import hand_run

    return render_notebook(hand_run.read(directory))


def _show(directory: Path, reply: dict[str, Any]) -> None:
    from apps.campaigns.storage import folder, hand_run

    with hand_run.locked(directory):
        folder.replace(directory / DASHBOARD, report(directory).encode())
    reply["dashboard"] = str(directory.absolute() / DASHBOARD)
    names = ("id", "round", "candidate", "verdict", "outcome", "warnings", "dashboard")
    output.show(reply, lambda: output.fields({name.capitalize(): reply.get(name) for name in names}))
