"""The database as one file, as of one moment, while others go on writing."""

import contextlib
import os
import sqlite3
import subprocess
from pathlib import Path

from django.db import connection

from apps.errors import Unavailable


def dump(target: Path) -> None:
    if connection.vendor == "postgresql":
        _run("pg_dump", "--format=custom", "--compress=0", f"--file={target}")
        return
    connection.ensure_connection()
    try:
        with contextlib.closing(sqlite3.connect(target)) as copy:
            connection.connection.backup(copy)
    except sqlite3.Error as error:
        raise Unavailable("dump_failed", f"The database could not be copied: {error}.") from error


def is_empty() -> bool:
    """Whether the database has no tables. SQLite's would be in the empty data directory, and asking would make it."""
    return connection.vendor == "sqlite" or not connection.introspection.table_names()


def load(source: Path) -> None:
    """Restore a dump, whole or not at all."""
    if connection.vendor == "postgresql":
        _run("pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(source))
        source.unlink()
    else:
        source.rename(connection.settings_dict["NAME"])


def _run(program: str, *arguments: str) -> None:
    (_, *address, name), secrets = connection.client.settings_to_cmd_args_env(connection.settings_dict, [])
    try:
        subprocess.run(
            [program, "--no-password", *address, f"--dbname={name}", *arguments],
            env={**os.environ, **(secrets or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=True,
        )
    except FileNotFoundError as error:
        message = f"{program} is not on the PATH. Install PostgreSQL's client programs, of the server's version."
        raise Unavailable("program_missing", message) from error
    except subprocess.CalledProcessError as error:
        raise Unavailable("dump_failed", f"{program} failed: {error.stderr.strip()[-500:]}") from error
