"""Make a lab from a backup, in an empty data directory and an empty database. It loads Django itself."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from apps.errors import Conflict
from apps.runners.daemon.filesystem.files import remove
from apps.version import __version__
from sciencediscovery import home, startup
from sciencediscovery.upkeep import archive

if TYPE_CHECKING:
    from sciencediscovery.upkeep.reopen import Report

KEY_VARIABLE = "SCIENCEDISCOVERY_SECRET_KEY"


def restore(source: Path) -> "Report":
    made = archive.manifest_of(source, archive.Versioned)
    if made.format > archive.FORMAT or _numbers(made.release) > _numbers(__version__):
        raise _newer(made)
    manifest, directory = archive.manifest_of(source, archive.Manifest), home.data_directory()
    if held := sorted(path.name for path in directory.iterdir() if path.name != "lost+found"):
        message = f"{directory} holds {', '.join(held[:5])}. Set SCIENCEDISCOVERY_HOME to an empty or new folder."
        raise Conflict("home_not_empty", message)
    if os.environ.get(KEY_VARIABLE, "") not in ("", manifest.secret_key):
        message = f"{KEY_VARIABLE} is not the key under which the backup's credentials are stored. Unset it."
        raise Conflict("other_secret_key", message)
    os.environ[KEY_VARIABLE] = manifest.secret_key  # or loading the settings would make a new one
    with startup.database():
        _admit(manifest)
        _put_in_place(source, manifest, directory)
    startup.prepare()
    from apps.projects.storage import private_paths
    from sciencediscovery.upkeep.reopen import reopen

    private_paths.add(source.resolve(), private_paths.Kind.OUTPUT)
    return reopen(manifest)


def _admit(manifest: archive.Manifest) -> None:
    from django.db import connection

    from sciencediscovery.upkeep import dumps

    shipped = startup.shipped_migrations()
    apps = {app for app, _ in shipped}  # an installation may lack the task packs
    if any(app in apps for app, _ in set(manifest.migrations) - shipped):
        raise _newer(manifest)
    if manifest.database != connection.vendor:
        mend = "Unset DATABASE_URL" if manifest.database == "sqlite" else "Set DATABASE_URL to an empty database"
        raise Conflict("other_database", f"The backup is of {manifest.database}, and restores only to that. {mend}.")
    if not dumps.is_empty():
        raise Conflict("database_not_empty", "The database has tables. Set DATABASE_URL to an empty one.")


def _put_in_place(source: Path, manifest: archive.Manifest, directory: Path) -> None:
    from sciencediscovery.upkeep import dumps

    draft = directory / ".restoring"
    draft.mkdir()
    try:
        archive.unpack(source, draft)
        (draft / archive.MANIFEST).unlink()
        (draft / "secret-key").touch(0o600, exist_ok=False)
        (draft / "secret-key").write_text(manifest.secret_key)
        dumps.load(draft / archive.DUMP)
        for path in list(draft.iterdir()):
            path.rename(directory / path.name)
    finally:
        remove(str(draft))


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]


def _newer(made: archive.Versioned) -> Conflict:
    message = f"The backup was made by a newer ScienceDiscovery ({made.release}) than this one ({__version__})."
    return Conflict("backup_newer", f"{message} Upgrade, and restore it then.")
