import json as json_module
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.errors import Invalid
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent
from sciencediscovery.cli.lab import Reply, open_work, server_url
from sciencediscovery.cli.output import Json
from sciencediscovery.cli.project import ProjectId
from sciencediscovery.cli.task import Id, Session

app = typer.Typer(help="Long work that the server runs once, and watches.")


@app.command()
def submit(
    args: Annotated[list[str], typer.Argument(metavar="-- PROGRAM ARG...")],
    directory: Annotated[
        Path | None, typer.Option(help="Where it runs: by default here, but on another machine in the workspace.")
    ] = None,
    runner: Annotated[str | None, typer.Option(help="One of the Session's Runners. By default, local.")] = None,
    environment: Annotated[str | None, typer.Option(help="A managed environment, or a prefix on the Runner.")] = None,
    task: Annotated[
        str | None, typer.Option(help="A Task of your own to put it under, in that Task's directory.")
    ] = None,
    name: str | None = None,
    group: str | None = None,
    param: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, for the group's table. Repeats.")] = None,
    completion_file: Annotated[
        str | None, typer.Option(help="In its directory: where it will write its result.")
    ] = None,
    request_id: Annotated[str | None, typer.Option(help="Makes it safe to run this again.")] = None,
    platform: Annotated[
        str | None, typer.Option(help="runner; or slurm or inspire, which take sbatch's or inspire's arguments.")
    ] = None,
    cpus: float | None = None,
    gpus: float | None = None,
    memory: Annotated[str | None, typer.Option(help="Such as 4G. It is killed if it uses more.")] = None,
    session: Session = None,
    json: Json = False,
) -> None:
    """Start one, and return at once. `sciencediscovery wait ID` sleeps until it has ended."""
    elsewhere = server_url() or (runner or "local").lower() != "local"
    given = sent(
        runner=runner,
        environment=environment
        if elsewhere or "/" not in (environment or "")
        else str(Path(str(environment)).absolute()),
        args=args,
        directory=str(directory or ".") if elsewhere else str((directory or Path()).absolute()),
        task_id=task,
        session=session,
        name=name,
        group=group,
        params=dict(map(_parameter, param or [])),
        completion_file=completion_file,
        request_id=request_id,
        platform=platform,
        cpus=cpus,
        gpus=gpus,
        memory=memory,
    )
    _show(open_work().submit(given))


@app.command()
def register(
    name: Annotated[str, typer.Argument(help="Its name on the platform; of a Slurm job, its id.")],
    workspace: Annotated[str | None, typer.Option(help="Inspire's. By default, the Runner's name.")] = None,
    kind: str = "job",
    platform: str | None = None,
    runner: Annotated[str | None, typer.Option(help="For Slurm, the login node. By default, local.")] = None,
    group: str | None = None,
    session: Session = None,
    json: Json = False,
) -> None:
    """Watch work that you started some other way."""
    where = sent(workspace=workspace or runner or "local", platform=platform, runner=runner, session=session)
    _show(open_work().register(sent(name=name, kind=kind, group=group) | where))


@app.command("list")
def list_experiments(
    session: Session = None,
    task: str | None = None,
    group: str | None = None,
    status: str | None = None,
    json: Json = False,
) -> None:
    """The newest 200."""
    reply = open_work().experiments(session=session, task=task, group=group, status=status)
    columns = ["id", "title", "status", "exit_code", "group"]
    output.show(reply, lambda: output.table(reply["experiments"], columns, "There are none."))


@app.command()
def show(experiment_id: Id, json: Json = False) -> None:
    """How it stands."""
    _show(open_work().experiment(experiment_id))


@app.command()
def logs(experiment_id: Id, json: Json = False) -> None:
    """The end of its output."""
    reply = open_work().log(experiment_id)
    output.show(reply, lambda: output.say(reply["text"]))


@app.command()
def cancel(experiment_id: Id, json: Json = False) -> None:
    """Ask its platform to stop it."""
    _show(open_work().experiment(experiment_id, "cancel"))


@app.command()
def abandon(experiment_id: Id, json: Json = False) -> None:
    """Give up on one whose fate cannot be learned. It is never counted as a success."""
    _show(open_work().experiment(experiment_id, "abandon"))


@app.command()
def export(group: str, project: ProjectId = None) -> None:
    """Print a group's parameters and metrics as CSV."""
    sys.stdout.write(open_work().csv(project, group))


@app.command()
def usage(
    project: ProjectId = None,
    days: Annotated[int | None, typer.Option(min=1, max=3660, help="Today is the last. By default, all.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print a row for each run.")] = False,
    json: Json = False,
) -> None:
    """A Project's CPU and GPU hours."""
    if csv:
        sys.stdout.write(open_work().usage_csv(project, days))
        return
    reply = open_work().usage(project, days)
    totals = [*reply["by_platform"], {**reply, "name": "in all"}]
    rows = [row | {key: f"{row[key]:,.2f}" for key in ("cpu_hours", "gpu_hours")} for row in totals]
    output.show(reply, lambda: output.table(rows, ["name", "count", "cpu_hours", "gpu_hours"], ""))


def _parameter(assignment: str) -> tuple[str, Any]:
    """0.01, 1e-3 and true are what they look like. 3.10, 007 and 12e34 would lose their spelling, so they stay text."""
    name, equals, text = assignment.partition("=")
    if not equals:
        raise Invalid("invalid_arguments", f"--param: give {assignment!r} as NAME=VALUE.")
    if re.fullmatch(r"true|false|null|-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9]|\.0)?([eE]-[0-9]{1,2})?", text):
        return name, json_module.loads(text)
    return name, text


def _show(report: Reply) -> None:
    experiment = report["experiment"]
    shown = {
        "Experiment": f"{experiment['title']} ({experiment['id']})",
        "Status": experiment["status"],
        "Exit code": experiment["exit_code"],
        "Why" if experiment["status"] == "queued" else "Problem": experiment["problem"]
        or report["monitoring"]["query_error"],
        "Metrics": [f"{name} {value}" for name, value in experiment["metrics"].items()],
        "Page": experiment["url"],
    }
    output.show(report, lambda: output.fields(shown))
