"""All calls that tell us how a resource stands: the one that creates it, and the queries that follow."""

import dataclasses
from collections.abc import Mapping
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.experiments import handles, settle
from apps.experiments.models import Account, Resource
from apps.experiments.platforms import Observation, Platform, Rejected, registry
from apps.experiments.rules.outcome import ENDED, Status
from apps.ledger import hints, leases


def send(resource: Resource) -> None:
    """The claim is stored first, so no crash and no second caller can make the platform hear it twice."""
    platform, now = handles.platform_of(resource), timezone.now()
    unsent = Resource.objects.filter(pk=resource.pk, sent_at=None, status=Status.SUBMISSION_UNKNOWN)
    if _is_unwanted(resource) and unsent.update(sent_at=now):
        settle.observe(resource, Observation(status="cancelled", answer="It was cancelled before it was sent."))
    elif unsent.update(sent_at=now, due_at=now + timedelta(seconds=platform.timeout_seconds)):
        try:
            observation = platform.create(handles.handle_of(resource))
        except Rejected as rejection:
            settle.reject(resource, str(rejection))
        except Exception as error:
            settle.fail_query(resource, error)
        else:
            settle.observe(resource, observation)


def wake(resource_id: str) -> None:
    """There is news, so look now."""
    rows = Resource.objects.filter(pk=resource_id)
    rows.update(due_at=timezone.now())
    hints.nudge("experiments.poll", str(rows.values_list("account", flat=True).get()))


def wake_account(name: str) -> None:
    """Its platform answers again, so the back-off is over."""
    backed_off = Resource.objects.filter(account__name=name, failures__gt=0, due_at__isnull=False)
    backed_off.update(due_at=timezone.now())


def sweep() -> None:
    for account in Account.objects.filter(resources__due_at__lte=timezone.now()).distinct():
        if not leases.is_held(account):
            hints.nudge("experiments.poll", str(account.pk))


def poll(account_id: int) -> None:
    due = Resource.objects.filter(account=account_id).select_related("account", "task").defer("task__prompt")
    # The outer loop catches what became due while the lease was being given up.
    while due.filter(due_at__lte=timezone.now()).exists():
        with leases.hold(Account.objects.filter(pk=account_id)) as lease:
            if lease is None:
                return
            name = Account.objects.get(pk=account_id).platform
            platform = registry.installed().get(name)
            batch = list(
                due.filter(due_at__lte=timezone.now()).order_by("due_at")[: platform.batch_size if platform else 500]
            )
            # Booked before the query, so that a `wake` during it is not overwritten.
            later = timezone.now() + timedelta(milliseconds=settings.SII_REFRESH_MS)
            Resource.objects.filter(pk__in=[resource.pk for resource in batch]).update(due_at=later)
            _look_at(platform, batch)


def _look_at(platform: Platform | None, batch: list[Resource]) -> None:
    asked = [resource for resource in batch if resource.status not in (Status.SUBMISSION_UNKNOWN, *ENDED)]
    answers: Mapping[str, Observation] = {}
    failure: Exception = LookupError("The platform's answer left it out.")
    try:
        if platform and asked:
            answers = platform.query([handles.handle_of(resource) for resource in asked])
    except Exception as error:
        failure = error
    for resource in batch:
        try:
            if resource.status in ENDED:  # a completion file is still awaited, or it has just been registered
                settle.observe(resource, None)
            elif resource.status == Status.SUBMISSION_UNKNOWN:
                _find_out(resource)
            elif resource.id in answers:
                settle.observe(resource, answers[resource.id])
            else:
                handles.platform_of(resource)  # which says so, if it is no longer installed
                raise failure
        except Exception as error:  # one bad row must not jam the rest
            settle.fail_query(resource, error)
        try:
            _pass_on_cancel(resource)
        except Exception as error:
            settle.fail_query(resource, error)


def _is_unwanted(resource: Resource) -> bool:
    return not resource.experiments.filter(ended_at=None, resource__cancel_asked_at=None).exists()


def _find_out(resource: Resource) -> None:
    if resource.sent_at is None:
        send(resource)
        return
    try:
        handle = dataclasses.replace(handles.handle_of(resource), unwanted=_is_unwanted(resource))
        found = handles.platform_of(resource).reconcile(handle)
    except Rejected as rejection:
        settle.reject(resource, str(rejection))
        return
    if found is None:
        raise LookupError("The platform has nothing of that name, and may or may not have taken the submission.")
    settle.observe(resource, found)


def _pass_on_cancel(resource: Resource) -> None:
    if (
        resource.cancel_asked_at
        and not resource.cancel_sent
        and resource.status not in (Status.SUBMISSION_UNKNOWN, *ENDED)
    ):
        handles.platform_of(resource).cancel(handles.handle_of(resource))
        Resource.objects.filter(pk=resource.pk).update(cancel_sent=True)
