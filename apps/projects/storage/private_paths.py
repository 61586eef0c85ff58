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
from apps.errors import Conflict, Forbidden, NotFound
from apps.ledger import events
from apps.projects.models import GrantedRoot, PrivatePath, Project
from apps.runners import transport
from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import system
from apps.runners.models import LAB, LOCAL, Execution, Sharing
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


def require_unwatched(path: str, project_id: str) -> None:
    """Refuse to make a folder one Project's own while another's running work is shown it, for the same reason."""
    around = list(paths.lineage(path))
    grants = GrantedRoot.objects.filter(path__in=around)
    owned_from = max((len(grant.path) for grant in grants if not grant.read_only), default=0)
    readers = Project.objects.filter(roots__in=[grant for grant in grants if len(grant.path) >= owned_from])
    if any(len(folder) > owned_from for folder in around if folder in Sharing.of(LOCAL).read_only_folders):
        readers = Project.objects.all()
    jobs = Execution.objects.filter(runner=LOCAL, state__in=Execution.LIVE).values("stream")
    busy = readers.filter(Q(pk__in=jobs) | Q(tasks__turns__state="running"))
    if other := busy.exclude(pk=project_id).exclude(roots__path=path).first():
        message = f"The Project {other.name} ({other.id}) has running work that is shown {path}, and would go on seeing"
        raise Conflict("path_is_shared", f"{message} it. Grant it when that has ended, or name another folder.")


def refuse_closed(project_id: str, named: Iterable[str]) -> None:
    """For paths that a job is to work in, or that its command line names. It would find them empty, or uncover them."""
    if closed := around(closed_to_sandboxes(project_id), named):
        message = f"{min(closed)} holds held-out cases or another Project's records, so no job may see it."
        raise Forbidden("path_not_allowed", f"{message} Staff can end that with `sciencediscovery project release`.")


def closed_to_sandboxes(project_id: str) -> QuerySet[PrivatePath]:
    """Those that no sandbox shows, even if it is given them by name."""
    return PrivatePath.objects.filter(Q(kind=Kind.SECRET) | ~Q(project=project_id))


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


def refuse_to_copy(
    caller: Caller, project_id: str, root: Path, names: Iterable[str] = (".",), *, to_hold_out: bool = False
) -> None:
    """Refuse to copy names in `root` that overlap a path which the caller may not read. Each is copied whole."""
    if caller.at_console:
        return
    rows = closed_to_people(project_id)
    if caller.bounds or (caller.token_project_id and not to_hold_out):
        rows |= PrivatePath.objects.filter(kind=Kind.SECRET)
    copied = {str(root / name) for name in names}
    closed = around(rows, [str(root)]) | within(rows, [str(root)]) | of_other_projects(project_id, [str(root)])
    for path in sorted(filter(os.path.lexists, closed)):
        if paths.lies_in(path, copied) or any(paths.lies_in(named, [path]) for named in copied):
            raise Forbidden("path_not_allowed", f"{path} holds held-out cases, or another's work. Name less.")
