import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.operations import experiments as ops
from apps.api.operations import provenance
from apps.errors import Invalid
from apps.experiments.rules.param_text import value_of
from apps.experiments.rules.query import Query
from sciencediscovery.cli import output, run_files
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, download, is_remote

FOLLOWED_LINES = 20  # that --follow begins with

group = Group("experiment", ops, provenance)
run_files.add_to(group)


@group.command(ops.ListExperiments)
def list_experiments(limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 200, **given: Any) -> None:
    reply = call(ops.ListExperiments, max_rows=limit, **given)
    keys = Query.parse(given.get("where", ""), given.get("sort", "")).keys
    rows = [row | {str(key): key.of(row) for key in keys} for row in reply["experiments"]]
    columns = ["id", "title", "status", *(map(str, keys) if keys else ["exit_code"]), "group"]
    output.show(reply, lambda: output.table(rows, columns, "There are none."))


@group.command(ops.SubmitExperiment)
def submit(**given: Any) -> None:
    """Put the command after `--`. Beside the server, it runs in the current folder by default."""
    show_experiment(call(ops.SubmitExperiment, **as_submitted(given)))


def as_submitted(given: dict[str, Any]) -> dict[str, Any]:
    """The flags of a command that starts experiments, as its operation takes them."""
    if not is_remote() and given.get("runner", "local").lower() == "local":
        given["directory"] = str(Path(given.get("directory", ".")).absolute())
        if "/" in given.get("environment", ""):
            given["environment"] = str(Path(given["environment"]).absolute())
    return _with_params(given)


@group.command(ops.RegisterOwnExperiment, paths=["directory"])
def register(
    kind: Annotated[str, typer.Option(help="Of resource.")] = "job",
    workspace: Annotated[str | None, typer.Option(help="Inspire's. By default, the Runner's name.")] = None,
    **given: Any,
) -> None:
    workspace = workspace or given.get("runner", "local")
    show_experiment(call(ops.RegisterOwnExperiment, kind=kind, workspace=workspace, **_with_params(given)))


@group.command(provenance.RerunExperiment)
def rerun(**given: Any) -> None:
    show_experiment(call(provenance.RerunExperiment, **_with_params(given)))


@group.command(ops.ExportExperiments)
def export(**given: Any) -> None:
    sys.stdout.buffer.writelines(download(ops.ExportExperiments, **given))


@group.command(ops.SummariseUsage)
def usage(csv: Annotated[bool, typer.Option("--csv", help="Print a row for each run.")] = False, **given: Any) -> None:
    if csv:
        sys.stdout.buffer.writelines(download(ops.ExportUsage, **given))
        return
    reply = call(ops.SummariseUsage, **given)
    totals = [*reply["by_platform"], {**reply, "name": "in all"}]
    rows = [row | {key: f"{row[key]:,.2f}" for key in ("cpu_hours", "gpu_hours")} for row in totals]
    output.show(reply, lambda: output.table(rows, ["name", "count", "cpu_hours", "gpu_hours"], ""))


@group.command(ops.GetExperimentLog)
def logs(
    whole: Annotated[bool, typer.Option("--all", help="Print the whole log.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Go on printing until the job has ended.")] = False,
    grep: Annotated[str | None, typer.Option(help="Print the lines that match this regular expression.")] = None,
    json: output.Json = False,
    **given: Any,
) -> None:
    """With --all, --follow or --grep it prints plain text, into a pipe too, unless you give --json."""
    if not (whole or follow or grep is not None):
        reply = call(ops.GetExperimentLog, **given)
        output.show(reply, lambda: output.say(reply["text"]))
        return
    start = -FOLLOWED_LINES if follow and not whole and grep is None else 1
    texts = _log_texts(follow, start=start, grep=grep, **given)
    if json:
        output.show({"text": "".join(texts)})
        return
    for text in texts:
        print(output.printable(text), end="", flush=True)


@group.shows(ops.GetExperimentMetrics)
@output.on_terminal
def show_metrics(reply: Reply) -> None:
    rows = [_summary(name, curve) for name, curve in reply["series"].items() if curve["steps"]]
    output.table(rows, ["curve", "points", "step", "last", "min", "max"], "It has no points.")
    for problem in reply["problems"]:
        output.note(problem)


@group.shows(ops.GetExperiment, ops.CancelExperiment, ops.AbandonExperiment, ops.KeepWaiting)
def show_experiment(report: Reply) -> None:
    experiment = report["experiment"]
    problem = experiment["problem"] or report["monitoring"]["query_error"]
    recorded = experiment["provenance"] or {}
    shown = {
        "Experiment": f"{experiment['title']} ({experiment['id']})",
        "Status": experiment["status"],
        "Exit code": experiment["exit_code"],
        "Why" if experiment["status"] == "queued" else "Problem": problem,
        "Metrics": [f"{name} {value}" for name, value in experiment["metrics"].items()],
        "Commit": recorded.get("commit") and recorded["commit"] + (" with changes" if recorded["uncommitted"] else ""),
        "Rerun of": recorded.get("rerun_of"),
        "Provenance": " ".join(recorded.get("notes", [])),
        "Page": experiment["url"],
    }
    output.show(report, lambda: output.fields(shown))
    for line in [] if output.wants_json() else report["digest"]:
        output.say(line, "dim")


def _log_texts(follow: bool, **asked: Any) -> Iterator[str]:
    waits = False
    while True:
        reply = call(ops.ReadExperimentLog, wait_seconds=20 if waits else 0, **asked)
        yield reply["text"]
        asked["start"], waits = reply["next_line"], reply["growing"] if follow else reply["catching_up"]
        if reply["next_line"] > reply["total_lines"] and not waits:
            break
    if reply["note"]:
        output.note(reply["note"])


def _summary(name: str, curve: Reply) -> dict[str, Any]:
    finite = [value for value in curve["values"] if not isinstance(value, str)] or [math.nan]
    figures = {"last": float(curve["values"][-1]), "min": min(finite), "max": max(finite)}
    shown = {column: f"{value:.6g}" for column, value in figures.items()}
    return {"curve": name, "points": f"{curve['count']:,}", "step": curve["steps"][-1], **shown}


def _with_params(given: dict[str, Any]) -> dict[str, Any]:
    return given | {"params": dict(map(_parameter, given.get("params", [])))}


def _parameter(assignment: str) -> tuple[str, Any]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise Invalid("invalid_arguments", f"--param: give {assignment!r} as NAME=VALUE.")
    return name, value_of(text)
