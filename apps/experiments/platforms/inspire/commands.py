"""Run an agent's Inspire commands. The CLI follows links and has the account's keys, so it gets copies of files."""

import dataclasses
import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import PurePosixPath

from apps.errors import Forbidden, Invalid, NotFound
from apps.experiments import commands
from apps.experiments.lifecycle import jobs
from apps.experiments.models import Resource
from apps.experiments.platforms import Place, Printed, argv
from apps.experiments.platforms.inspire import grammar
from apps.experiments.platforms.inspire.cli import Cli, InspireSettings
from apps.experiments.platforms.inspire.grammar import Command
from apps.experiments.platforms.inspire.replies import Row
from apps.ids import new_id
from apps.runners import transport
from apps.runners.daemon import programs, wire
from apps.runners.models import LOCAL

LONG = ("exec", "scp", "install-deps", "connection refresh", "save-image", "net-test")
ENDING = ("stop", "delete")


def run(cli: Cli, settings: InspireSettings, place: Place, command: Command) -> Printed:
    if command.path == ("notebook", "connection", "refresh"):
        command.line.options.append(("--no-wait", None))
    _check_remote_paths(settings, command)
    staging = Staging(place, command)
    staging.command.line.options += _confirm_names(cli, settings, place, command)
    if staging.before or staging.after or command.verb in LONG:
        return commands.run_for_platform(jobs.task_at(place), staging.id, staging.job(cli), cli.deadline)
    reply = cli.call(*staging.command.spelt())
    output = reply.stdout + reply.stderr
    return Printed(exit_code=reply.exit_code, output=re.sub("  +", "  ", output) if command.is_help else output)


def require_billing(settings: InspireSettings, project: str, of: str) -> None:
    if settings.billing_project not in (None, project):
        message = f"Only the project {settings.billing_project!r} may be billed, and {of} has {project or 'none'!r}."
        raise Forbidden("billing_project_pinned", message)


def require_rows(rows: Sequence[Row], kind: str, name: str, workspace: str, billing: InspireSettings | None) -> None:
    if not rows:
        raise NotFound("resource_not_found", f"The workspace {workspace} has no {kind} named exactly {name!r}.")
    for row in rows:
        if billing:
            require_billing(billing, row.project, f"the {kind} {name}")


class Staging:
    """The command with its local paths replaced by ones in its job's private folder, and the copying around it."""

    def __init__(self, place: Place, command: Command) -> None:
        self.id, self.place = new_id("cmd"), place
        self.folder = wire.job_tmp_path(transport.machine(LOCAL)["data_dir"], self.id)
        self.before: list[list[str]] = []
        self.after: list[list[str]] = []
        options, words = [self._option(*option) for option in command.line.options], list(command.line.words)
        if command.verb == "batch":
            words = list(map(self._read, words))
        elif command.verb == "scp":
            if len(words) != 3:
                raise Invalid("invalid_arguments", "args: notebook scp takes a notebook, a source and a destination.")
            if command.line.has("--download"):
                words[2] = self._written(words[2])
            else:
                words[1] = self._read(words[1])
        self.command = dataclasses.replace(command, line=argv.Line(options, words))

    def job(self, cli: Cli) -> wire.Job:
        *before, last = chain(self.before, [cli.argv(self.command.spelt())], self.after)
        steps = [wire.JobCommand(argv=step, writes=[]) for step in before]
        return wire.Job(
            argv=last, before=steps, cwd=cli.cwd, env=cli.env, inherit=cli.inherited, writes=[], sandbox=None
        )

    def _option(self, name: str, value: str | None) -> argv.Option:
        if value is not None and name in grammar.READ_PATHS:
            return name, self._read(value)
        return name, self._written(value) if value is not None and name in grammar.WRITTEN_PATHS else value

    def _read(self, named: str) -> str:
        source = self.place.check_path(named)
        if not os.path.lexists(source):
            raise NotFound("file_not_found", f"There is no {named} in the Task's directory.")
        copy = f"{self.folder}/{len(self.before)}/{source.name}"
        self.before.append(programs.program("carry", str(source), copy))
        return f"{copy}/." if named.rpartition("/")[2] == "." else copy  # "folder/." means the folder's contents

    def _written(self, named: str) -> str:
        """Stage an output path. The copy is made a folder first if the target is one, since scp then acts otherwise."""
        target, copy = self.place.check_path(named), f"{self.folder}/out-{len(self.after)}"
        if named.endswith("/") or os.path.isdir(target):  # noqa: PTH112 - Path's own raises for too long a name
            self.before.append(["mkdir", copy])
        self.after.append(programs.program("carry", copy, str(target), "is fine"))
        return copy


def _check_remote_paths(settings: InspireSettings, command: Command) -> None:
    named = [value for name, value in command.line.options if name in grammar.REMOTE_PATHS and value]
    if command.verb == "scp":
        named += command.line.words[1:2] if command.line.has("--download") else command.line.words[2:3]
    for path in map(PurePosixPath, named) if settings.shared_paths else ():
        if ".." in path.parts or not any(map(path.is_relative_to, settings.shared_paths)):
            allowed = ", ".join(settings.shared_paths)
            raise Forbidden("path_not_allowed", f"On the platform, name a whole path in {allowed}, and not {path}.")


def _confirm_names(cli: Cli, settings: InspireSettings, place: Place, command: Command) -> list[argv.Option]:
    """Check that the named resources exist, or the CLI acts on a partial match. Returns options to add."""
    line, ends = command.line, command.verb in ENDING
    if line.has("--project") and (ends or command.verb == "register"):
        require_billing(settings, line.last("--project") or "", "this command")
    if command.verb.startswith(("batch", "profile", "path")) or command.kind not in grammar.KINDS:
        return []
    names = {word.strip() for word in line.words[: None if command.verb in ("status", "events") else 1]}
    workspace = (line.last("--workspace") or "").strip().lower()
    _refuse_other_projects(cli.account, place, command.kind, workspace, names)
    if not (names and (command.kind == "job" or ends)):
        return []
    if not workspace:
        raise Invalid("invalid_arguments", "args: name the --workspace.")
    found = cli.named(command.kind, workspace, names)
    for name in sorted(names):
        require_rows(found.get(name, []), command.kind, name, workspace, settings if ends else None)
    is_one = sum(map(len, found.values())) == 1 and not line.has("--pick")
    return [(option, None) for option in cli.only(command.kind, command.verb) if is_one]


def _refuse_other_projects(account: str, place: Place, kind: str, workspace: str, names: set[str]) -> None:
    """Refuse names that belong to another Project. A name belongs to the Project that created it last."""
    rows = Resource.objects.filter(account__platform="inspire", account__name=account, kind=kind, name__in=names)
    rows = rows.filter(args__isnull=False, **({} if workspace in ("", "all") else {"workspace": workspace}))
    creators = dict(rows.exclude(status="rejected").order_by("created_at").values_list("name", "project"))
    for name, project in creators.items():
        if project != place.project_id:
            raise Forbidden("other_project", f"Another Project created the {kind} {name!r}.")
