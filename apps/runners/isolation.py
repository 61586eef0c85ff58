"""Whether commands run in a sandbox, and what of the server's it hides."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.http import HttpRequest

from apps.errors import Unavailable
from apps.runners.daemon import sandbox
from apps.runners.daemon.wire import Sandbox
from apps.runners.transport import LOCAL, connect

_OTHER_WORK: list[Callable[[], Iterable[str]]] = []


def keep_from_agents(folders: Callable[[], Iterable[str]]) -> None:
    """For an app whose work can lie outside the data directory."""
    _OTHER_WORK.append(folders)


def other_work() -> list[str]:
    return [folder for folders in _OTHER_WORK for folder in folders()]


def sandbox_problem(runner: str = LOCAL) -> str:
    """Why commands are not sandboxed, or nothing when they are."""
    if settings.SANDBOX == "off":
        return "SCIENCEDISCOVERY_SANDBOX is off"
    try:
        return connect(runner).probe()["sandbox_problem"]
    except Unavailable as refusal:
        return refusal.message


def is_sandboxed(runner: str) -> bool:
    """Refuses where a sandbox is required and there is none."""
    problem = sandbox_problem(runner)
    if problem and settings.SANDBOX == "required":
        raise Unavailable("sandbox_unavailable", f"SCIENCEDISCOVERY_SANDBOX is required, but {problem}.")
    return not problem


def private_paths() -> list[str]:
    """What no caller may have read for them: the data directory, and the keys of the server's account."""
    return [str(settings.HOME), *sandbox.credentials()]


def may_be_shown(folder: str) -> bool:
    return not Path(folder).is_relative_to(settings.HOME)


def clean_environment() -> dict[str, str]:
    """Of our own environment, only the PATH goes to commands."""
    return {"PATH": ":".join(path for path in os.get_exec_path() if path.startswith("/")), "LANG": "C.UTF-8"}


def walls(hide: Iterable[str], expose: Iterable[str]) -> Sandbox:
    hidden = [str(settings.HOME), *hide]
    if (redis := urlsplit(settings.REDIS_URL)).scheme == "unix":
        # The private socket's whole folder: a restart of Redis makes a new socket.
        hidden.append(str(settings.PRIVATE_REDIS.parent) if settings.PRIVATE_REDIS else unquote(redis.path))
    if Path(database_host := str(settings.DATABASES["default"].get("HOST", ""))).is_absolute():
        hidden.append(database_host)
    return Sandbox(hide=hidden, expose=list(expose))


def sandbox_notice(request: HttpRequest) -> dict[str, object]:
    return {"sandbox_problem": sandbox_problem, "sandbox_required": settings.SANDBOX == "required"}
