"""Bring Django up for a command, on a data directory that may be new or from an earlier release."""

import atexit
import fcntl
import os
import sys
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
    from django.db import OperationalError, connections

    from apps import outages

    load()
    # Nothing is collected at exit, and only closing moves SQLite's log into its file.
    atexit.register(connections.close_all)
    try:
        # Even the check takes the lock: two processes that switch a new SQLite file to WAL at once would collide.
        with (settings.HOME / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _has_new_migrations():
                from django.core.management import call_command

                from apps.accounts.users import operator

                call_command("migrate", verbosity=0, skip_checks=True)
                operator()
    except OperationalError as error:
        if outages.lacks_room(error):
            raise outages.DiskFull from error
        cause = str(error).splitlines()[0]
        raise Outage("database_unavailable", f"The database cannot be used: {cause}") from error


def _has_new_migrations() -> bool:
    """Compares file names with the table. Django's own check imports every migration, too slow for each command."""
    from django.apps import apps
    from django.db import connection

    if "django_migrations" not in connection.introspection.table_names():
        return True
    with connection.cursor() as cursor:
        cursor.execute("SELECT app, name FROM django_migrations")
        applied = set(cursor.fetchall())
    shipped = {
        (app.label, path.stem) for app in apps.get_app_configs() for path in Path(app.path).glob("migrations/0*.py")
    }
    return not shipped <= applied
