"""The private Redis: on a Unix socket, and with nothing on disk, since losing all of it loses nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from django.conf import settings

from apps.errors import Unavailable
from apps.runners.conda import micromamba

HOW_TO_GET_ONE = (
    "Install one (`apt install redis-server`, `dnf install valkey`, or `conda install -c conda-forge redis-server`), "
    "or set REDIS_URL. The campaign commands work without it."
)


def installed() -> str | None:
    ours = f"{_prefix()}/bin/redis-server"
    return shutil.which("redis-server") or shutil.which("valkey-server") or shutil.which(ours)


def command() -> list[str]:
    program = installed() or _install()
    assert settings.PRIVATE_REDIS
    settings.PRIVATE_REDIS.parent.mkdir(mode=0o700, exist_ok=True)
    options = {
        "port": "0",
        "unixsocket": str(settings.PRIVATE_REDIS),
        "unixsocketperm": "700",
        "save": "",
        "appendonly": "no",
        "logfile": str(settings.PRIVATE_REDIS.with_name("log")),
    }
    return [program, *(word for name, value in options.items() for word in (f"--{name}", value))]


def _prefix() -> Path:
    return Path(settings.HOME, "programs", "redis")


def _install() -> str:
    print("There is no Redis here. Installing conda-forge's into the data directory.", file=sys.stderr)
    try:
        create = [micromamba.locate(), "create", "--yes", "--quiet", "--prefix", str(_prefix())]
        subprocess.run(
            [*create, "--override-channels", "--channel", "conda-forge", "redis-server"],
            env={**os.environ, "MAMBA_ROOT_PREFIX": str(_prefix().with_name("mamba"))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
            check=True,
        )
        return f"{_prefix()}/bin/redis-server"
    except Unavailable as refusal:
        cause = refusal.message
    except subprocess.CalledProcessError as error:
        cause = f"micromamba failed: {error.stderr.strip()[-300:]}"
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = f"micromamba failed: {error}."
    shutil.rmtree(_prefix(), ignore_errors=True)
    raise Unavailable("redis_unavailable", f"The server needs Redis, and none could be had. {cause} {HOW_TO_GET_ONE}")
