"""Store the intent of a submission or a registration. Only then is the platform called, and only once."""

import dataclasses
import math
import shlex
import time
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps import deadlines
from apps.accounts import masking
from apps.accounts.users import Caller
from apps.agents.lifecycle import scope, state
from apps.agents.models import Task
from apps.agents.waking import awaiting
from apps.errors import Conflict, Forbidden, Invalid, Refusal, Unavailable
from apps.experiments.accounting import policy
from apps.experiments.arguments import BatchArguments, Options, RegisterArguments, SubmitArguments
from apps.experiments.lifecycle import handles, jobs, settle, watch
from apps.experiments.models import Account, Experiment, Resource
from apps.experiments.platforms import Identity, Order, Platform, registry
from apps.experiments.rules import completion
from apps.experiments.rules.outcome import ENDED, LIVE, SERVICES, Status
from apps.ledger import events, requests
from apps.projects import selection
from apps.schemas import storable

BATCH_SECONDS = 22  # what could not be answered by then is sent by beat, so that the reply comes in time


def submit(
    caller: Caller,
    task: Task,
    arguments: SubmitArguments,
    *,
    send_by: float = math.inf,
    optional_kinds: Collection[str] = (),
) -> Experiment:
    reach = jobs.Reach()

    def identify(experiment: Experiment, platform: Platform) -> Identity:
        if platform.sandboxed:
            selection.reach(caller, task.session, task.runner)
            reach.update(jobs.reach(caller, task, task.runner, arguments.args, arguments.environment))
        order = Order(
            id=experiment.id,
            args=arguments.args,
            name=arguments.name,
            cpus=arguments.cpus,
            gpus=arguments.gpus,
            memory=arguments.memory,
            environment=arguments.environment or "",
        )
        identity = platform.plan(handles.place_of(task), order)
        experiment.required &= identity.kind not in optional_kinds
        title = identity.name if identity.name != experiment.id else shlex.join(arguments.args)
        experiment.title = masking.for_project(task.project_id).text(title)[:200]
        return identity

    experiment = _once(caller, task, arguments, identify, arguments.args, reach)
    platform = handles.platform_of(experiment.resource)
    if time.monotonic() + platform.timeout_seconds <= send_by:
        watch.send(experiment.resource, platform)
    return Experiment.objects.get(pk=experiment.pk)


def register(caller: Caller, task: Task, arguments: RegisterArguments) -> Experiment:
    def identify(experiment: Experiment, platform: Platform) -> Identity:
        experiment.title = arguments.name
        return platform.find(handles.place_of(task), arguments.kind, arguments.name, arguments.workspace)

    return _once(caller, task, arguments, identify, None, jobs.Reach())


def submit_batch(
    caller: Caller, task: Task, arguments: BatchArguments, spell: Callable[[str], str] = str
) -> list[Experiment | Refusal]:
    """One that is refused does not stop the others."""
    outcomes: list[Experiment | Refusal] = []
    deadline = time.monotonic() + BATCH_SECONDS
    for given in arguments.experiments:
        try:
            if deadlines.is_overdue():
                raise Unavailable("out_of_time", "No time was left for it. Send it again, with the same request_id.")
            outcomes.append(submit(caller, task, SubmitArguments.parse(given, spell), send_by=deadline))
        except Refusal as refusal:
            outcomes.append(refusal)
    return outcomes


def _once(
    caller: Caller,
    task: Task,
    options: Options,
    identify: Callable[[Experiment, Platform], Identity],
    args: list[str] | None,
    reach: jobs.Reach,
) -> Experiment:
    same = options.model_dump(exclude={"check_interval_minutes"}, exclude_defaults=True)
    request = (f"{task.id}:experiments", options.request_id, same)
    if task.standing:  # which may have ended and been replaced since
        request = (
            f"{task.session_id}:by hand:{task.created_by_id}",
            options.request_id,
            {**same, "in": task.directory, "on": task.runner},
        )
    receipt = requests.replay(*request)
    if receipt is None:
        state.require_open(task)
        platform = options.platform or policy.of(task.project_id).default_platform
        own: dict[str, Any] = {
            "required": options.required_for_task,
            "group": options.group or "",
            "params": options.params,
        }
        experiment = Experiment(task=task, session_id=task.session_id, run_id=options.request_id, **own)
        identity = identify(experiment, registry.usable(caller, platform))
        try:
            _check_promise(experiment, identity.kind, options.completion_file)
        except Conflict:
            if not (receipt := requests.replay(*request)):  # else the file is of this very request, sent twice at once
                raise
        minutes = options.check_interval_minutes
        receipt = receipt or requests.once(
            *request, lambda: _store(caller, experiment, platform, identity, args, reach, minutes)
        )
    elif options.check_interval_minutes:
        awaiting.set_interval(task, receipt["experiment"], options.check_interval_minutes)
    return Experiment.objects.get(pk=receipt["experiment"])


def _check_promise(experiment: Experiment, kind: str, path: str | None) -> None:
    if path is None:
        if kind in SERVICES and experiment.required:
            raise Invalid(
                "completion_file_required",
                f"A running {kind} has finished nothing. Send a completion_file, or required_for_task: false.",
            )
        return
    experiment.completion_file = str(scope.resolve(experiment.task, path, own_only=True))
    found = settle.read_file(experiment)
    if isinstance(found, completion.Lacking) and found.unusable:
        raise Invalid("completion_file_unusable", f"{path} {found.why}. Name a file that the job will write.")
    if isinstance(found, completion.Completion) or found.of_this_run:
        raise Conflict(
            "completion_file_stale", f"{path} holds this run id already. Send a new request_id, or another path."
        )


def _store(
    caller: Caller,
    experiment: Experiment,
    platform: str,
    identity: Identity,
    args: list[str] | None,
    reach: jobs.Reach,
    minutes: int | None,
) -> requests.Receipt:
    task = experiment.task
    with state.changing(task):
        promised = Experiment.objects.filter(run_id=experiment.run_id, completion_file=experiment.completion_file)
        if experiment.completion_file and promised.exists():
            raise Conflict("completion_file_used", "Another Task has used that path and run id. Send a new request_id.")
        experiment.resource = _resource(experiment, platform, identity, args, reach)
        experiment.status = Status.SUBMISSION_UNKNOWN if args else Status.UNKNOWN
        experiment.title = storable(experiment.title)
        experiment.save(force_insert=True)
        events.append(task.project_id, experiment.id, f"experiment.{'submitted' if args else 'registered'}", caller)
        shown = {"title": experiment.title, "link": experiment.get_absolute_url(), "status": experiment.status}
        awaiting.register(task, experiment.id, required=experiment.required, minutes=minutes, **shown)
    return {"experiment": experiment.id}


def _resource(
    experiment: Experiment, platform: str, identity: Identity, args: list[str] | None, reach: jobs.Reach
) -> Resource:
    task = experiment.task
    account = Account.objects.get_or_create(platform=platform, name=identity.account)[0]
    alike = account.resources.filter(kind=identity.kind, workspace=identity.workspace, name=identity.name)
    alike = alike.exclude(status=Status.REJECTED)
    resource = alike.filter(project=task.project_id).first()
    creator = alike.filter(args__isnull=False).values_list("project", flat=True).first()  # the newest
    if not args and creator not in (None, task.project_id) and (identity.alive or not resource):
        raise Forbidden("other_project", f"Another Project created the {identity.kind} {identity.name!r}.")
    if args and resource:
        raise Conflict(
            "name_taken",
            f"A {identity.kind} named {identity.name!r} was created in this Project before. "
            "Choose another name, or watch that one with sii_register_experiment.",
        )
    # A search by name could not tell the two apart.
    if args and not registry.installed()[platform].unique_names and alike.filter(status__in=LIVE).exists():
        raise Conflict(
            "name_taken", f"Another Project has a {identity.kind} named {identity.name!r}. Choose another name."
        )
    if args:
        policy.require_room(task.project_id, wants_gpus=bool(identity.gpus))
    if resource is None or (identity.alive and resource.status in ENDED):  # or it has been started again since
        fields = dataclasses.asdict(identity) | {"account": account, "args": args, "run_id": experiment.run_id}
        fields["reach"] = reach
        del fields["alive"]
        status = Status.SUBMISSION_UNKNOWN if args else Status.UNKNOWN
        # Whoever stores a submission normally sends it at once. If they die first, beat does.
        due_at = timezone.now() + timedelta(seconds=2)
        resource = Resource.objects.create(project=task.project, task=task, status=status, due_at=due_at, **fields)
    if not args:
        watch.wake(resource.id)
    return resource
