"""Executions: stored first, started at most once, and collected by whoever looks."""

import json
from collections.abc import Callable
from datetime import UTC, datetime

from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.documents import storable
from apps.errors import Conflict
from apps.ledger import events, evidence
from apps.runners.daemon.wire import Block, Ending, Job, StepRecord
from apps.runners.models import Execution, Step
from apps.runners.transport import Transport, connect

_ON_END: dict[str, Callable[[str], None]] = {}
_ON_CHANGE: dict[str, Callable[[str], None]] = {}


def on_change(owner_prefix: str, handler: Callable[[str], None]) -> None:
    """Like `on_end`, for every change of state."""
    _ON_CHANGE[owner_prefix] = handler


def on_end(owner_prefix: str, handler: Callable[[str], None]) -> None:
    """Have `handler(owner)` called in the transaction that ends an Execution whose owner's id has this prefix."""
    _ON_END[owner_prefix] = handler


def create(execution_id: str, block: Block | Job, *, runner: str, owner: str, stream: str, subject: str) -> Execution:
    """Store the intent. `start` carries it out, after the commit."""
    with transaction.atomic():
        execution = Execution.objects.create(
            id=execution_id, block=block, runner=runner, owner=owner, stream=stream, subject=subject
        )
        events.append(stream, subject, "execution.created", execution=execution_id)
    return execution


def start(execution: Execution) -> None:
    transport = connect(execution.runner)
    needed = set()
    for tree in execution.block.get("trees", {}).values():
        files = json.loads(evidence.read(tree["manifest"])) | tree["changes"]
        needed |= {tree["manifest"], *(entry[0] for entry in files.values() if entry)}
    for sha256 in transport.missing_blobs(sorted(needed)):
        with evidence.open_checked(sha256) as content:
            transport.put_blob(sha256, content)
    transport.start(execution.id, execution.block)
    collect(execution)


def collect(execution: Execution) -> None:
    """Bring the row up to what the Runner has recorded. Any number of processes may do this at once."""
    while execution.state in Execution.LIVE and not _collect(execution):
        execution.refresh_from_db(fields=["state", "steps_done", "ending", "ended_at"])


def cancel(caller: Caller, execution: Execution) -> None:
    """Ask the Runner to end it. The row follows when the Runner has."""
    if execution.state not in Execution.LIVE:
        raise Conflict("execution_ended", "It has ended already.")
    with transaction.atomic():
        events.append(execution.stream, execution.subject, "execution.cancel_asked", caller, execution=execution.id)
    connect(execution.runner).cancel(execution.id)


def abandon(execution: Execution) -> None:
    """For an owner that will not look again. It is stopped, and if it had begun, its end stays unknown."""
    connect(execution.runner).cancel(execution.id)
    unstarted = connect(execution.runner).status(execution.id)["state"] == "new"
    ending = Ending(reason="cancelled", message="", seconds=0, setup_seconds=0, queued_seconds=0) if unstarted else None
    state = Execution.State.ENDED if unstarted else Execution.State.LOST
    with transaction.atomic():
        live = Execution.objects.filter(pk=execution.pk, state__in=Execution.LIVE)
        if live.update(state=state, ending=ending, ended_at=timezone.now()):
            events.append(execution.stream, execution.subject, f"execution.{state}", execution=execution.id)


def _collect(execution: Execution) -> bool:
    """Whether the row is now up to date; it is not when another process wrote to it first."""
    transport = connect(execution.runner)
    status = transport.status(execution.id, after=execution.steps_done)
    state = status["state"]
    if state == "new" and execution.state != Execution.State.NEW:
        state = "lost"  # it had started, and the Runner's records are gone
    if state == execution.state and not status["steps"]:
        return True
    steps = [_keep(transport, execution, record) for record in status["steps"]]
    if ending := status["ending"]:
        ending["message"] = storable(ending["message"])
    ended = state not in Execution.LIVE
    changes = {
        "state": state,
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
        for handlers, applies in ((_ON_CHANGE, state != execution.state), (_ON_END, ended)):
            if applies and (handler := handlers.get(execution.owner.partition("_")[0])):
                handler(execution.owner)
    for field, value in changes.items():
        setattr(execution, field, value)
    return True


def _keep(transport: Transport, execution: Execution, record: StepRecord) -> Step:
    index = record["index"]
    files = {f"{name}_id": evidence.store(transport.read(execution.id, index, name)) for name in record["files"]}
    return Step(
        execution=execution,
        index=index,
        name=execution.block["steps"][index]["name"] if "steps" in execution.block else "job",
        started_at=datetime.fromtimestamp(record["started_at"], UTC),
        seconds=record["seconds"],
        exit_code=record["exit_code"],
        changed=[storable(path) for path in record["changed"]],
        changed_by=record["changed_by"],
        result_problem=record["result_problem"],
        **files,
    )
