"""Push files from the server to a Session's workspace on a Runner, and pull them back."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps import deadlines
from apps.accounts.users import Caller
from apps.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unavailable
from apps.ledger import events, leases, queue, waiting
from apps.projects import access, organise, selection
from apps.projects.arguments import PushArguments, SyncArguments
from apps.projects.models import Session, Sync
from apps.projects.storage import locations, overwriting, private_paths, workspace
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners import transport
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Files, Parcel
from apps.runners.models import LOCAL
from apps.runners.running import isolation, supervisor
from apps.schemas import storable

if TYPE_CHECKING:
    from apps.runners.daemon.runner import Runner

MAX_RUNNING = 8  # in one Session
_REFUSALS = {kind.http_status: kind for kind in (Invalid, Forbidden, NotFound, Conflict, Unavailable)}


class _Side(NamedTuple):
    runner: "Runner"
    root: str
    name: str


def begin(caller: Caller, session: Session, direction: str, arguments: SyncArguments) -> Sync:
    """Queue a push or a pull for a worker. With no server up, it is carried out before this returns."""
    organise.session_for_work(caller, session.id)
    runner = selection.reach(caller, session, arguments.runner)
    if runner == LOCAL:
        raise Invalid("runner_is_local", "The local Runner works in the server's own files. Name a remote one.")
    if session.syncs.filter(state=Sync.State.RUNNING).count() >= MAX_RUNNING:
        raise Conflict("too_many_syncs", f"A Session may have {MAX_RUNNING} transfers at once. Wait for one.")
    paths = sorted({_checked(caller, session, path, direction) for path in arguments.paths})
    only = arguments.only_files if isinstance(arguments, PushArguments) else None
    with transaction.atomic():
        sync = session.syncs.create(
            runner=runner,
            direction=direction,
            paths=paths,
            only=only and list(map(relative_path, only)),
            overwrite=arguments.overwrite,
            created_by=caller.user,
        )
        locations.note_use(session, runner)
        events.append(session.project_id, session.id, "sync.started", caller, sync=sync.id, direction=direction)
        queue.enqueue("projects.sync", sync.id)
    if not supervisor.is_running():
        carry_out(sync.id)
    return sync


def get_sync(caller: Caller, sync_id: str) -> Sync:
    if sync := Sync.objects.filter(pk=sync_id, session__in=access.visible_sessions(caller)).first():
        return sync
    raise NotFound("sync_not_found", f"You have no push or pull with the id {sync_id!r}.")


def wait_briefly(sync: Sync, seconds: float = deadlines.MAX_WAIT_SECONDS) -> Sync:
    running = Sync.objects.filter(pk=sync.pk, state=Sync.State.RUNNING)
    waiting.until(lambda: not running.exists(), seconds, [sync.session_id])
    sync.refresh_from_db()
    return sync


def outcome(sync: Sync, seconds: float = deadlines.MAX_WAIT_SECONDS) -> Sync:
    """Wait briefly for a sync, and raise its refusal if it has failed."""
    wait_briefly(sync, seconds)
    if refusal := sync.refusal:
        raise _REFUSALS[refusal["status"]](refusal["code"], refusal["error"], sync=sync.id, **refusal["details"])
    return sync


def scan() -> None:
    queue.enqueue_due("projects.sync", Sync.objects.filter(state=Sync.State.RUNNING))


def carry_out(sync_id: str) -> None:
    """Run a sync. A worker that takes over from a dead one begins again, and skips the files that have arrived."""
    running = Sync.objects.filter(pk=sync_id, state=Sync.State.RUNNING)
    with contextlib.suppress(leases.LeaseLost), leases.hold(running) as lease:
        if lease is None:
            return
        sync = Sync.objects.select_related("session").get(pk=sync_id)
        failure: Refusal | None = None
        try:
            _move(sync, lease)
        except OSError as error:
            failure = Conflict("sync_failed", storable(f"The {sync.direction} failed: {error}."))
        except Refusal as error:
            failure = error
        refusal = {**failure.document(), "status": failure.http_status} if failure else None
        state = Sync.State.FAILED if refusal else Sync.State.SUCCEEDED
        with transaction.atomic():
            lease.update(state=state, refusal=refusal, only=None, ended_at=timezone.now())
            events.append(sync.session.project_id, sync.session_id, f"sync.{state}", sync=sync.id)


def _checked(caller: Caller, session: Session, named: str, direction: str) -> str:
    path = workspace.resolve(caller, session, named, reading=direction == Sync.Direction.PUSH)
    private_paths.refuse_to_copy(caller, session.project_id, path)
    if path.is_relative_to(session.workspace / locations.OUTSIDE):
        raise Invalid(
            "invalid_path", f"{locations.OUTSIDE} stands for folders outside the workspace. Name the folder itself."
        )
    if path.is_relative_to(session.workspace):
        return str(path.relative_to(session.workspace))
    if isolation.touches_private(path):
        raise Forbidden("path_not_allowed", f"{named} holds, or lies in, the server's own state or keys.")
    return str(path)


def _move(sync: Sync, lease: leases.Lease) -> None:
    """Transfer the files. All are compared before any is sent, so that a refusal changes nothing."""
    sync.session.workspace.mkdir(parents=True, exist_ok=True)
    plans, skipped, unchanged = [], [], 0
    for outside in (False, True):
        source, target = _sides(sync, outside)
        files, left_out = _listed(sync, source, [path for path in sync.paths if path.startswith("/") == outside])
        skipped += left_out
        if not files:
            continue
        found = target.runner.compare(target.root, files)
        if wanted := overwriting.to_send(files, found, target.name, overwrite=sync.overwrite):
            plans.append((source, target, wanted, overwriting.to_keep(found, overwrite=sync.overwrite)))
        unchanged += len(files) - len(wanted)
    sizes = [size for _, _, wanted, _ in plans for _, _, size in wanted.values()]
    if sync.direction == Sync.Direction.PULL and sum(sizes) > shutil.disk_usage(settings.HOME).free:
        raise Conflict("disk_full", f"The server has no room for {sum(sizes):,} bytes. Pull less.")
    lease.update(
        files=len(sizes), unchanged=unchanged, skipped=skipped[: overwriting.MAX_NAMED], total_bytes=sum(sizes)
    )
    done = 0
    for source, target, wanted, keep in plans:
        parcel = source.runner.send(source.root, wanted)
        counted = Parcel(parcel.size, _counted(parcel.chunks, sync, lease, done))
        overwriting.require_whole(target.runner.receive(target.root, wanted, keep, counted))
        done += parcel.size
    lease.update(sent_bytes=done)


def _listed(sync: Sync, source: _Side, paths: list[str]) -> tuple[Files, list[str]]:
    if sync.only is not None:
        return transfer.describe(source.root, [name for name in sync.only if _within(name, paths)]), []
    files: Files = {}
    skipped = []
    for path in paths:
        try:
            listing = source.runner.listing(source.root, path.lstrip("/"), locations.OUTSIDE)
        except FileNotFoundError:
            raise NotFound("file_not_found", f"There is no {path} on {source.name}.") from None
        if not all(_within(name, [path.lstrip("/")]) for name in listing["files"]):
            raise OSError(f"{source.name} listed files that were not asked for")
        files |= listing["files"]
        skipped += listing["skipped"]
    return files, skipped


def _within(name: str, paths: list[str]) -> bool:
    return any(path == "." or f"{name}/".startswith(f"{path}/") for path in paths)


def _sides(sync: Sync, outside: bool) -> tuple[_Side, _Side]:
    here = "/" if outside else str(sync.session.workspace)
    ours = _Side(transport.connect(LOCAL), here, "the server")
    there = locations.mirror(sync.session, sync.runner, here)
    theirs = _Side(transport.connect(sync.runner), there, transport.name_of(sync.runner))
    return (ours, theirs) if sync.direction == Sync.Direction.PUSH else (theirs, ours)


def _counted(chunks: Iterator[bytes], sync: Sync, lease: leases.Lease, done: int) -> Iterator[bytes]:
    reported_at = time.monotonic()
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        if time.monotonic() - reported_at > 2:
            lease.update(sent_bytes=done)
            events.announce(sync.session.project_id, sync.session_id, "sync.progress")
            reported_at = time.monotonic()
