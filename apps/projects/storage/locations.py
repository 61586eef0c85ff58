"""A Session's workspace on a remote Runner. Each path on the server has one place in it."""

from collections.abc import Iterable
from pathlib import Path

from django.db import transaction
from django.db.models import Prefetch, Q, QuerySet
from django.utils import timezone

from apps.accounts.users import Caller
from apps.errors import Conflict, Invalid, NotFound, Unavailable
from apps.ledger import events, work
from apps.projects import access, selection
from apps.projects.models import Choice, Location, Role, Session, Sync
from apps.projects.schemas import LocationRecord, RunnerFiles, SyncRecord
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners import transport
from apps.runners.daemon import wire
from apps.runners.models import LOCAL, Execution
from apps.schemas import storable

OUTSIDE = ".outside"  # the folder for paths that lie outside the workspace
SYNCS_SHOWN = 10


def root(session: Session, runner: str) -> str:
    if runner == LOCAL:
        return str(session.workspace)
    return wire.workspace_path(transport.machine(runner)["data_dir"], session.id)


def mirror(session: Session, runner: str, path: str | Path) -> str:
    return mirrors(session, runner, [path])[0]


def mirrors(session: Session, runner: str, paths: Iterable[str | Path]) -> list[str]:
    if runner == LOCAL:
        return list(map(str, paths))
    here, there = session.workspace, Path(root(session, runner))
    return [
        str(there / path.relative_to(here) if path.is_relative_to(here) else there / OUTSIDE / path.relative_to("/"))
        for path in map(Path, paths)
    ]


def files_on(caller: Caller, session: Session, named: str, path: str) -> RunnerFiles:
    runner, path = selection.reach(caller, session, storable(named)), path if path == "." else relative_path(path)
    try:
        sizes, skipped = transport.connect(runner).walk(root(session, runner), path, OUTSIDE)
    except FileNotFoundError:
        raise NotFound("file_not_found", f"There is no {path} on {transport.name_of(runner)}.") from None
    except OSError as error:
        raise Invalid("invalid_path", f"{path} cannot be listed: {error}.") from error
    return RunnerFiles(files=sizes, skipped=skipped)


def note_use(session: Session, runner: str) -> None:
    if runner != LOCAL and not Location.objects.filter(session=session, runner=runner, deleted_at=None).exists():
        Location.objects.update_or_create(session=session, runner=runner, defaults={"deleted_at": None})


def known_on(caller: Caller, runner: str) -> QuerySet[Session]:
    """The Sessions that have used a Runner, or have it selected."""
    sessions = access.visible_sessions(caller).order_by("project__name", "project_id", "-created_at")
    if runner != LOCAL:
        choices, used = Choice.objects.filter(host=runner), Location.objects.filter(runner=runner)
        following = Q(follows_project=True, project__in=choices.values("project"))
        sessions = sessions.filter(following | Q(pk__in=choices.values("session")) | Q(pk__in=used.values("session")))
    return sessions.prefetch_related(
        "choices__host",
        "project__choices__host",
        Prefetch("locations", Location.objects.filter(runner=runner)),
        Prefetch("syncs", Sync.objects.filter(runner=runner)[:SYNCS_SHOWN], to_attr="latest_syncs"),
    )


def describe(session: Session, runner: str) -> LocationRecord:
    """The record of a Session from `known_on`, whose prefetches it needs."""
    return LocationRecord(
        project_id=session.project_id,
        project_name=session.project.name,
        session_id=session.id,
        session_title=session.title,
        archived=session.archived,
        selected=runner == LOCAL or runner in [host.id for host in selection.chosen(session)],
        path=root(session, runner),
        deleted_at=next((location.deleted_at for location in session.locations.all()), None),
        syncs=list(map(SyncRecord.from_row, vars(session)["latest_syncs"])),
    )


def delete(caller: Caller, session: Session, runner: str, *, confirmed: bool) -> None:
    access.require(caller, session.project, Role.EDITOR)
    if runner == LOCAL:
        raise Invalid("workspace_is_local", "Only a workspace on a remote Runner can be deleted.")
    there, path = transport.connect(runner), root(session, runner)
    if not confirmed:
        message = f"This removes {path} on {transport.name_of(runner)}, with all that was not pulled. Confirm it."
        raise Invalid("confirmation_required", message)
    if _is_busy(session, runner):
        raise Conflict("workspace_busy", "Work of this Session is running on that Runner. Wait for it, or cancel it.")
    try:
        there.erase(path)
    except OSError as error:
        raise Unavailable("workspace_not_deleted", f"{path} could not be removed whole: {error}.") from error
    with transaction.atomic():
        Location.objects.update_or_create(session=session, runner=runner, defaults={"deleted_at": timezone.now()})
        events.append(session.project_id, session.id, "workspace.deleted", caller, runner=runner, path=path)


def _is_busy(session: Session, runner: str) -> bool:
    return (
        session.syncs.filter(runner=runner, state=Sync.State.RUNNING).exists()
        or Execution.objects.filter(owner=session.id, runner=runner, state__in=Execution.LIVE).exists()
        or any(kind.uses_workspace(session.id, runner) for kind in work.kinds())
    )
