"""Executions: stored first, started at most once, and collected by whoever looks."""

import base64
import contextlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from django.db import transaction
from django.utils import timezone

from apps.accounts import vault
from apps.accounts.users import Caller
from apps.errors import Conflict
from apps.ledger import events, evidence, work
from apps.runners.daemon.wire import Block, Ending, Job, Parcel, Status, StepRecord
from apps.runners.machines.health import Unreachable
from apps.runners.models import Execution, Revision, Step
from apps.runners.running import logs
from apps.runners.transport import connect
from apps.schemas import storable

FILES_IN_A_READ = 32


def create(
    execution_id: str,
    block: Block | Job,
    *,
    runner: str,
    owner: str,
    stream: str,
    subject: str,
    revision: Revision | None = None,
    by: Caller | None = None,
) -> Execution:
    """Store a new Execution. Call `start` after the commit."""
    where = {"runner": runner, "owner": owner, "stream": stream, "subject": subject}
    with transaction.atomic():
        execution = Execution.objects.create(id=execution_id, block=block, revision=revision, **where)
        events.append(stream, subject, "execution.created", by, execution=execution_id)
    return execution


def start(execution: Execution, wait_seconds: float = 0) -> None:
    runner = connect(execution.runner)
    sizes: dict[str, int] = {}
    for tree in execution.block.get("trees", {}).values():
        manifest = evidence.read(tree["manifest"])
        entries = filter(None, (json.loads(manifest) | tree["changes"]).values())
        sizes |= {tree["manifest"]: len(manifest), **{sha256: size for sha256, _, size in entries}}
        if "fixed" in tree:
            sizes[tree["fixed"]] = len(evidence.read(tree["fixed"]))
    if lacking := sizes and {sha256: sizes[sha256] for sha256 in runner.missing_blobs(sorted(sizes))}:
        runner.put_blobs(lacking, Parcel(sum(lacking.values()), evidence.chunks(lacking)))
    if Execution.objects.filter(pk=execution.pk, cancel_unsent=True).exists():
        send_cancel(execution)
    block = execution.block | {"project": execution.stream}
    if sealed := block.pop("sealed_env", ""):
        block["env"] = block["env"] | vault.unseal(sealed)
    runner.start(execution.id, block)
    if wait_seconds:
        runner.wait(execution.id, wait_seconds)
    collect(execution)


def start_or_end(execution: Execution, wait_seconds: float = 0) -> None:
    """Start an Execution, or end it with the error that prevented that. On an unreachable machine it stays new."""
    try:
        start(execution, wait_seconds)
    except OSError as error:
        if connect(execution.runner).status(execution.id)["state"] == "new":
            collect(execution, Status(state="ended", steps=[], ending=_unstarted("error", str(error))))


def collect(execution: Execution, status: Status | None = None) -> None:
    """Bring the row up to what the Runner has recorded. Any number of processes may do this at once."""
    while execution.state in Execution.LIVE and not _collect(execution, status):
        execution.refresh_from_db(fields=["state", "waiting_for", "steps_done", "ending", "ended_at"])
        status = None


def statuses(runner: str, rows: Sequence[Execution]) -> dict[str, Status]:
    """Fetch the statuses of several Executions in one call, for `collect`."""
    after = {row.id: row.steps_done for row in rows if row.state in Execution.LIVE}
    return connect(runner).statuses(after) if after else {}


def write_off(runner: str) -> None:
    """Mark a Runner's live Executions as lost, as when an unreachable machine leaves the catalog."""
    for execution in Execution.objects.filter(runner=runner, state__in=Execution.LIVE):
        collect(execution, Status(state="lost", steps=[], ending=None))


def cancel(caller: Caller, execution: Execution) -> None:
    """Ask the Runner to end it. The row follows when the Runner has."""
    if execution.state not in Execution.LIVE:
        raise Conflict("execution_ended", "It has ended already.")
    with transaction.atomic():
        Execution.objects.filter(pk=execution.pk).update(cancel_unsent=True)
        events.append(execution.stream, execution.subject, "execution.cancel_asked", caller, execution=execution.id)
    with contextlib.suppress(Unreachable):  # whoever next starts or watches it sends it
        send_cancel(execution)


def send_cancel(execution: Execution) -> None:
    connect(execution.runner).cancel(execution.id)
    Execution.objects.filter(pk=execution.pk).update(cancel_unsent=False)


def abandon(execution: Execution) -> None:
    """Stop an Execution that its owner will not collect. If it had begun, it is marked as lost."""
    connect(execution.runner).cancel(execution.id)
    unstarted = connect(execution.runner).status(execution.id)["state"] == "new"
    ending = _unstarted("cancelled") if unstarted else None
    state = Execution.State.ENDED if unstarted else Execution.State.LOST
    with transaction.atomic():
        live = Execution.objects.filter(pk=execution.pk, state__in=Execution.LIVE)
        if live.update(state=state, ending=ending, ended_at=timezone.now()):
            events.append(execution.stream, execution.subject, f"execution.{state}", execution=execution.id)


def _unstarted(reason: Literal["cancelled", "error"], message: str = "") -> Ending:
    return Ending(reason=reason, message=message, seconds=0, setup_seconds=0, queued_seconds=0)


def _collect(execution: Execution, status: Status | None) -> bool:
    """Whether the row is now up to date; it is not when another process wrote to it first."""
    status = status or connect(execution.runner).status(execution.id, execution.steps_done)
    state = status["state"]
    if state == "new" and execution.state != Execution.State.NEW:
        state = "lost"  # it had started, and the Runner's records are gone
    waiting_for = storable(status.get("waiting_for", ""))[:200]
    has_moved = (state, waiting_for) != (execution.state, execution.waiting_for)
    if not (has_moved or status["steps"]):
        return True
    stored = _store_files(execution, status["steps"])
    steps = [_step(execution, record, stored) for record in status["steps"]]
    if ending := status["ending"]:
        ending["message"] = storable(ending["message"])
    ended = state not in Execution.LIVE
    changes = {
        "state": state,
        "waiting_for": waiting_for,
        "steps_done": execution.steps_done + len(steps),
        "ending": ending,
        "ended_at": timezone.now() if ended else None,
    }
    with transaction.atomic():
        unchanged = Execution.objects.filter(pk=execution.pk, state=execution.state, steps_done=execution.steps_done)
        if not unchanged.update(**changes):
            return False
        Step.objects.bulk_create(steps)
        if state == execution.state:
            events.announce(execution.stream, execution.subject, "execution.progress")
        else:
            events.append(execution.stream, execution.subject, f"execution.{state}", execution=execution.id)
        if has_moved:
            work.kind_of(execution.owner).execution_changed(execution.owner, ended=ended)
    for field, value in changes.items():
        setattr(execution, field, value)
    return True


def _store_files(execution: Execution, records: list[StepRecord]) -> dict[str, str]:
    names = [f"{record['index']}.{name}" for record in records for name in record["files"]]
    stored: dict[str, str] = {}
    for start in range(0, len(names), FILES_IN_A_READ):
        some = names[start : start + FILES_IN_A_READ]
        contents = connect(execution.runner).read(execution.id, some)
        stored |= logs.store(execution, dict(zip(some, map(base64.b64decode, contents), strict=True)))
    return stored


def _step(execution: Execution, record: StepRecord, stored: dict[str, str]) -> Step:
    index = record["index"]
    files = {f"{name}_id": stored[f"{index}.{name}"] for name in record["files"]}
    return Step(
        execution=execution,
        index=index,
        name=execution.block["steps"][index]["name"] if "steps" in execution.block else "job",
        started_at=datetime.fromtimestamp(record["started_at"], UTC),
        seconds=record["seconds"],
        usage=record.get("usage"),
        exit_code=record["exit_code"],
        changed=[storable(path) for path in record["changed"]],
        changed_by=record["changed_by"],
        result_problem=record["result_problem"],
        **files,
    )
