"""Check each part of a lab, by using it where that is possible."""

import json
import shutil
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
from django.conf import settings

from apps.errors import Refusal
from sciencediscovery import startup

LOW_DISK_BYTES = 2**30
RESTART = "Read the server's output, and start `sciencediscovery up` again."


@dataclass(frozen=True)
class Finding:
    part: str
    status: Literal["ok", "warning", "broken"]
    detail: str
    mend: str = ""


def examine() -> Iterator[Finding]:
    try:
        startup.load()
    except Refusal as refusal:
        yield Finding("settings", "broken", refusal.message, "Correct the environment variable.")
        return
    free = shutil.disk_usage(settings.HOME).free
    detail = f"{settings.HOME}, {free / 2**30:.1f} GiB free"
    if free < LOW_DISK_BYTES:
        yield Finding("data", "warning", detail, "Free some space.")
    else:
        yield Finding("data", "ok", detail)
    try:
        startup.prepare()
    except Refusal as refusal:
        yield Finding("database", "broken", refusal.message, "Start the database, or correct DATABASE_URL.")
        return
    from django.db import connection

    yield Finding("database", "ok", f"{connection.display_name}, migrated")
    yield _sandbox("local", "sandbox")
    yield (redis := _redis())
    yield from _server(redis_answers=redis.detail == "answers")
    yield from _machines()
    yield from _platforms()


def _sandbox(runner: str, part: str) -> Finding:
    from apps.runners.machines import bubblewrap
    from apps.runners.models import Sharing
    from apps.runners.running import isolation

    problem = isolation.sandbox_problem(runner)
    if not problem:
        return Finding(part, "ok", "bubblewrap passed a trial launch")
    try:
        mend = bubblewrap.mend(runner)
    except Refusal as refusal:
        mend = refusal.message
    if settings.SANDBOX == "required":
        status: Literal["warning", "broken"] = "broken" if part == "sandbox" else "warning"
        return Finding(part, status, f"It is required, but {problem}, so nothing can run.", mend)
    if settings.SANDBOX == "off" or Sharing.of(runner).allow_unsandboxed:
        return Finding(part, "warning", f"None: {problem}. Whoever runs code is as trusted as the admin.", mend)
    return Finding(part, "warning", f"None: {problem}. Only staff may run code there.", mend)


def _machines() -> Iterator[Finding]:
    """Report on the machines as they were last probed. The lab works without any of them."""
    from apps.runners.models import Host

    for host in Host.objects.all():
        if problem := host.problem or host.provisioner_problem:
            mend = f"Mend that, then `sciencediscovery runner probe {host}`."
            yield Finding(f"machine {host}", "warning", problem, mend)
        else:
            yield Finding(f"machine {host}", "ok", host.state)
        if host.available and host.facts["sandbox_problem"]:
            yield _sandbox(host.id, f"sandbox on {host}")


def _platforms() -> Iterator[Finding]:
    """Report the platforms that are failing, as the last poll or check found."""
    from apps.accounts.users import console_caller
    from apps.experiments.setup.platform_status import Platforms

    for platform in Platforms.of(console_caller()).platforms:
        if platform.state == "failing":
            said = [*(row.error for row in platform.accounts if row.failing), *(one.said for one in platform.checks)]
            mend = f"Mend that, then `sciencediscovery platform check {platform.name}`."
            yield Finding(f"platform {platform.name}", "warning", str(said[0]), mend)


def _redis() -> Finding:
    from redis import Redis, RedisError

    from sciencediscovery.server import redis

    try:
        Redis.from_url(settings.REDIS_URL, socket_connect_timeout=3, socket_timeout=3, retry=None).ping()
    except RedisError as error:
        if not settings.PRIVATE_REDIS:
            return Finding("redis", "broken", str(error), "Start that Redis, or correct or unset REDIS_URL.")
        if program := redis.installed():
            return Finding("redis", "ok", f"not running; `up` starts {program}")
        return Finding("redis", "warning", "None is installed; `up` tries conda-forge's.", redis.HOW_TO_GET_ONE)
    return Finding("redis", "ok", "answers")


def _server(*, redis_answers: bool) -> Iterator[Finding]:
    from apps.runners.running import supervisor
    from sciencediscovery.server.up import processes_file

    pids = json.loads(processes_file().read_text()) if processes_file().exists() else {}
    alive = {name for name, pid in pids.items() if Path(f"/proc/{pid}").exists()}
    if not alive and not supervisor.is_running():
        yield Finding("server", "warning", "Not running. The campaign commands work alone.", "`sciencediscovery up`")
        return
    try:
        trusted = ssl.create_default_context()  # the machine's authorities, among which a lab may have its own
        httpx.get(f"{settings.PUBLIC_URL}/healthz", trust_env=False, verify=trusted).raise_for_status()
        yield Finding("web", "ok", settings.PUBLIC_URL)
    except httpx.HTTPError as error:
        yield Finding("web", "broken", f"{settings.PUBLIC_URL}: {str(error).splitlines()[0]}", RESTART)
    working = {"supervisor": supervisor.is_running()}
    if pids:  # under another process manager we cannot see beat
        working["beat"] = "beat" in alive
    queues = _served_queues() if redis_answers else set()
    working |= {f"{queue} worker": queue in queues for queue in ("default", "measure", "turns")}
    for part, works in working.items():
        yield Finding(part, "ok", "running") if works else Finding(part, "broken", "not running", RESTART)


def _served_queues() -> set[str]:
    from sciencediscovery.celery import app

    replies = app.control.inspect(timeout=2).active_queues() or {}
    return {queue["name"] for queues in replies.values() for queue in queues}
