"""Cancel an experiment, or give up on one whose outcome cannot be learned."""

import contextlib
from collections.abc import Iterator

from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.lifecycle import state
from apps.errors import Conflict
from apps.experiments.arguments import AbandonArguments
from apps.experiments.lifecycle import settle, watch
from apps.experiments.models import Experiment, Resource
from apps.experiments.rules.outcome import ENDED, Outcome, Status
from apps.ledger import events
from apps.projects import access, webhooks
from apps.projects.models import Role


def cancel(caller: Caller, experiment: Experiment) -> None:
    """Ask the platform to stop an experiment, or a service left running. The status changes when it confirms."""
    with _changing(caller, experiment):
        resource = Resource.objects.filter(pk=experiment.resource_id).exclude(status__in=ENDED)
        if not resource.update(cancel_asked_at=timezone.now(), cancel_sent=False):
            raise Conflict("experiment_ended", "It has ended already, so there is nothing to stop.")
        events.append(experiment.task.project_id, experiment.id, "experiment.cancel_asked", caller)
        # While it is being sent, a search by name could find another's. Its sender wakes it afterwards.
        if not resource.filter(status=Status.SUBMISSION_UNKNOWN, sent_at__isnull=False, failures=0).exists():
            watch.wake(experiment.resource_id)
    experiment.refresh_from_db()


def ask_to_abandon(caller: Caller, experiment: Experiment, arguments: AbandonArguments) -> None:
    with _changing(caller, experiment):
        _require_unknown(experiment)
        if experiment.abandon_reason != arguments.reason:
            experiment.abandon_reason = arguments.reason
            experiment.save()
            project = experiment.task.project_id
            events.append(project, experiment.id, "experiment.abandon_asked", caller, reason=arguments.reason)
            news = {"id": experiment.id, "title": experiment.title, "message": arguments.reason}
            webhooks.announce(project, "experiment.needs_person", page=experiment.get_absolute_url(), **news)


def abandon(caller: Caller, experiment: Experiment) -> None:
    """End an experiment whose outcome is unknown. Only a person may: no MCP tool calls this."""
    with _changing(caller, experiment):
        _require_unknown(experiment)
        problem = f"{caller.user.username} gave up on it. Its result is not known."
        settle.end(experiment, Outcome(Status.ABANDONED, problem=problem), by=caller)


def keep_waiting(caller: Caller, experiment: Experiment) -> None:
    with _changing(caller, experiment):
        if experiment.has_ended or not experiment.abandon_reason:
            raise Conflict("nothing_asked", "Nobody is asking to give up on it.")
        experiment.abandon_reason = ""
        experiment.save()
        events.append(experiment.task.project_id, experiment.id, "experiment.abandon_declined", caller)


def is_unknown(experiment: Experiment) -> bool:
    unknown = experiment.status in (Status.UNKNOWN, Status.SUBMISSION_UNKNOWN) or experiment.resource.failures > 0
    return unknown and not experiment.has_ended


def _require_unknown(experiment: Experiment) -> None:
    if experiment.has_ended:
        raise Conflict("experiment_ended", f"It is {experiment.status} already.")
    if not is_unknown(experiment):
        raise Conflict("fate_known", f"The platform says that it is {experiment.status}. To stop it, cancel it.")


@contextlib.contextmanager
def _changing(caller: Caller, experiment: Experiment) -> Iterator[None]:
    access.require(caller, experiment.task.project, Role.EDITOR)
    with transaction.atomic():
        state.lock_project(experiment.task.project_id)
        experiment.refresh_from_db()
        yield
