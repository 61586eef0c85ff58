"""A machine's state. Every process that fails to reach it writes that down, so the others need not wait to find out."""

import contextlib
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.errors import Conflict, Refusal, Unavailable
from apps.ledger import events, queue, work
from apps.runners.models import LAB, Host
from apps.runners.remote.failures import HostKeyRefused, LinkFailed
from apps.schemas import storable

PROBE_PERIOD = timedelta(seconds=60)
MAX_BACK_OFF_SECONDS = 30
# Trying a refused password again and again gets an account locked.
LONG_BACK_OFF = timedelta(minutes=10)
LOG_LINES = 40
_KEY_CODES = {Host.State.KEY_UNTRUSTED: "SSH_HOST_KEY_UNTRUSTED", Host.State.KEY_CHANGED: "SSH_HOST_KEY_CHANGED"}


class Unreachable(Unavailable):
    """The machine cannot be reached. Nothing is known to be wrong with the work itself."""

    def __init__(self, host: Host) -> None:
        message = f"The machine {host.name} is not connected. {host.problem}".strip()
        super().__init__("runner_unavailable", message, runner=host.id, state=host.state)


def probe(host: Host, *, afresh: bool = False) -> None:
    """Probe a machine and update its row. A failure is stored as its state, and is not raised."""
    from apps.runners.remote import pool
    from apps.runners.remote.connection import Connection

    notes: list[str] = []
    reconnecting = afresh or not host.available
    try:
        connection = Connection(host, notes.append) if reconnecting else pool.greeted(host)
        facts = connection.call("probe", [])
    except LinkFailed as failure:
        record_failure(host, failure, notes)
        return
    except OSError as error:
        record_failure(host, LinkFailed(f"Its probe failed: {error}.", Host.State.UNUSABLE), notes)
        return
    pool.keep(host, connection)
    changes: dict[str, Any] = {
        "facts": facts,
        "version": storable(connection.version)[:100],
        "clock_offset_ms": round(connection.clock_offset * 1000),
        "due_at": timezone.now() + PROBE_PERIOD,
    }
    if reconnecting:
        changes |= {"provisioned": None, "due_at": timezone.now() + timedelta(seconds=5)}
        notes.append("Connected.")
    _save(host, notes, state=Host.State.CONNECTED, problem="", offered_key=None, failures=0, **changes)
    for kind in work.kinds() if reconnecting else ():
        kind.runner_reconnected(host.id)


def record_failure(host: Host, failure: LinkFailed, notes: list[str] | None = None) -> None:
    transient = failure.state in (Host.State.UNREACHABLE, Host.State.UNUSABLE)
    back_off = timedelta(seconds=min(2 ** min(host.failures, 10), MAX_BACK_OFF_SECONDS))
    problem = storable(str(failure))
    _save(
        host,
        [] if problem == host.problem else [*(notes or []), problem],
        state=failure.state,
        problem=problem,
        offered_key=failure.offered if isinstance(failure, HostKeyRefused) else None,
        failures=host.failures + 1,
        due_at=timezone.now() + (back_off if transient else LONG_BACK_OFF),
    )


def record_provisioner(host: Host, problem: str, note: str) -> None:
    if note or (host.provisioned, host.provisioner_problem) != (not problem, problem):
        notes = [problem or note or "micromamba is there already."]
        _save(host, notes, provisioned=not problem, provisioner_problem=problem)


def claim_probe(host: Host) -> bool:
    """Claim a probe that is due. Of several callers, only one gets it."""
    now = timezone.now()
    return bool(Host.objects.filter(pk=host.pk, due_at__lte=now).update(due_at=now + PROBE_PERIOD))


def refusal(host: Host) -> Refusal:
    """Why a probe failed."""
    if offered := host.offered_key:
        return Conflict(_KEY_CODES[Host.State(host.state)], host.problem, fingerprint=offered["fingerprint"])
    return Unreachable(host)


def scan() -> None:
    queue.enqueue_due("runners.probe", Host.objects.filter(due_at__lte=timezone.now()))


def _save(host: Host, notes: list[str], **changes: Any) -> None:
    now = timezone.now()
    # What was learnt with an address or a credential that has since been changed no longer counts.
    with contextlib.suppress(Host.DoesNotExist), transaction.atomic():
        stored = Host.objects.select_for_update().get(pk=host.pk, generation=host.generation)
        changes["log"] = [*stored.log, *([now.isoformat(), note] for note in notes)][-LOG_LINES:]
        changes["probed_at"] = now
        Host.objects.filter(pk=host.pk).update(**changes)
        if changes.get("state", stored.state) != stored.state:
            events.append(LAB, host.id, f"runner.{changes['state']}", name=host.name, problem=changes["problem"])
        elif notes:
            events.announce(LAB, host.id, "runner.probed")
    for field, value in changes.items():
        setattr(host, field, value)
