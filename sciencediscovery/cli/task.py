import math
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from apps.errors import Invalid
from apps.projects import files
from sciencediscovery.cli import output
from sciencediscovery.cli.flags import sent
from sciencediscovery.cli.lab import Reply, open_work, server_url
from sciencediscovery.cli.output import Json

app = typer.Typer(help="Agents' Tasks.")

Id = Annotated[str, typer.Argument(metavar="ID")]
Session = Annotated[str | None, typer.Option(help="The Session's id.")]


@app.command()
def create(
    agent: Annotated[str, typer.Option(help="A profile's name.")],
    prompt: Annotated[str | None, typer.Option(help="What the agent should do.")] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="Instead of --prompt.")] = None,
    title: str | None = None,
    directory: Annotated[Path | None, typer.Option(help="Its working directory. By default a new, empty one.")] = None,
    depends_on: Annotated[list[str] | None, typer.Option(help="A Task that must complete first. Repeats.")] = None,
    group: str | None = None,
    parent: str | None = None,
    runner: Annotated[str | None, typer.Option(help="Where its experiments run. By default, local.")] = None,
    max_turns: int | None = None,
    max_tokens: int | None = None,
    request_id: Annotated[str | None, typer.Option(help="Makes it safe to run this again.")] = None,
    session: Session = None,
    json: Json = False,
) -> None:
    """Give an agent a job. It starts when a model slot is free."""
    if (prompt is None) == (prompt_file is None):
        raise Invalid("invalid_arguments", "Give either --prompt or --prompt-file.")
    given = sent(
        agent=agent,
        prompt=files.read_text(prompt_file) if prompt_file else prompt,
        title=title,
        directory=directory and str(directory if server_url() else directory.absolute()),
        depends_on=depends_on,
        group=group,
        parent=parent,
        runner=runner,
        max_turns=max_turns,
        max_tokens=max_tokens,
        request_id=request_id,
    )
    work = open_work()
    _show(work.create_task(session, given))
    if not work.is_up():
        print("No server is running, so it waits for `sciencediscovery up`.", file=sys.stderr)


@app.command("list")
def list_tasks(session: Session = None, state: str | None = None, group: str | None = None, json: Json = False) -> None:
    """The newest 200."""
    reply = open_work().tasks(session=session, state=state, group=group)
    output.show(
        reply, lambda: output.table(reply["tasks"], ["id", "title", "state", "agent", "group"], "There are none.")
    )


@app.command()
def show(task_id: Id, json: Json = False) -> None:
    """How it stands, and why it cannot finish yet."""
    _show(open_work().task(task_id))


@app.command()
def pause(task_id: Id, json: Json = False) -> None:
    """Start no further turn. A running one goes on to its end."""
    _show(open_work().task(task_id, "pause"))


@app.command()
def resume(
    task_id: Id, message: Annotated[str, typer.Option(help="For the agent's next turn.")] = "", json: Json = False
) -> None:
    """Let a paused Task go on. With a message, this also wakes one that is waiting."""
    _show(open_work().task(task_id, "resume", {"message": message}))


@app.command()
def cancel(task_id: Id, json: Json = False) -> None:
    """Stop it, and its sub-agents. Its experiments go on."""
    _show(open_work().task(task_id, "cancel"))


@app.command()
def close(task_id: Id, json: Json = False) -> None:
    """End a resident agent's process. Its conversation is resumed in a new one when there is news."""
    _show(open_work().task(task_id, "close"))


@app.command()
def finish(
    task_id: Id,
    summary: Annotated[str, typer.Option()],
    marker: Annotated[list[str] | None, typer.Option(help="A receipt_marker that `wait` printed. Repeats.")] = None,
    json: Json = False,
) -> None:
    """Complete it, through the same gate as an agent."""
    _show(open_work().task(task_id, "finish", sent(summary=summary, markers=marker)))


def wait(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Of experiments, campaign attempts or Tasks.")],
    first: Annotated[bool, typer.Option("--any", help="Return when one has ended, and not when all have.")] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="In seconds. Past it, the exit status is 1.")] = None,
    json: Json = False,
) -> None:
    """Sleep until work has ended, then print its results. An agent can run this in the background."""
    work = open_work()
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with output.progress():
        reply = work.wait({"ids": ids, "any": first, "wait_seconds": 0})
        while not reply["done"] and (left := deadline - time.monotonic()) > 0:
            reply = work.wait({"ids": ids, "any": first, "wait_seconds": min(left, 20)})
    rows = [{**result, "exit_code": result["facts"].get("exit_code")} for result in reply["results"]]
    rows += [{"id": thing, "status": "has not ended", "exit_code": None} for thing in reply["pending"]]
    output.show(reply, lambda: output.table(rows, ["id", "status", "exit_code"], ""))
    if not reply["done"]:
        raise typer.Exit(1)


def _show(task: Reply) -> None:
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
