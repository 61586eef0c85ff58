"""The overview's "Needs attention": all that waits for a person, has stalled or has failed."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.views.decorators.http import require_POST

from apps.accounts.users import Caller, caller_of
from apps.agents.access import visible_tasks
from apps.agents.models import Awaited, Marker, Task
from apps.agents.waking import receipts
from apps.campaigns.access import visible_campaigns
from apps.campaigns.models import Campaign
from apps.errors import NotFound
from apps.experiments.access import visible_experiments
from apps.experiments.lifecycle.query_failures import FAILURES_BEFORE_TELLING
from apps.experiments.rules.outcome import LIVE, Status
from apps.ledger import events
from apps.ledger.models import Event
from apps.methods.access import visible_authorizations
from apps.projects import access
from apps.projects.models import Role
from apps.runners import access as catalog
from apps.runners.models import Host
from apps.schemas import storable
from apps.sweeps.access import find_sweeps
from apps.sweeps.models import Sweep, Trial

SHOWN = 20  # of each kind
FAILURE_DAYS = 7  # for which a failure is listed, unless it is dismissed
UNCONFIRMED = timedelta(hours=1)  # after which an outside agent that has not confirmed a result is taken to be gone
DISMISSED = "attention.dismissed"


class Item(NamedTuple):
    kind: str
    title: str
    url: str
    why: str
    dismiss_id: str = ""  # of a failure, which nothing else would take off the list


def items(caller: Caller) -> list[Item]:
    undecided = visible_authorizations(caller).filter(decision="pending", scope__session__archived=False)
    blocked = visible_campaigns(caller).filter(state=Campaign.State.BLOCKED, drifted=False, session__archived=False)
    away = [host for host in catalog.hosts().exclude(state=Host.State.CONNECTED) if catalog.may_use(caller, host)]
    return [
        *(_item("Authorisation", row, row.title, f"{row.scope.name} waits for a person.") for row in undecided[:SHOWN]),
        *_tasks(caller),
        *_unreceived(caller),
        *_experiments(caller),
        *_sweeps(caller),
        *(_item("Campaign", row, row.name, f"Blocked. {row.blocked_reason}") for row in blocked[:SHOWN]),
        *(_item("Machine", host, host.name, host.problem) for host in away),
    ]


@require_POST
def dismiss(request: HttpRequest) -> HttpResponse:
    """Take a failure off the list, for all of its Project's members."""
    caller, subject = caller_of(request), storable(request.POST.get("id", ""))
    kinds: list[QuerySet[Any]] = [visible_tasks(caller), visible_experiments(caller), find_sweeps(caller)]
    if not (row := next(filter(None, (rows.filter(pk=subject).first() for rows in kinds)), None)):
        raise NotFound("not_found", f"You have no Task, experiment or sweep with the id {subject!r}.")
    access.require(caller, row.session.project, Role.EDITOR)
    with transaction.atomic():
        events.append(row.session.project_id, row.pk, DISMISSED, caller)
    return redirect("overview")


def _item(kind: str, row: Any, title: str, why: str, *, failed: bool = False) -> Item:
    return Item(kind, title, row.get_absolute_url(), why, row.pk if failed else "")


def _is_fresh() -> Q:
    dismissed = Event.objects.filter(subject=OuterRef("pk"), kind=DISMISSED)
    return Q(~Exists(dismissed), ended_at__gt=timezone.now() - timedelta(days=FAILURE_DAYS))


def _tasks(caller: Caller) -> Iterator[Item]:
    """A sub-agent's failure is left out, since its parent is told."""
    retrying = Q(failures__gt=0) & ~Q(state__in=Task.ENDED)
    failed = Q(state=Task.State.FAILED, parent=None) & _is_fresh()
    rows = visible_tasks(caller).prefetch_related(None).filter(session__archived=False)
    for task in rows.filter(~Q(attention_code="") | retrying | failed).defer("prompt", "context")[:SHOWN]:
        turns = "Its last turn" if task.failures == 1 else f"Its last {task.failures} turns"
        why = f"It failed. {task.summary}" if task.has_ended else task.attention or f"{turns} failed."
        yield _item("Task", task, task.title, why, failed=task.has_ended)


def _unreceived(caller: Caller) -> Iterator[Item]:
    """The Tasks of outside agents, which nothing can wake, that have left a required result lying."""
    is_open = Q(state__in=[Task.State.RUNNING, Task.State.WAITING], session__archived=False)
    tasks = visible_tasks(caller).filter(is_open, profile=None, standing=False)
    unread_failure = Q(~Exists(Marker.objects.filter(awaited=OuterRef("pk"))), failed=True)
    rows = Awaited.objects.filter(task__in=tasks, required=True, finished_at__isnull=False)
    rows = rows.filter(unread_failure | Q(finished_at__lt=timezone.now() - UNCONFIRMED))
    lying = receipts.with_received(rows).filter(received=False).order_by("-failed", "-id")
    first: dict[str, Awaited] = {}
    for row in lying.select_related("task").only("title", "failed", "task__title")[: 10 * SHOWN]:
        first.setdefault(row.task_id, row)
    for row in list(first.values())[:SHOWN]:
        why = f"{row.title[:70]} has {'failed' if row.failed else 'ended'}, and the agent has not taken the result."
        yield _item("Task", row.task, row.task.title, f"{why} The server cannot wake an agent that it did not start.")


def _experiments(caller: Caller) -> Iterator[Item]:
    """Those that cannot be followed, and a person's own that have failed. An agent or a sweep sees to the others."""
    rows = visible_experiments(caller).prefetch_related(None).defer("provenance")
    untracked = ~Q(abandon_reason="") | Q(resource__due_at=None) | Q(resource__failures__gte=FAILURES_BEFORE_TELLING)
    for run in rows.filter(untracked, status__in=LIVE).select_related("resource")[:SHOWN]:
        asked = run.abandon_reason and f"Its agent asks to give up on it: {run.abandon_reason}"
        yield _item("Experiment", run, run.title, asked or run.resource.query_error or run.problem)
    by_hand = rows.filter(~Exists(Trial.objects.filter(experiment=OuterRef("pk"))), task__standing=True)
    failed = by_hand.filter(_is_fresh(), status__in=[Status.FAILED, Status.REJECTED], session__archived=False)
    for run in failed[:SHOWN]:
        how = f"It failed with exit code {run.exit_code}." if run.exit_code else "It failed."
        yield _item("Experiment", run, run.title, f"{how} {run.problem}", failed=True)


def _sweeps(caller: Caller) -> Iterator[Item]:
    stalled = Q(status=Sweep.Status.RUNNING) & (Q(needs_person=True) | ~Q(trouble=""))
    failed = Q(status__in=[Sweep.Status.FAILED, Sweep.Status.STOPPED]) & _is_fresh()
    for sweep in find_sweeps(caller).filter(stalled | failed, session__archived=False)[:SHOWN]:
        why = sweep.reason if sweep.has_ended else sweep.trouble or "It waits for trials that are lost."
        yield _item("Sweep", sweep, sweep.group, why, failed=sweep.has_ended)
