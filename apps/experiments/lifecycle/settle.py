"""Record what was learned of a resource, and end the experiments that it decides."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts import masking
from apps.accounts.users import Caller
from apps.agents.lifecycle import scheduler, state
from apps.agents.waking import awaiting
from apps.experiments.artifacts import keeping
from apps.experiments.curves import digest, store
from apps.experiments.lifecycle import follow, handles
from apps.experiments.models import Experiment, Resource
from apps.experiments.platforms import Observation, Platform, registry
from apps.experiments.provenance import start_check
from apps.experiments.rules import completion, outcome
from apps.experiments.rules.outcome import ENDED, GOOD, LIVE, Outcome, Status
from apps.ledger import events, evidence
from apps.projects import webhooks
from apps.projects.storage import locations
from apps.runners.transport import connect
from apps.schemas import storable

REPORTED = (Status.QUEUED, Status.RUNNING, Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)
READ_FIELDS = ("resource", "task", "run_id", "completion_file", "status", "problem", "rereads")  # by `evaluate`
FACTS = ("title", "status", "exit_code", "run_id", "completion_scope", "result_path", "params", "metrics", "problem")
TAIL_CHARACTERS = 1200
LONG_TAIL = 32_000
METRICS_CHARACTERS = 1500

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Update:
    seen: Observation | None
    outcomes: dict[str, Outcome]  # by experiment
    answered: bool
    answer: str | None  # the evidence hash of the platform's answer, if that is worth keeping

    @property
    def ends_any(self) -> bool:
        return any(decided.status in ENDED for decided in self.outcomes.values())


def observe(resource: Resource, seen: Observation) -> None:
    if news := evaluate(resource, seen, resource.experiments.filter(status__in=LIVE)):
        record(resource, news, log_tail(resource) if news.ends_any else "")


def evaluate(
    resource: Resource, seen: Observation | None, live: Iterable[Experiment], *, answered: bool = True
) -> Update | None:
    """Work out what to record, or None if nothing has changed. With nothing `seen`, only completion files count."""
    changes, outcomes, moved = _changes(resource, seen) if seen else {}, {}, False
    status, exit_code = Status(changes.get("status", resource.status)), changes.get("exit_code", resource.exit_code)
    if changes.get("started_at") and not resource.started_at:
        start_check.run(resource)
    if seen and (status in ENDED or seen.lost) and not follow.finish(resource):
        Resource.objects.filter(pk=resource.pk).update(due_at=timezone.now())  # others have their turn first
        return None
    for experiment in live:
        promised = experiment.completion_file and outcome.needs_file(resource.kind, status)
        file = read_file(experiment) if promised else None
        decided = outcome.decide(resource.kind, status, exit_code, file, experiment.rereads)
        if answered or decided.scope == "completion_file":
            outcomes[experiment.id] = decided
            moved |= (experiment.status, experiment.problem) != (decided.status, decided.problem or resource.detail)
    if not (changes or moved or status in ENDED or (seen and seen.lost)):
        return None
    worth_keeping = changes.keys() & {"status", "state", "detail"}
    answer = evidence.store(seen.answer.encode(errors="replace")) if seen and worth_keeping else None
    return Update(seen, outcomes, answered, answer)


def record(resource: Resource, news: Update, tail: str) -> None:
    seen = news.seen
    with _changing(resource):
        if seen and resource.status in ENDED:  # a late answer never undoes an ending
            return
        if seen:
            for field, value in (changes := _changes(resource, seen)).items():
                setattr(resource, field, value)
            if changes.get("status") == Status.RUNNING:
                follow.start(resource)
            resource.answer_id, resource.polled_at = news.answer or resource.answer_id, timezone.now()
        trouble = resource.detail if seen and seen.lost else ""
        for experiment in resource.experiments.filter(pk__in=news.outcomes, status__in=LIVE):
            _apply(experiment, news.outcomes[experiment.id], tail, trouble)
        if news.answered:
            resource.failures, resource.query_error = 0, ""
        _schedule_poll(resource, hopeless=bool(trouble))


def mark_lost(resource: Resource, why: str) -> None:
    """Mark a resource as unknown, once its platform keeps denying it. Its usage ends when it was last seen."""
    answer = evidence.store(why.encode())
    with _changing(resource):
        if resource.status not in ENDED:
            resource.status, resource.detail, resource.answer_id = Status.UNKNOWN, why, answer
            resource.ended_at = resource.polled_at or timezone.now()
            for experiment in resource.experiments.filter(status__in=LIVE):
                _apply(experiment, Outcome(Status.UNKNOWN), "", why)


def reject(resource: Resource, reason: str) -> None:
    answer = evidence.store(reason.encode(errors="replace"))
    with _changing(resource):
        if resource.status == Status.SUBMISSION_UNKNOWN:
            resource.status, resource.detail, resource.answer_id = Status.REJECTED, storable(reason)[:2000], answer
            resource.due_at = None
            for experiment in resource.experiments.filter(status__in=LIVE):
                end(experiment, Outcome(Status.REJECTED, scope="platform"))


def end(experiment: Experiment, decided: Outcome, tail: str = "", by: Caller | None = None) -> None:
    """End an experiment, and tell its Task. Call this while the Project is locked."""
    resource, file = experiment.resource, decided.completion
    experiment.status, experiment.exit_code = decided.status, decided.exit_code
    experiment.completion_scope = decided.scope
    problems = [decided.problem, file.remark if file else "", resource.detail, start_check.warning(experiment)]
    experiment.problem = storable(" ".join(filter(None, problems)))[:2000]
    experiment.ended_at = timezone.now()
    if file:
        experiment.result_path = storable(file.result_path)
        experiment.metrics = {storable(name): value for name, value in file.metrics.items()}
    if not (file and file.metrics):
        experiment.metrics = store.last_values(resource.id)
    experiment.save()
    keeping.begin(experiment)
    events.append(resource.project_id, experiment.id, f"experiment.{decided.status}", by, evidence=resource.answer_id)
    facts = _facts(experiment, tail)
    scheduler.record_result(experiment.id, decided.status, failed=decided.status not in GOOD, facts=facts)
    news = {"id": experiment.id, "title": experiment.title, "status": decided.status, "taskId": experiment.task_id}
    webhooks.announce(resource.project_id, "experiment.ended", page=experiment.get_absolute_url(), **news)


def read_file(experiment: Experiment) -> completion.Completion | completion.Lacking:
    task = experiment.task
    path = locations.mirror(task.session, task.runner, experiment.completion_file)
    peek = connect(task.runner).peek(path, completion.LIMIT)
    if peek["found"] == "text":
        found = completion.parse(peek["text"], experiment.run_id)
        return type(found)(**masking.for_project(task.project_id).document(dataclasses.asdict(found)))
    if peek["found"] == "nothing":
        return completion.Lacking("is missing")
    return completion.Lacking(f"cannot be used: {peek['text']}", unusable=True)


def log_tail(resource: Resource, size: int = TAIL_CHARACTERS) -> str:
    try:
        tail = handles.platform_of(resource).log_tail(handles.handle_of(resource), size)
        return storable(masking.for_project(resource.project_id).text(tail))[-size:]
    except Exception as error:  # a result is not held back for its log
        logger.warning("The log of %s could not be read: %r", resource.id, error)
        return ""


def has_cheap_log(resource: Resource) -> bool:
    return registry.installed().get(resource.account.platform, Platform).cheap_logs


def progress(experiment_id: str) -> dict[str, Any]:
    resource = Resource.objects.get(experiments=experiment_id)
    readable = not resource.failures and has_cheap_log(resource)
    tail = log_tail(resource, TAIL_CHARACTERS // 2) if readable else ""
    started_at = resource.started_at and resource.started_at.isoformat()
    known = {"started_at": started_at, "detail": resource.detail, "digest": digest.of(experiment_id), "log_tail": tail}
    return {name: value for name, value in known.items() if value}


@contextlib.contextmanager
def _changing(resource: Resource) -> Iterator[None]:
    with transaction.atomic():
        state.lock_project(resource.project_id)
        resource.refresh_from_db(from_queryset=Resource.objects.select_for_update(no_key=True))
        yield
        if resource.status in ENDED and resource.args is not None:
            resource.final_gpu_hours = (resource.gpus or 0) * (resource.hours_used or 0)
        resource.save()


def _changes(resource: Resource, seen: Observation) -> dict[str, Any]:
    """The resource's fields that this observation changes, with their new values."""
    status, now = Status(seen.status) if seen.status in REPORTED else Status.UNKNOWN, timezone.now()
    began = resource.started_at or seen.started_at or (now if status == Status.RUNNING else None)
    fields = {
        "status": status,
        "state": storable(seen.state)[:100],
        "exit_code": seen.exit_code,
        "detail": storable(seen.detail)[:2000],
        "native_id": seen.native_id or resource.native_id,
        "elements": list(map(dataclasses.asdict, seen.elements)),
        "memo": {**resource.memo, **seen.memo},
        "cpus": resource.cpus if seen.cpus is None else seen.cpus,
        "gpus": resource.gpus if seen.gpus is None else seen.gpus,
        # The platform's own times are taken at the end. Until then they may drift with its clock.
        "started_at": (seen.started_at or began) if status in ENDED else began,
        "ended_at": (seen.ended_at or now) if status in ENDED or seen.lost else None,
    }
    if status == Status.QUEUED and resource.started_at and not seen.elements:  # it was requeued
        fields |= {"started_at": None, "earlier_seconds": resource.earlier_seconds + resource.seconds}
    return {field: value for field, value in fields.items() if getattr(resource, field) != value}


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


def _schedule_poll(resource: Resource, *, hopeless: bool = False) -> None:
    """Adjust when the resource is next polled. One that we created is polled to its end, for its usage record."""
    awaited = resource.experiments.filter(status__in=LIVE).exists()
    running = resource.status not in (Status.SUBMISSION_UNKNOWN, *ENDED)
    if hopeless or not (awaited or (running and (resource.args or resource.cancel_asked_at))):
        resource.due_at = None
    elif resource.status in ENDED and not resource.failures and resource.due_at:
        resource.due_at = min(resource.due_at, timezone.now() + timedelta(seconds=5))


def _facts(experiment: Experiment, tail: str) -> dict[str, Any]:
    facts = {name: getattr(experiment, name) for name in FACTS} | {"log_tail": tail}
    if len(json.dumps(experiment.metrics)) > METRICS_CHARACTERS:
        facts["metrics"] = f"{len(experiment.metrics)} of them, in {experiment.completion_file or 'its curves'}"
    return {name: value for name, value in facts.items() if value not in (None, "", {})}
