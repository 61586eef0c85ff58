"""Hide the server's files outside its data directory (records, holdouts, exports) from other Projects."""

import functools
import operator
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet

from apps.accounts.users import Caller, require_staff
from apps.errors import Forbidden, NotFound
from apps.ledger import events
from apps.projects.models import GrantedRoot, PrivatePath
from apps.runners import transport
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import system
from apps.runners.models import LAB, LOCAL, Sharing
from apps.runners.running import isolation

Kind = PrivatePath.Kind


def add(path: str | Path, kind: Kind, project_id: str | None = None) -> None:
    row = {"path": str(path), "kind": kind, "project_id": project_id}
    if not PrivatePath.objects.filter(**row).exists():
        PrivatePath.objects.create(**row)


def add_output(path: Path, project_id: str | None = None) -> None:
    """Make a path private. Call it before a file is written there."""
    real = Path(os.path.realpath(path))
    if not paths.lies_in(str(real), system.KERNEL):  # such as /dev/stdout
        require_unshared(real, project_id)
        add(real, Kind.OUTPUT, project_id)


@transaction.atomic
def release(caller: Caller, path: str) -> None:
    """Make a private path an ordinary part of the folder that holds it."""
    require_staff(caller, "release a private path")
    if not PrivatePath.objects.filter(path__in=[path, os.path.realpath(path)]).delete()[0]:
        raise NotFound("path_not_private", f"{path} is not kept from sandboxes.")
    events.append(LAB, LAB, "path.released", caller, path=path)


def require_unshared(path: Path, project_id: str | None) -> None:
    """Refuse a path that other Projects' work can read. A running sandbox cannot be made to hide a new path."""
    if path.is_relative_to(settings.HOME):
        return
    around = list(paths.lineage(str(path)))
    for_all = {*system.FOLDERS, *transport.machine(LOCAL)["toolchains"], *Sharing.of(LOCAL).read_only_folders}
    grants = GrantedRoot.objects.filter(path__in=around)
    for folder in around:
        here = [grant for grant in grants if grant.path == folder]
        others = folder in for_all or any(grant.project_id != project_id for grant in here)
        if others and not isolation.is_private(path, folder) and not paths.lies_in(str(path), system.SOURCES):
            who = "every Project's work" if folder in for_all else f"{'another' if project_id else 'a'} Project's work"
            raise Forbidden("path_is_shared", f"{path} lies in {folder}, which {who} can read. Name another place.")
        if any(not grant.read_only for grant in here):  # a writable grant is hidden in every wider folder
            return


def closed_to_people(project_id: str) -> QuerySet[PrivatePath]:
    return PrivatePath.objects.exclude(project=project_id)


def closed_to_work(project_id: str) -> QuerySet[PrivatePath]:
    """The private paths hidden from a Project's jobs and agents: all but its own exports."""
    return PrivatePath.objects.exclude(project=project_id, kind=Kind.OUTPUT)


def around(rows: QuerySet[PrivatePath], named: Iterable[str]) -> set[str]:
    """The paths of the rows that equal or contain one of the `named` paths."""
    folders = {folder for path in named for folder in paths.lineage(path)}
    return set(rows.filter(path__in=folders).values_list("path", flat=True))


def within(rows: QuerySet[PrivatePath] | QuerySet[GrantedRoot], folders: Collection[str]) -> set[str]:
    """The paths of the rows that lie below one of the folders."""
    found = rows.filter(below("path", folders)).values_list("path", flat=True)
    return {path for path in found if paths.lies_in(os.path.dirname(path), folders)}  # noqa: PTH120 - SQLite ignores case


def below(column: str, folders: Iterable[str]) -> Q:
    conditions = [Q(**{f"{column}__startswith": f"{folder.rstrip('/')}/"}) for folder in paths.outermost(folders)]
    return functools.reduce(operator.or_, conditions, Q(pk__in=[]))


def of_other_projects(project_id: str, folders: Collection[str]) -> set[str]:
    """The folders below these that only other Projects have been granted to write in."""
    own = GrantedRoot.objects.filter(project=project_id).values("path")
    return within(GrantedRoot.objects.filter(read_only=False).exclude(path__in=own), folders)


def refuse_to_copy(caller: Caller, project_id: str, root: Path, names: Iterable[str] = (".",)) -> None:
    """Refuse to copy names in `root` that overlap a path which the caller may not read. Each is copied whole."""
    if caller.at_console:
        return
    rows = closed_to_people(project_id)
    if caller.bounds:
        rows |= PrivatePath.objects.filter(kind=Kind.SECRET)
    copied = {str(root / name) for name in names}
    closed = around(rows, [str(root)]) | within(rows, [str(root)]) | of_other_projects(project_id, [str(root)])
    for path in sorted(filter(os.path.lexists, closed)):
        if paths.lies_in(path, copied) or any(paths.lies_in(named, [path]) for named in copied):
            raise Forbidden("path_not_allowed", f"{path} holds held-out cases, or another's work. Name less.")
