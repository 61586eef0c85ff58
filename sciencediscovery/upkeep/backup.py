"""Write the database, the secret key and the data directory to one file, while the server runs."""

import tempfile
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.utils import timezone

from apps.campaigns.models import Campaign
from apps.errors import Conflict, Invalid, NotFound
from apps.projects.models import PrivatePath
from apps.projects.storage import private_paths
from apps.schemas import Document
from apps.version import __version__
from sciencediscovery import startup
from sciencediscovery.upkeep import archive, dumps, lock

# All else in the data directory goes in, so a new kind of folder is kept without being named here.
LEFT_OUT = (
    *("db.sqlite3*", "secret-key"),  # which go in another way
    *("runner", "turns", "redis", "programs", "address", "processes*", "*.lock", "tmp*", "lost+found"),
)


class Report(Document):
    output: str
    bytes: int
    database: str
    campaign_folders_elsewhere: list[str]
    unreadable: list[str]


def backup(target: Path) -> Report:
    """Write a backup. It does not migrate, so a new release can still save the lab as the old one left it."""
    target = target.parent.resolve() / target.name
    with lock.one_at_a_time():
        manifest = _admit(target)
        if PrivatePath._meta.db_table in connection.introspection.table_names():  # unless it is still an old release's
            private_paths.add_output(target)
        with tempfile.TemporaryDirectory(dir=settings.HOME) as scratch, archive.writing(target, manifest) as writer:
            # The database first. Bytes are stored before rows cite them, so all that it cites is then there to copy.
            dumps.dump(Path(scratch, archive.DUMP))
            writer.add(Path(scratch, archive.DUMP), archive.DUMP)
            for path in sorted(settings.HOME.iterdir()):
                if not any(map(path.match, LEFT_OUT)):
                    writer.add(path, path.name)
            elsewhere = Campaign.objects.exclude(directory__startswith=f"{settings.HOME}/")
            folders = list(elsewhere.values_list("directory", flat=True))
    return Report(
        output=str(target),
        bytes=target.stat().st_size,
        database=manifest.database,
        campaign_folders_elsewhere=folders,
        unreadable=writer.unreadable,
    )


def _admit(target: Path) -> archive.Manifest:
    if target.exists() or target.is_symlink():
        raise Conflict("output_exists", f"{target} exists already. Name a new file.")
    if target.is_relative_to(settings.HOME) or not target.parent.is_dir():
        raise Invalid("invalid_path", f"{target.parent} must be a folder, and lie outside the data directory.")
    if not (migrations := startup.applied_migrations()):
        message = f"There is no lab in {settings.HOME}. Give this command the server's environment variables."
        raise NotFound("lab_not_found", message)
    return archive.Manifest(
        format=archive.FORMAT,
        release=__version__,
        created_at=timezone.now(),
        database=connection.vendor,
        home=str(settings.HOME),
        migrations=sorted(migrations),
        secret_key=settings.SECRET_KEY,
    )
