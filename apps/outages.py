"""Tell a full disk, or a database that is away, from a fault of the request or of our own code."""

import contextlib
import errno
import logging
import sqlite3
from collections.abc import Iterator

from django.db import InterfaceError, OperationalError

from apps.errors import Outage

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# The second is what SQLite says when it has no room for the index of its log.
_SQLITE_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_SQLITE_AWAY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
_POSTGRES_NO_ROOM = "53100"
_POSTGRES_AWAY = ("08", "53", "57", "58")  # classes: connection, resources, shutdown, system

logger = logging.getLogger(__name__)


class DiskFull(Outage):
    def __init__(self) -> None:
        super().__init__("disk_full", "A disk is full. What was stored is unharmed. Free some space, and try again.")


def recognise(error: BaseException | None) -> Outage | None:
    """The outage that caused an error, if one did. The details go to the log, since they may name paths and hosts."""
    while error and not isinstance(error, Outage):
        if lacks_room(error):
            logger.warning("A disk is full: %s", error)
            return DiskFull()
        if _lacks_database(error):
            logger.warning("The database is not answering: %s", error)
            advice = "A change may or may not have been made, so try again with the same request id."
            return Outage("database_unavailable", f"The database is not answering. {advice}")
        error = error.__cause__
    return error if isinstance(error, Outage) else None


@contextlib.contextmanager
def named() -> Iterator[None]:
    """For the server's own storage, whose errors a caller must not take for a Runner's."""
    try:
        yield
    except OSError as error:
        if lacks_room(error):
            raise DiskFull from error
        raise


def lacks_room(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM
    sqlite, postgres = _codes(error)
    return sqlite in _SQLITE_NO_ROOM or postgres == _POSTGRES_NO_ROOM


def _lacks_database(error: BaseException) -> bool:
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    sqlite, postgres = _codes(error)
    if sqlite:
        return sqlite & 0xFF in _SQLITE_AWAY
    return not postgres or postgres.startswith(_POSTGRES_AWAY)  # a connection that fails has no code


def _codes(error: BaseException) -> tuple[int | None, str | None]:
    """Django's error has the driver's as its cause."""
    return getattr(error.__cause__, "sqlite_errorcode", None), getattr(error.__cause__, "sqlstate", None)
