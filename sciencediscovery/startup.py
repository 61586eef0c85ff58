"""Bring Django up for a command, on a data directory that may be new or from an earlier release."""

import atexit
import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from apps.errors import Outage, Refusal


def choose_settings() -> None:
    # Not setdefault: a researcher's shell may name the settings of some other Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "sciencediscovery.settings"


def manage(arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    choose_settings()
    try:
        execute_from_command_line(["sciencediscovery manage", *arguments])
    except Refusal as refusal:
        sys.exit(refusal.message)


def load() -> None:
    import django
    from django.apps import apps

    if not apps.ready:
        choose_settings()
        django.setup()


def prepare() -> None:
    """Load Django, migrate when there is something to migrate, and make the first user."""
    from django.conf import settings

    # Even the check takes the lock: two processes that switch a new SQLite file to WAL at once would collide.
    with database(), (settings.HOME / "migrate.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not shipped_migrations() <= applied_migrations():
            from django.core.management import call_command

            from apps.accounts.users import operator

            call_command("migrate", verbosity=0, skip_checks=True)
            operator()


@contextlib.contextmanager
def database() -> Iterator[None]:
    """Load Django, and leave the database as it is. If that fails within the block, it is a refusal."""
    from django.db import OperationalError, connections

    from apps import outages

    load()
    # Nothing is collected at exit, and only closing moves SQLite's log into its file.
    atexit.register(connections.close_all)
    try:
        yield
    except OperationalError as error:
        if outages.lacks_room(error):
            raise outages.DiskFull from error
        cause = str(error).splitlines()[0]
        raise Outage("database_unavailable", f"The database cannot be used: {cause}") from error


def shipped_migrations() -> set[tuple[str, str]]:
    """This release's migrations, by file name. Django's own check imports each, too slow for every command."""
    from django.apps import apps

    return {
        (app.label, path.stem) for app in apps.get_app_configs() for path in Path(app.path).glob("migrations/0*.py")
    }


def applied_migrations() -> set[tuple[str, str]]:
    from django.db import connection

    if "django_migrations" not in connection.introspection.table_names():
        return set()
    with connection.cursor() as cursor:
        cursor.execute("SELECT app, name FROM django_migrations")
        return {(app, name) for app, name in cursor.fetchall()}
