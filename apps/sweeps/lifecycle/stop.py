"""Cancel a sweep, end it, and tell its Task."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.lifecycle import scheduler, state
from apps.agents.waking import awaiting
from apps.errors import Conflict
from apps.ledger import events
from apps.ledger.leases import Lease
from apps.projects import access, webhooks
from apps.projects.models import Role
from apps.sweeps.lifecycle import status
from apps.sweeps.lifecycle.reconciler import RECONCILER
from apps.sweeps.models import Sweep, Trial


def cancel(caller: Caller, sweep: Sweep) -> None:
    """Start no more trials, and have a worker stop the running ones. The sweep ends when they have."""
    access.require(caller, sweep.project, Role.EDITOR)
    with _changing(sweep):
        if sweep.has_ended:
            raise Conflict("sweep_ended", f"It has ended already, as {sweep.status}.")
        if sweep.ending != Sweep.Status.CANCELLED:
            _set_ending(sweep, Sweep.Status.CANCELLED, f"{caller.user.username} cancelled it.", caller)
        RECONCILER.wake(sweep.id)


def start_no_more(sweep: Sweep, ending: Sweep.Status, reason: str) -> None:
    """The trials that are running go on."""
    with _changing(sweep):
        if not (sweep.ending or sweep.has_ended):
            _set_ending(sweep, ending, reason)


def note_trouble(sweep: Sweep, trouble: str, lease: Lease, *, needs_person: bool) -> None:
    """Show what holds the sweep up. As with an experiment, its Task is woken once for each spell of trouble."""
    if (sweep.trouble, sweep.needs_person) != (trouble, needs_person):
        with _changing(sweep):
            lease.update(trouble=trouble, needs_person=needs_person)
            if needs_person:  # which is news even to an agent that knew of the trouble
                awaiting.report(sweep.id, sweep.status)
            awaiting.report(sweep.id, sweep.status, trouble)
            events.announce(sweep.project_id, sweep.id, "sweep.progress")


def end(sweep: Sweep, lease: Lease) -> None:
    with _changing(sweep):
        sweep.status, sweep.reason = (sweep.ending, sweep.reason) if sweep.ending else _outcome(sweep)
        ended = {"due_at": None, "ended_at": timezone.now(), "trouble": "", "needs_person": False}
        lease.update(status=sweep.status, reason=sweep.reason, **ended)
        sweep.refresh_from_db()
        events.append(sweep.project_id, sweep.id, f"sweep.{sweep.status}")
        failed = sweep.status != Sweep.Status.SUCCEEDED
        scheduler.record_result(sweep.id, sweep.status, failed=failed, facts=status.facts(sweep))
        news = {"id": sweep.id, "title": sweep.group, "status": sweep.status, "taskId": sweep.task_id}
        webhooks.announce(sweep.project_id, "sweep.ended", page=sweep.get_absolute_url(), **news)


def _outcome(sweep: Sweep) -> tuple[str, str]:
    if sweep.trials.filter(status=Trial.Status.SUCCEEDED).exists():
        return Sweep.Status.SUCCEEDED, ""
    problems = Counter(sweep.trials.filter(status=Trial.Status.FAILED).values_list("problem", flat=True))
    begun, reason = sweep.trials.count(), "No trial succeeded."
    if begun < sweep.trial_count:
        reason = f"No trial succeeded, so it gave up after {begun} of {sweep.trial_count}."
    for problem, count in problems.most_common(1):
        reason += f" {count} of them failed like this: {problem}"
    return Sweep.Status.FAILED, reason


def _set_ending(sweep: Sweep, ending: Sweep.Status, reason: str, by: Caller | None = None) -> None:
    sweep.ending, sweep.reason = ending, reason
    sweep.save(update_fields=["ending", "reason"])
    events.append(sweep.project_id, sweep.id, "sweep.stopping", by, reason=reason)


@contextlib.contextmanager
def _changing(sweep: Sweep) -> Iterator[None]:
    with transaction.atomic():
        state.lock_project(sweep.project_id)
        sweep.refresh_from_db()
        yield
