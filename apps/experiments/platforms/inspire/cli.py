"""Calls of the Inspire CLI, on the server's machine, as one account and within one time limit."""

import functools
import os
import re
import shutil
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal

from django.conf import settings as django_settings
from pydantic import AfterValidator, Field

from apps.errors import Conflict, Unavailable
from apps.experiments.platforms import FullPath, SharedAccountSettings
from apps.experiments.platforms.inspire import replies
from apps.experiments.platforms.inspire.replies import Reply, Row
from apps.runners.daemon import programs
from apps.runners.daemon.processes import asking
from apps.runners.running import isolation
from apps.schemas import Line, PathText

PROXIES = [f(f"{name}_proxy") for name in ("http", "https", "all", "no") for f in (str.lower, str.upper)]
INHERITED = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PLAYWRIGHT_BROWSERS_PATH", "USER", "LOGNAME"]
ALL_ROWS = 5000  # as many as the CLI pages through
_USER_IN_URL = re.compile(r"://[^\s/@\"]{1,500}@")


def _variable(text: str) -> str:
    if not re.fullmatch(r"INSPIRE_[A-Z_]+=.*", text):
        raise ValueError("give each as INSPIRE_NAME=value")
    return text


Variable = Annotated[PathText, AfterValidator(_variable)]


class InspireSettings(SharedAccountSettings):
    program: FullPath | None = Field(None, description="The CLI. By default, SCIENCEDISCOVERY_INSPIRE_BIN.")
    workspace_root: FullPath | None = Field(
        None, description="Task directories must lie under it. By default, SCIENCEDISCOVERY_INSPIRE_WORKSPACE_ROOT."
    )
    billing_project: Line | None = Field(None, description="The only project that may be billed, spelt exactly.")
    shared_paths: Annotated[list[FullPath], Field(max_length=100)] = Field(
        [], description="The only folders on the platform that a transfer or an option may name. By default, any."
    )
    variables: Annotated[list[Variable], Field(max_length=50)] = Field(
        [], description="Global configuration, as INSPIRE_NAME=value. Staff can read it, so put no password here."
    )
    proxy: Literal["none", "inherit"] = Field("none", description="With inherit, it gets the server's proxy variables.")

    def located_program(self) -> str | None:
        named = self.program or django_settings.INSPIRE_BIN
        return shutil.which(named) if named else None


class InspireFailed(Unavailable):
    def __init__(self, message: str) -> None:
        super().__init__("platform_unavailable", message)


class Cli:
    """The Inspire CLI, pinned to one account: by default the one that is active now."""

    def __init__(self, settings: InspireSettings, seconds: float, account: str | None = None) -> None:
        if (program := settings.located_program()) is None:
            raise InspireFailed("The Inspire CLI is not where its setting says.")
        self.program, self.deadline = program, time.monotonic() + seconds
        self.account = account or active_account()
        self.inherited = INHERITED + PROXIES if settings.proxy == "inherit" else INHERITED
        own = dict(variable.split("=", 1) for variable in settings.variables)
        self.env = {**isolation.clean_environment(), **own, "HOME": str(Path.home()), "INSPIRE_SKIP_UPDATE_CHECK": "1"}
        self.cwd = str(Path.home())  # never a Task's directory, where 6.2 would obey a config that an agent wrote

    @functools.cached_property
    def version(self) -> tuple[int, ...]:
        key = (self.program, Path(self.program).stat().st_mtime_ns)
        if key not in _versions:
            reply = self._ask([self.program, "--version"])
            if not (found := re.search(r"version ([0-9]+)\.([0-9]+)\.([0-9]+)", reply.stdout)):
                raise InspireFailed(f"{self.program} gives no version. {reply.problem}")
            _versions[key] = tuple(map(int, found.groups()))
        if not (6, 2) <= _versions[key] < (8,):
            raise InspireFailed(f"The Inspire CLI is {'.'.join(map(str, _versions[key]))}. Install 7.x or 6.2.")
        return _versions[key]

    def argv(self, args: Sequence[str]) -> list[str]:
        self._require_account()
        words, account = list(args), f"--account={self.account}"
        if self.version >= (7,):
            words.insert(0, account)
        elif words[:2] in (["notebook", "exec"], ["notebook", "scp"]):  # which would look in every account
            words.insert(2, account)
        # With --json, a command that fails on a notebook gives only its exit code.
        as_json = [] if tuple(args[:2]) == ("notebook", "exec") else ["--json"]
        return [self.program, "--no-env-file", *as_json, *words]

    def only(self, kind: str, verb: str) -> list[str]:
        """The option that picks the only job of a name. Without it, the CLI looks only at the two newest matches."""
        return ["--pick=1"] if kind == "job" and (self.version >= (7,) or verb in ("stop", "delete", "id")) else []

    def require_time(self, seconds: float) -> None:
        if self.deadline - time.monotonic() < seconds:
            raise InspireFailed("Inspire is answering too slowly.")

    def call(self, *args: str) -> Reply:
        reply = self._ask(self.argv(args))
        self._require_account()
        return reply

    def named(self, kind: str, workspace: str, names: Collection[str]) -> dict[str, list[Row]]:
        """The rows of these exact names. Unlike `status`, `list` shows duplicates, has no cache, and keeps names."""
        searchable = self.version >= (7,) or kind not in ("hpc", "ray")
        keyword = os.path.commonprefix(list(names)) if searchable else ""  # noqa: RUF071 - these are no paths
        choice = [f"--workspace={workspace}", *([f"--keyword={keyword}"] if keyword else [])]
        # The newest come first, so the whole history is seldom needed.
        for limit in (min(100 + 2 * len(names), ALL_ROWS), ALL_ROWS):
            everything = limit == ALL_ROWS and self.version >= (7,)
            reply = self.call(kind, "list", *choice, "--all" if everything else f"--limit={limit}")
            if reply.exit_code or reply.data is None or (rows := replies.rows(reply.data)) is None:
                raise InspireFailed(reply.problem)
            found: dict[str, list[Row]] = {}
            for row in (row for row in rows if row.name in names):
                found.setdefault(row.name, []).append(row)
            if len(found) == len(names) or (len(rows) < limit and not reply.data.get("truncated")):
                break
        return found

    def one(self, kind: str, workspace: str, name: str) -> list[Row]:
        return self.named(kind, workspace, {name}).get(name, [])

    def _require_account(self) -> None:
        if self.version < (7,) and (active := active_account()) != self.account:
            message = f"The active Inspire account is {active}, and this is {self.account}'s. CLI 6.2 cannot name one"
            raise Conflict("account_switched", f"{message}, so run `inspire account use {self.account}`.")

    def _ask(self, argv: list[str]) -> Reply:
        try:
            if (seconds := self.deadline - time.monotonic()) <= 0:
                raise TimeoutError("no time was left to ask")
            answer = asking.ask(argv, programs.variables(self.inherited) | self.env, self.cwd, seconds)
        except OSError as error:
            raise InspireFailed(f"The Inspire CLI failed: {error}.") from error
        # Its configuration queries hide the account's password, but not a proxy's.
        return Reply(answer["exit_code"], *(_USER_IN_URL.sub("://***@", answer[part]) for part in ("stdout", "stderr")))


_versions: dict[tuple[str, int], tuple[int, ...]] = {}


def active_account() -> str:
    try:
        account = (Path.home() / ".inspire/current").read_text("utf-8-sig").strip()
    except (OSError, ValueError):
        account = ""
    if not account:
        raise InspireFailed("The server's user has no Inspire account. The operator signs in: `inspire account add`.")
    return account
