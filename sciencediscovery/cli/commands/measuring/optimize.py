"""`optimize`: from a repository to a checked campaign and, with an agent, on to its final and a branch."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from apps.api.declare import as_flag
from apps.api.operations import campaigns as ops
from apps.api.operations.records import GetCampaign, ListHistory
from apps.campaigns.setup import config
from apps.errors import Conflict, Invalid, NotFound, Unavailable
from sciencediscovery.cli import output, verdicts
from sciencediscovery.cli.commands.measuring import records
from sciencediscovery.cli.groups import command_for
from sciencediscovery.cli.transport import Reply, call, default_session, is_remote, transport

# What chooses the environment, the compilers and their flags. None of them is a secret, as other variables may be.
FROM_THE_SHELL = """
    VIRTUAL_ENV CONDA_PREFIX PYTHONPATH LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH CC CXX FC
    CFLAGS CXXFLAGS CPPFLAGS FFLAGS LDFLAGS RUSTFLAGS RUSTUP_TOOLCHAIN GOFLAGS JAVA_HOME CUDA_HOME TZ OMP_NUM_THREADS
    OPENBLAS_NUM_THREADS MKL_NUM_THREADS
""".split()  # noqa: SIM905


def shell_variables() -> list[str]:
    return [f"{name}={os.environ[name]}" for name in FROM_THE_SHELL if os.environ.get(name)]


def start(
    agent: Annotated[
        list[str] | None, typer.Option(help="An agent profile, which takes it to the final and a branch. Repeats.")
    ] = None,
    agents: Annotated[int | None, typer.Option(help="How many agents work at once (one of each).")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch for the agents' proved code (optimize/ID).")] = None,
    file: Annotated[Path | None, typer.Option("--config", help="The same keys in TOML. Flags win.")] = None,
    **given: Any,
) -> None:
    """Exits with 2 if the check does not pass."""
    if (agents or branch) and not agent:
        raise Invalid("invalid_arguments", "--agents and --branch need --agent, the name of an agent profile.")
    settings = config.laid_over(file, given, at=Path.cwd(), afar=is_remote())
    arguments = ops.OptimizeRepo.parse({"repo": str(Path.cwd()), **settings}, as_flag)
    crew = ops.EngageAutopilot.parse({"agent": agent, "agents": agents}, as_flag) if agent else None
    if crew:
        _require_profiles(crew.agent, arguments.session)
    reply = _checked(_start(arguments))
    is_sound = reply["assessment"] and reply["assessment"]["verdict"] == "PASS"
    if crew and is_sound:
        _tell(f"{reply['assessment']['message']}\nFixed: {', '.join(reply['fixed']) or 'nothing'}")
        reply = _through_the_final(reply["id"], crew)
        reply |= _branch(reply, branch or f"optimize/{reply['id'][4:12]}")
    verdicts.show_campaign(reply)
    if not is_sound:
        raise typer.Exit(2)


optimize = command_for(ops.OptimizeRepo, start, without=["agent"])


def _require_profiles(names: list[str], session: str | None) -> None:
    """Before anything is frozen or measured."""
    from apps.api.operations.agents import ListAgents
    from apps.api.operations.projects import GetSession

    project = (call(GetSession, session=session) if session else default_session())["project_id"]
    known = [profile["name"] for profile in call(ListAgents, project=project)["agents"]]
    if unknown := [name for name in names if name.lower() not in map(str.lower, known)]:
        have = f"It has: {', '.join(known)}." if known else "Make one with `harness set` and then `profile set`."
        raise NotFound("agent_not_found", f"The Project has no agent profile named {unknown[0]!r}. {have}")


def _start(arguments: ops.OptimizeRepo) -> Reply:
    if is_remote():
        from sciencediscovery.cli.transport import laptop

        return laptop.start_campaign(arguments)
    given = arguments.model_dump(exclude_defaults=True)
    if [name.lower() for name in arguments.runner] == ["local"]:  # the shell's paths mean nothing elsewhere
        chosen = () if not (arguments.python or arguments.environment) else ("VIRTUAL_ENV=", "CONDA_PREFIX=")
        given = config.merged({"env": [one for one in shell_variables() if not one.startswith(chosen)]}, given)
    return call(ops.OptimizeRepo, **given)


def _checked(started: Reply) -> Reply:
    """The status after a check on each Runner, or after the first that does not pass."""
    reply = verdicts.verdict_of(started)
    for runner in started["runners"][1:]:
        if reply["assessment"] and reply["assessment"]["verdict"] == "PASS":
            reply = verdicts.verdict_of(call(ops.CheckCampaign, campaign=started["id"], runner=runner))
    return reply | {"repo": started["repo"]}


def _through_the_final(campaign: str, crew: ops.EngageAutopilot) -> Reply:
    from apps.api.operations.tasks import GetTask
    from apps.api.operations.waiting import Wait

    with _a_server(), output.progress() as progress:
        reply, told = call(ops.EngageAutopilot, campaign=campaign, **crew.plain()), set[str]()
        _tell(f"Watch it at {reply['url']}")
        while ids := reply["pilot_task_ids"]:
            pending = reply["pending"]
            progress(
                f"{_title(pending['round'], pending['kind'])}. {pending['progress']}"
                if pending
                else "The agent is at work"
            )
            tasks = [call(GetTask, task=one) for one in ids]
            if not (at_work := [task["id"] for task in tasks if not task["attention"]]):
                message = f"{_needs_a_person(tasks[0])} The campaign stays open."
                raise Conflict("needs_person", message, campaign=campaign, task=ids[0])
            call(Wait, ids=at_work, any=True, wait_seconds=1)
            reply = call(GetCampaign, campaign=campaign)
            for line in _news(campaign, tasks):
                if line not in told:
                    told.add(line)
                    _tell(line)
            if not reply["pilot_task_ids"]:  # the final has its verdict, and its agent has yet to be told
                call(Wait, ids=at_work, wait_seconds=20)
    return reply


def _news(campaign: str, tasks: list[Reply]) -> Iterator[str]:
    """All that has happened so far, a line each."""
    from apps.api.operations.tasks import ListTurns

    for row in call(ListHistory, campaign=campaign)["history"]:
        if row["verdict"] and row["round"]:
            gain = "" if row["gain"] is None else f" {row['gain']:+g}"
            yield f"Round {row['round']}: {row['verdict']} ({row['reason']}){gain}. {row['hypothesis']}"
    for task in tasks:
        for turn in call(ListTurns, task=task["id"])["turns"]:
            if turn["error"]:
                yield f"Turn {turn['number']} of the Task {task['id']} failed. {turn['error']}"
        if task["attention"]:
            yield _needs_a_person(task)


def _needs_a_person(task: Reply) -> str:
    return f"The Task {task['id']} needs a person. {task['attention']['message']}"


def _branch(reply: Reply, name: str) -> Reply:
    if not (reply["state"] == "completed" and reply["assessment"] and reply["assessment"]["verdict"] == "PASS"):
        return {"branch": None}
    if not reply["commit"]:
        output.note(
            "The baseline was on no Git commit, so there is no branch. `campaign export --patch` gives the code."
        )
        return {"branch": None}
    made = records.propose(reply["id"], None, None, name)
    return {"branch": made["branch"], "warnings": [*reply["warnings"], *made["warnings"]]}


@contextlib.contextmanager
def _a_server() -> Iterator[None]:
    """Agents need a server. If none is up, one runs until the block ends."""
    if transport().has_server():
        yield
        return
    from django.conf import settings

    from sciencediscovery.server import children

    command = [sys.executable, "-P", "-m", "sciencediscovery", "up", "--port", "0", "--json"]
    with (
        (settings.HOME / "optimize-server.log").open("w") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            preexec_fn=lambda: children.end_with_parent(signal.SIGTERM),
        ) as server,
    ):
        try:
            assert server.stdout
            said = json.loads(("".join(itertools.takewhile("}\n".__ne__, server.stdout)) or "{") + "}")
            if "url" not in said:
                raise Unavailable(
                    "start_failed", f"No server could be started. {said.get('error', '')} See {log.name}."
                )
            settings.PUBLIC_URL = said["url"]
            _tell(f"A server runs until this command ends. Sign in, once: {said['sign_in_url']}")
            yield
        except KeyboardInterrupt:
            output.note("Stopped. `sciencediscovery up` lets the agents go on.")
            raise
        finally:
            server.terminate()


def _title(number: int | None, kind: str) -> str:
    return f"Round {number}" if number else kind.title()


def _tell(line: str) -> None:
    output.note(line) if output.wants_json() else output.say(line)
