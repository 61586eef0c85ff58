import math
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.operations import tasks as ops
from apps.api.operations.waiting import Wait
from apps.errors import Invalid
from apps.projects.storage import files
from sciencediscovery.cli import output
from sciencediscovery.cli.groups import Group
from sciencediscovery.cli.transport import Reply, call, transport

group = Group("task", ops)
group.table(ops.FindTasks, "id title state agent group", most=200)


@group.command(ops.CreateTask, paths=["directory"])
def create(prompt_file: Annotated[Path | None, typer.Option(help="Instead of --prompt.")] = None, **given: Any) -> None:
    if ("prompt" in given) == bool(prompt_file):
        raise Invalid("invalid_arguments", "Give either --prompt or --prompt-file.")
    show_task(call(ops.CreateTask, **given, **({"prompt": files.read_text(prompt_file)} if prompt_file else {})))
    if not transport().has_server():
        print("No server is running, so it waits for `sciencediscovery up`.", file=sys.stderr)


@group.shows(ops.FinishTask)
def show_finished(reply: Reply) -> None:
    show_task(call(ops.GetTask, task=reply["task_id"]))


@group.shows(ops.GetTask, ops.PauseTask, ops.ResumeTask, ops.CancelTask, ops.CloseResident)
def show_task(task: Reply) -> None:
    usage = task["usage"]
    shown = {
        "Task": f"{task['title']} ({task['id']})",
        "State": task["state"],
        "Needs you": task["attention"] and task["attention"]["message"],
        "Outstanding": [f"{obstacle['id']} is {obstacle['reason']}" for obstacle in task["outstanding"]],
        "Left running": task["still_running"],
        "Summary": task["summary"],
        "Turns": task["turns"],
        "Tokens": usage["input_tokens"] and f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out",
        "Directory": task["directory"],
        "Page": task["url"],
    }
    output.show(task, lambda: output.fields(shown))


def wait(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Of experiments, sweeps, attempts or Tasks.")],
    first: Annotated[bool, typer.Option("--any", help="Return when one has ended, and not when all have.")] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="In seconds. Past it, the exit status is 1.")] = None,
    json: output.Json = False,
) -> None:
    """Sleep until work has ended, then print its results. An agent can run this in the background."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with output.progress():
        reply = call(Wait, ids=ids, any=first, wait_seconds=0)
        while not reply["done"] and (left := deadline - time.monotonic()) > 0:
            reply = call(Wait, ids=ids, any=first, wait_seconds=min(left, 20))
    rows = [{**result, "exit_code": result["facts"].get("exit_code")} for result in reply["results"]]
    shown = {row["id"] for row in rows}
    rows += [{"id": one, "status": "has not ended", "exit_code": None} for one in reply["pending"] if one not in shown]
    output.show(reply, lambda: output.table(rows, ["id", "status", "exit_code"], ""))
    for result in [] if output.wants_json() else reply["results"]:
        for seen in result["facts"].get("conditions_met", []):
            output.say(f"{result['id']}: {seen}")
    if not reply["done"]:
        raise typer.Exit(1)
