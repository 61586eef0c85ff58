"""Failed queries of a platform. They end no experiment: polling backs off, and after a few the Task is told."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from apps.agents.waking import awaiting
from apps.experiments.lifecycle import poll_schedule, settle
from apps.experiments.models import Account, Experiment, Resource
from apps.experiments.platforms import Missing
from apps.experiments.rules.outcome import LIVE, Status
from apps.ledger import events
from apps.runners.models import LAB
from apps.schemas import storable

FAILURES_BEFORE_TELLING = 3


def record(resources: Sequence[Resource], error: Exception) -> None:
    """Record a failed query of one account's resources. It takes a few statements for each Task, not each resource."""
    account, text = resources[0].account_id, storable(str(error) or type(error).__name__)[:1000]
    rows = Resource.objects.filter(pk__in=[resource.pk for resource in resources], due_at__isnull=False)
    with transaction.atomic():
        for count in sorted(set(rows.values_list("failures", flat=True)), reverse=True):
            due_at = poll_schedule.upcoming(account, count + 1)
            rows.filter(failures=count).update(failures=F("failures") + 1, query_error=text, due_at=due_at)
        Account.objects.filter(pk=account).update(error=text, failed_at=timezone.now())
    lasting = rows.filter(failures__gte=FAILURES_BEFORE_TELLING)
    if isinstance(error, Missing):
        again = [resource.pk for resource in resources if resource.query_error == text]
        for resource in lasting.filter(pk__in=again, ended_at=None).exclude(status=Status.SUBMISSION_UNKNOWN):
            settle.mark_lost(resource, text)
    awaiting.report_trouble(_awaited(lasting), text)
    only_registered = Q(args__isnull=True, cancel_asked_at=None)
    hopeless = Q(status=Status.SUBMISSION_UNKNOWN) | Q(ended_at__isnull=False) | only_registered
    rows.filter(hopeless).exclude(experiments__status__in=LIVE).update(due_at=None)
    _announce(resources)


def clear(resources: Sequence[Resource]) -> None:
    """Reset the failures of resources whose platform answers again, with no change to report."""
    if resources:
        rows = Resource.objects.filter(pk__in=[resource.pk for resource in resources])
        rows.update(failures=0, query_error="")
        awaiting.report_trouble(_awaited(rows), "")
        _announce(resources)


def _awaited(resources: QuerySet[Resource]) -> QuerySet[Experiment]:
    return Experiment.objects.filter(resource__in=resources, status__in=LIVE)


def _announce(resources: Sequence[Resource]) -> None:
    events.announce(LAB, f"account_{resources[0].account_id}", "platform.trouble")
