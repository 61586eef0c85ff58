"""Record what was learned of a resource, and end the experiments that it decides."""

import contextlib
import json
import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents import awaiting, course, state
from apps.documents import storable
from apps.experiments import handles
from apps.experiments.models import Experiment, Resource
from apps.experiments.platforms import Observation
from apps.experiments.rules import completion, outcome
from apps.experiments.rules.outcome import ENDED, GOOD, LIVE, Outcome, Status
from apps.ledger import events, evidence
from apps.projects import locations, webhooks
from apps.runners.transport import connect

REPORTED = (Status.QUEUED, Status.RUNNING, Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)
FAILURES_BEFORE_TELLING = 3
LONGEST_BACK_OFF = timedelta(seconds=300)
TAIL_CHARACTERS = 1200
LONG_TAIL = 32_000
METRICS_CHARACTERS = 1500

logger = logging.getLogger(__name__)


def observe(resource: Resource, seen: Observation | None) -> None:
    """With None, the resource is as it was, and only the completion files are read."""
    status = Status(resource.status if seen is None else seen.status if seen.status in REPORTED else Status.UNKNOWN)
    exit_code = seen.exit_code if seen else resource.exit_code
    outcomes = {}
    for experiment in resource.experiments.filter(status__in=LIVE).select_related("task__session"):
        promised = experiment.completion_file and outcome.needs_file(resource.kind, status)
        file = read_file(experiment) if promised else None
        outcomes[experiment.id] = outcome.decide(resource.kind, status, exit_code, file, experiment.rereads)
    tail = log_tail(resource) if any(decided.status in ENDED for decided in outcomes.values()) else ""
    changed = seen and (status, storable(seen.detail)) != (resource.status, resource.detail)
    answer = evidence.store(seen.answer.encode(errors="replace")) if seen and changed else None

    with _changing(resource):
        if seen and resource.status in ENDED:  # a late answer never undoes an ending
            return
        if seen:
            _take(resource, status, seen, answer)
        trouble = resource.detail if seen and seen.lost else ""
        for experiment in resource.experiments.filter(pk__in=outcomes, status__in=LIVE):
            _apply(experiment, outcomes[experiment.id], tail, trouble)
        resource.failures, resource.query_error = 0, ""
        _book_next(resource, hopeless=bool(trouble))


def reject(resource: Resource, reason: str) -> None:
    answer = evidence.store(reason.encode(errors="replace"))
    with _changing(resource):
        if resource.status == Status.SUBMISSION_UNKNOWN:
            resource.status, resource.detail, resource.answer_id = Status.REJECTED, storable(reason)[:2000], answer
            resource.due_at = None
            for experiment in resource.experiments.filter(status__in=LIVE):
                end(experiment, Outcome(Status.REJECTED, scope="platform"))


def fail_query(resource: Resource, error: Exception) -> None:
    """No status changes. The next query is put off, and after a few the Task is told."""
    with _changing(resource):
        resource.failures += 1
        resource.query_error = storable(str(error) or type(error).__name__)[:1000]
        pause = timedelta(milliseconds=settings.SII_REFRESH_MS) * 2 ** min(resource.failures - 1, 20)
        resource.due_at = timezone.now() + min(pause, LONGEST_BACK_OFF)
        for experiment in resource.experiments.filter(status__in=LIVE):
            events.announce(resource.project_id, experiment.id, "experiment.progress")
            if resource.failures >= FAILURES_BEFORE_TELLING:
                awaiting.report(experiment.id, experiment.status, resource.query_error)
        _book_next(resource)


def end(experiment: Experiment, decided: Outcome, tail: str = "", by: Caller | None = None) -> None:
    """While the Project is locked."""
    resource, file = experiment.resource, decided.completion
    experiment.status, experiment.exit_code, experiment.completion_scope = (
        decided.status,
        decided.exit_code,
        decided.scope,
    )
    experiment.problem = storable(
        " ".join(filter(None, [decided.problem, file.remark if file else "", resource.detail]))
    )[:2000]
    experiment.ended_at = timezone.now()
    if file:
        experiment.result_path = storable(file.result_path)
        experiment.metrics = {storable(name): value for name, value in file.metrics.items()}
    experiment.save()
    events.append(resource.project_id, experiment.id, f"experiment.{decided.status}", by, evidence=resource.answer_id)
    course.post(experiment.id, decided.status, failed=decided.status not in GOOD, facts=_facts(experiment, tail))
    news = {"id": experiment.id, "title": experiment.title, "status": decided.status, "taskId": experiment.task_id}
    webhooks.announce(resource.project_id, "experiment.ended", page=experiment.get_absolute_url(), **news)


def read_file(experiment: Experiment) -> completion.Completion | completion.Lacking:
    task = experiment.task
    path = locations.mirror(task.session, task.runner, experiment.completion_file)
    peek = connect(task.runner).peek(path, completion.LIMIT)
    if peek["found"] == "text":
        return completion.parse(peek["text"], experiment.run_id)
    if peek["found"] == "nothing":
        return completion.Lacking("is missing")
    return completion.Lacking(f"cannot be used: {peek['text']}", unusable=True)


def log_tail(resource: Resource, size: int = TAIL_CHARACTERS) -> str:
    try:
        return storable(handles.platform_of(resource).log_tail(handles.handle_of(resource), size))[-size:]
    except Exception as error:  # a result is not held back for its log
        logger.warning("The log of %s could not be read: %r", resource.id, error)
        return ""


def progress(experiment_id: str) -> dict[str, Any]:
    resource = Resource.objects.get(experiments=experiment_id)
    tail = "" if resource.failures else log_tail(resource, TAIL_CHARACTERS // 2)
    known = {
        "started_at": resource.started_at and resource.started_at.isoformat(),
        "detail": resource.detail,
        "log_tail": tail,
    }
    return {name: value for name, value in known.items() if value}


@contextlib.contextmanager
def _changing(resource: Resource) -> Iterator[None]:
    with transaction.atomic():
        state.lock_project(resource.project_id)
        resource.refresh_from_db(from_queryset=Resource.objects.select_for_update(no_key=True))
        yield
        resource.save()


def _take(resource: Resource, status: Status, seen: Observation, answer: str | None) -> None:
    now = timezone.now()
    resource.status, resource.exit_code, resource.detail = status, seen.exit_code, storable(seen.detail)[:2000]
    resource.native_id, resource.answer_id = seen.native_id or resource.native_id, answer or resource.answer_id
    resource.polled_at = now
    resource.started_at = seen.started_at or resource.started_at or (now if status == Status.RUNNING else None)
    if status in ENDED or seen.lost:
        resource.ended_at = seen.ended_at or now


def _apply(experiment: Experiment, decided: Outcome, tail: str, trouble: str) -> None:
    resource = experiment.resource
    if decided.status in ENDED:
        end(experiment, decided, tail)
        return
    problem = decided.problem or resource.detail
    changed = (experiment.status, experiment.problem) != (decided.status, problem)
    if changed or resource.status in ENDED:
        experiment.status, experiment.problem = decided.status, problem
        experiment.rereads += resource.status in ENDED
        experiment.save()
    if changed:
        events.append(resource.project_id, experiment.id, f"experiment.{decided.status}", evidence=resource.answer_id)
    if changed or resource.failures:
        awaiting.report(experiment.id, decided.status, trouble)


def _book_next(resource: Resource, *, hopeless: bool = False) -> None:
    """What we created is followed to its end, for its usage record."""
    awaited = resource.experiments.filter(status__in=LIVE).exists()
    running = resource.status not in (Status.SUBMISSION_UNKNOWN, *ENDED)
    if hopeless or not (awaited or (running and (resource.args or resource.cancel_asked_at))):
        resource.due_at = None
    elif resource.status in ENDED and not resource.failures and resource.due_at:
        resource.due_at = min(resource.due_at, timezone.now() + timedelta(seconds=5))


def _facts(experiment: Experiment, tail: str) -> dict[str, Any]:
    names = (
        "title",
        "status",
        "exit_code",
        "run_id",
        "completion_scope",
        "result_path",
        "params",
        "metrics",
        "problem",
    )
    facts = {name: getattr(experiment, name) for name in names} | {"log_tail": tail}
    if len(json.dumps(experiment.metrics)) > METRICS_CHARACTERS:
        facts["metrics"] = f"{len(experiment.metrics)} of them, in {experiment.completion_file}"
    return {name: value for name, value in facts.items() if value not in (None, "", {})}
