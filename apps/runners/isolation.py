"""Whether commands run in a sandbox, and what of the server's it hides."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.http import HttpRequest

from apps.errors import Forbidden, Unavailable
from apps.runners.daemon import sandbox
from apps.runners.daemon.wire import DATA_DIRS, Machine, Sandbox
from apps.runners.models import LOCAL
from apps.runners.transport import machine, name_of

_OTHER_WORK: list[Callable[[], Iterable[str]]] = []
_SECRETS: list[Callable[[], Iterable[str]]] = []


def keep_from_agents(folders: Callable[[], Iterable[str]]) -> None:
    """For an app whose work can lie outside the data directory."""
    _OTHER_WORK.append(folders)


def keep_secret(folders: Callable[[], Iterable[str]]) -> None:
    """Like `keep_from_agents`, but no grant shows these, and no agent has them copied as part of a larger folder."""
    _SECRETS.append(folders)


def other_work() -> list[str]:
    return [folder for folders in (*_OTHER_WORK, *_SECRETS) for folder in folders()]


def without_secrets(granted: Iterable[str]) -> list[str]:
    secrets = _secrets()
    return [root for root in granted if not any(map(Path(root).is_relative_to, secrets))]


def refuse_secrets(paths: Iterable[Path]) -> None:
    for secret, path in itertools.product(_secrets(), paths):
        if path.is_relative_to(secret) or Path(secret).is_relative_to(path):
            raise Forbidden("path_not_allowed", f"{path} holds, or lies in, the held-out cases of {secret}. Name less.")


def _secrets() -> list[str]:
    return [folder for folders in _SECRETS for folder in folders()]


def sandbox_problem(runner: str = LOCAL) -> str:
    """Why commands are not sandboxed, or nothing when they are."""
    try:
        return problem_with(machine(runner))
    except Unavailable as refusal:
        return refusal.message


def problem_with(facts: Machine) -> str:
    return "SCIENCEDISCOVERY_SANDBOX is off" if settings.SANDBOX == "off" else facts["sandbox_problem"]


def is_sandboxed(runner: str) -> bool:
    """Refuses where a sandbox is required and there is none."""
    problem = sandbox_problem(runner)
    if problem and settings.SANDBOX == "required":
        where = "" if runner == LOCAL else f"on {name_of(runner)} "
        raise Unavailable("sandbox_unavailable", f"SCIENCEDISCOVERY_SANDBOX is required, but {where}{problem}.")
    return not problem


def private_paths() -> list[str]:
    """What no caller may have read for them: the data directory, and the keys of the server's account."""
    return [str(settings.HOME), *sandbox.credentials()]


def touches_private(path: Path) -> bool:
    """Whether it holds, or lies in, one of the private paths."""
    return any(path.is_relative_to(folder) or Path(folder).is_relative_to(path) for folder in private_paths())


def may_be_shown(folder: str) -> bool:
    return not Path(folder).is_relative_to(settings.HOME)


def clean_environment(runner: str = LOCAL) -> dict[str, str]:
    """Of the Runner's own environment, only the PATH goes to commands."""
    return {"PATH": machine(runner)["path"], "LANG": "C.UTF-8"}


def always_hidden(runner: str) -> list[str]:
    """A remote machine may mount the server's disk, or share its home with other Runners."""
    return [str(settings.HOME), f"{machine(runner)['account_home']}/{DATA_DIRS}"]


def walls(hide: Iterable[str], expose: Iterable[str], runner: str = LOCAL) -> Sandbox:
    """Every Runner also hides its own data directory, and the account's keys."""
    hidden = [*always_hidden(runner), *hide]
    if runner != LOCAL:
        return Sandbox(hide=hidden, expose=list(expose))
    if (redis := urlsplit(settings.REDIS_URL)).scheme == "unix":
        # The private socket's whole folder: a restart of Redis makes a new socket.
        hidden.append(str(settings.PRIVATE_REDIS.parent) if settings.PRIVATE_REDIS else unquote(redis.path))
    if Path(database_host := str(settings.DATABASES["default"].get("HOST", ""))).is_absolute():
        hidden.append(database_host)
    return Sandbox(hide=hidden, expose=list(expose))


def sandbox_notice(request: HttpRequest) -> dict[str, object]:
    return {"sandbox_problem": sandbox_problem, "sandbox_required": settings.SANDBOX == "required"}
