"""The `inspire` platform: `args` are the Inspire CLI's, which is an outside program on the server's machine."""

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from django.conf import settings as django_settings

from apps.errors import Forbidden, Invalid, Refusal
from apps.experiments.platforms import (
    FINAL,
    Handle,
    Identity,
    Missing,
    Observation,
    Order,
    Place,
    Platform,
    Printed,
    Rejected,
    Trial,
    argv,
)
from apps.experiments.platforms.inspire import commands, grammar, replies
from apps.experiments.platforms.inspire.cli import Cli, InspireFailed, InspireSettings, active_account
from apps.experiments.platforms.inspire.grammar import Command
from apps.runners.running import logs

QUERY_SECONDS = 60  # nobody waits for a query, and the CLI may have to sign in again first
LOG_LINES = 200


class InspirePlatform(Platform):
    guides = Path(__file__).parent / "guides"
    summary = "Jobs, HPC jobs, notebooks, Ray clusters and model serving, through the Inspire CLI on the server."
    settings_class = InspireSettings
    settings: InspireSettings
    timeout_seconds = 21
    cheap_logs = False

    def lacks(self) -> str:
        if self.settings.located_program():
            return ""
        if self.settings.program or django_settings.INSPIRE_BIN:
            return "Its `program` is none that the server can run."
        return "Install the Inspire CLI, sign in as the server's user, and name the program in the platform's settings."

    def check(self, runner: str) -> str:
        cli = self._cli()
        if (reply := cli.call(*(("account", "check") if cli.version >= (7,) else ("user", "whoami")))).exit_code:
            raise InspireFailed(reply.problem)
        return f"CLI {'.'.join(map(str, cli.version))}, signed in as {cli.account}."

    def plan(self, place: Place, order: Order) -> Identity:
        account, command = self._admit(place, order.args)
        if not command.creates:
            raise argv.invalid(
                'send a create, such as ["job", "create", "--name", ...]. Other commands go to sii_command.'
            )
        given = {name: command.line.last(f"--{name}") or "" for name in ("name", "workspace", "project")}
        if missing := [f"--{name}" for name, value in given.items() if not value.strip()]:
            raise argv.invalid(f"a create needs {' and '.join(missing)}.")
        if order.name not in (None, given["name"]) or order.cpus or order.gpus or order.memory or order.environment:
            raise argv.invalid("on this platform the name, size and environment are --name, --quota and --image alone.")
        grammar.check_name(given["name"])
        commands.require_billing(self.settings, given["project"], "this create")
        cpus, gpus = grammar.size_of(command)
        where = _workspace(given["workspace"])
        return Identity(account=account, kind=command.kind, workspace=where, name=given["name"], cpus=cpus, gpus=gpus)

    def create(self, resource: Handle) -> Observation:
        command, which = grammar.read(resource.args), (resource.kind, resource.workspace, resource.name)
        if resource.kind == "notebook":
            command.line.options += [("--no-wait", None), ("--post-start", "none")]
        try:
            cli = self._cli(resource.account)
            taken = cli.one(*which)  # or what we later find under the name might not be ours
            cli.require_time(self.timeout_seconds / 2)  # the outcome of a create that times out may never be known
        except Refusal as refusal:
            raise Rejected(
                f"Nothing was sent, so it can be tried with a new request_id. {refusal.message}"
            ) from refusal
        if taken:
            raise Rejected(f"The workspace has a {resource.kind} of this name already. Choose another, or register it.")
        reply = cli.call(*command.spelt())
        if reply.data is None and reply.exit_code in replies.NOTHING_SENT:
            raise Rejected(reply.problem)
        # The CLI repeats a request by itself, so even after a success or a refusal only a list tells what exists.
        with contextlib.suppress(Refusal):
            if found := cli.one(*which):
                return replies.observe(resource.kind, found, "queued")
            if reply.is_rejection:
                raise Rejected(reply.problem)
        if reply.data is None:
            raise InspireFailed(reply.problem)
        return Observation(status="queued", answer=reply.stdout)

    def reconcile(self, resource: Handle) -> Observation | None:
        found = self._cli(resource.account, QUERY_SECONDS).one(resource.kind, resource.workspace, resource.name)
        return replies.observe(resource.kind, found, "queued") if found else None

    def query(self, resources: Sequence[Handle]) -> Mapping[str, Observation | Exception]:
        """Query with one `list` command for each kind and workspace."""
        cli, answers = self._cli(resources[0].account, QUERY_SECONDS), dict[str, Observation | Exception]()
        for (kind, workspace), alike in itertools.groupby(sorted(resources, key=_where), _where):
            group = list(alike)
            gone = Missing(f"The workspace {workspace} no longer lists it. It may have been deleted.")
            try:
                found = cli.named(kind, workspace, {one.name for one in group})
            except InspireFailed as failure:
                answers |= dict.fromkeys((one.id for one in group), failure)
                continue
            for one in group:
                answers[one.id] = replies.observe(kind, found[one.name], one.status) if one.name in found else gone
        return answers

    def cancel(self, resource: Handle) -> None:
        cli = self._cli(resource.account, QUERY_SECONDS)
        found = cli.one(resource.kind, resource.workspace, resource.name)
        if not found:  # the list may lag, so the cancel has to be sent again
            raise Missing(f"The workspace {resource.workspace} does not list it, so it could not be stopped.")
        if all(replies.status_of(resource.kind, row) in FINAL for row in found):
            return
        picks = [[f"--pick={number}"] for number in range(1, len(found) + 1)]
        if len(found) == 1:
            picks = [cli.only(resource.kind, "stop")]
        stop = (resource.kind, "stop", f"--workspace={resource.workspace}")
        failed = [reply for pick in picks if (reply := cli.call(*stop, *pick, "--", resource.name)).exit_code]
        if failed:
            raise InspireFailed(failed[0].problem)

    def find(self, place: Place, kind: str, name: str, workspace: str) -> Identity:
        self._require_root(place)
        if kind not in grammar.KINDS:
            raise Invalid("invalid_arguments", f"kind: send one of {', '.join(grammar.KINDS)}.")
        cli, workspace = self._cli(), _workspace(workspace)
        commands.require_rows(found := cli.one(kind, workspace, name), kind, name, workspace, self.settings)
        alive = any(replies.status_of(kind, row) not in FINAL for row in found)
        return Identity(account=cli.account, kind=kind, workspace=workspace, name=name, alive=alive)

    def log_tail(self, resource: Handle, size: int) -> str:
        if resource.kind == "notebook" or resource.status in ("rejected", "submission_unknown"):
            return ""
        cli = self._cli(resource.account)
        if resource.kind == "job" and not cli.one(resource.kind, resource.workspace, resource.name):
            return ""  # the CLI would give that of a job with a longer name
        options = (*cli.only(resource.kind, "logs"), f"--workspace={resource.workspace}", f"--tail={LOG_LINES}")
        reply = cli.call(resource.kind, "logs", *options, "--", resource.name)
        return logs.readable(replies.log_text(reply).encode(errors="replace"))[-size:]

    def as_submission(self, args: Sequence[str]) -> Sequence[str] | None:
        return args if grammar.read(args).creates else None

    def command(self, place: Place, args: Sequence[str]) -> Printed:
        account, command = self._admit(place, args)
        return commands.run(self._cli(account), self.settings, place, command)

    def trial(self, name: str, script: str, options: Sequence[str]) -> Trial:
        args = ["notebook", "create", *options, f"--name={name}"]
        line = grammar.read(args).line
        if missing := [o for o in ("--workspace", "--project", "--group", "--quota", "--image") if not line.has(o)]:
            raise Invalid("invalid_arguments", f"Give the notebook's {', '.join(missing)} after `--`.")
        workspace = f"--workspace={line.last('--workspace')}"
        where = [workspace] if self._cli().version >= (7,) else []  # 6.2 knows a notebook by its name alone
        connect = ["notebook", "connection", "refresh", name, workspace]
        return Trial(args=args, connect=connect, execute=lambda text: ["notebook", "exec", *where, "--", name, text])

    def _cli(self, account: str | None = None, seconds: float | None = None) -> Cli:
        return Cli(self.settings, seconds or self.timeout_seconds, account)

    def _admit(self, place: Place, args: Sequence[str]) -> tuple[str, Command]:
        self._require_root(place)
        command, account = grammar.read(args), active_account()
        if command.accounts - {account}:
            raise Forbidden("account_pinned", f"Only the active account, {account}, can be used. Leave --account out.")
        return account, command

    def _require_root(self, place: Place) -> None:
        root = self.settings.workspace_root or django_settings.INSPIRE_WORKSPACE_ROOT
        if root and not Path(place.directory).is_relative_to(os.path.realpath(root)):
            message = f"Inspire is for Tasks whose directory lies under {root}, and this one's is {place.directory}."
            raise Forbidden("outside_workspace_root", message)


def _where(resource: Handle) -> tuple[str, str]:
    return resource.kind, resource.workspace


def _workspace(named: str) -> str:
    if named.strip().lower() == "all" or len(named) > 200:
        raise argv.invalid("name one workspace.")
    return named.strip().lower()  # as the CLI matches it
