"""Submit and register experiments. A submission is stored first, and only then sent to its platform, once."""

import dataclasses
import shlex
import time
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from pathlib import PurePosixPath

from django.utils import timezone

from apps import deadlines
from apps.accounts import vault
from apps.accounts.users import Caller
from apps.agents.lifecycle import scope, state
from apps.agents.models import Task
from apps.agents.waking import awaiting
from apps.errors import Conflict, Forbidden, Invalid, Refusal, Unavailable
from apps.experiments.accounting import policy
from apps.experiments.arguments import BatchArguments, RegisterArguments, SubmitArguments
from apps.experiments.lifecycle import handles, jobs, settle, watch
from apps.experiments.models import Account, Experiment, Feed, Resource
from apps.experiments.platforms import Identity, Order, registry
from apps.experiments.provenance import copies
from apps.experiments.provenance.recorder import Recorder
from apps.experiments.rules import completion, parameters
from apps.experiments.rules.outcome import ENDED, LIVE, SERVICES, Status
from apps.ledger import events, requests
from apps.projects import selection
from apps.schemas import storable

BATCH_SECONDS = 22  # what could not be answered by then is sent by beat, so that the reply comes in time

NewExperiment = SubmitArguments | RegisterArguments


def submit(
    caller: Caller,
    task: Task,
    arguments: SubmitArguments,
    *,
    optional_kinds: Collection[str] = (),
    original: Experiment | None = None,
) -> Experiment:
    """With an `original`, it runs that experiment's recorded code, and not the Task's files."""
    experiment = _once(Recorder(caller, task, [arguments], original), arguments, optional_kinds)
    watch.send(experiment.resource, handles.platform_of(experiment.resource))
    return Experiment.objects.get(pk=experiment.pk)


def register(caller: Caller, task: Task, arguments: RegisterArguments) -> Experiment:
    return _once(Recorder(caller, task, []), arguments)


def submit_batch(
    caller: Caller, task: Task, arguments: BatchArguments, spell: Callable[[str], str] = str
) -> list[Experiment | Refusal]:
    """Submit several experiments. One that is refused does not stop the others.

    All are stored before any is sent, which takes far longer. Those that there is no time to send are sent by a worker.
    """
    outcomes: list[Experiment | Refusal] = []
    deadline = time.monotonic() + BATCH_SECONDS
    parsed = [_parsed(given, spell) for given in arguments.experiments]
    recorder = Recorder(caller, task, [one for one in parsed if isinstance(one, SubmitArguments)])
    for given in parsed:
        try:
            if isinstance(given, Refusal):
                raise given
            if deadlines.is_overdue():
                raise Unavailable("out_of_time", "No time was left for it. Send it again, with the same request_id.")
            outcomes.append(_once(recorder, given))
        except Refusal as refusal:
            outcomes.append(refusal)
    stored = [one for one in outcomes if isinstance(one, Experiment)]
    for experiment in stored:
        platform = handles.platform_of(experiment.resource)
        if time.monotonic() + platform.timeout_seconds <= deadline and not deadlines.is_overdue():
            watch.send(experiment.resource, platform)
    current = Experiment.objects.select_related("resource").in_bulk([experiment.pk for experiment in stored])
    return [current[one.pk] if isinstance(one, Experiment) else one for one in outcomes]


def _parsed(given: object, spell: Callable[[str], str]) -> SubmitArguments | Refusal:
    try:
        return SubmitArguments.parse(given, spell)
    except Refusal as refusal:
        return refusal


def _once(recorder: Recorder, options: NewExperiment, optional_kinds: Collection[str] = ()) -> Experiment:
    """Store the experiment, or return the one that this request id made before."""
    task = recorder.task
    key = f"{task.id}:experiments"
    same = options.model_dump(exclude={"check_interval_minutes"}, exclude_defaults=True)
    same |= {"rerun of": recorder.original.id} if recorder.original else {}
    if task.standing:  # such a Task may have ended and been replaced since the first request
        key = f"{task.session_id}:by hand:{task.created_by_id}"
        same |= {"in": task.directory, "on": task.runner}
    request = (key, options.request_id, same)
    receipt = requests.replay(*request)
    if receipt is None:
        draft = _Draft(recorder, options, optional_kinds)
        try:
            _check_completion_file(draft.experiment, draft.identity.kind, draft.completion_file)
        except Conflict:
            if not (receipt := requests.replay(*request)):  # else the file is of this very request, sent twice at once
                raise
        if receipt is None:
            draft.record()
            receipt = requests.once(*request, draft.store)
    elif options.check_interval_minutes:
        awaiting.set_interval(task, receipt["experiment"], options.check_interval_minutes)
    return Experiment.objects.get(pk=receipt["experiment"])


def _check_completion_file(experiment: Experiment, kind: str, path: str | None) -> None:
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


class _Draft:
    """An unsaved experiment, with the identity that its platform gives its resource."""

    def __init__(self, recorder: Recorder, options: NewExperiment, optional_kinds: Collection[str]) -> None:
        caller, task = recorder.caller, recorder.task
        state.require_open(task)
        self.caller, self.task, self.options, self.recorder = caller, task, options, recorder
        self.platform_name = options.platform or policy.of(task.project_id).default_platform
        self.platform = registry.usable(caller, self.platform_name)
        self.experiment = Experiment(
            task=task, session_id=task.session_id, run_id=options.request_id, group=options.group or ""
        )
        self.args: list[str] | None = None  # a registration has none
        self.env: Mapping[str, str] = {}
        self.folder = copies.folder_for(self.experiment.id) if recorder.original else ""
        path = options.completion_file and parameters.fill(options.completion_file, options.params)
        self.completion_file = path and str(PurePosixPath(self.folder, path)) if self.folder else path
        self.reach = jobs.Reach()
        if isinstance(options, SubmitArguments):
            self.identity = self._plan(options)
        else:
            self.identity = self.platform.find(handles.place_of(task), options.kind, options.name, options.workspace)
            self.experiment.title = options.name
        self.experiment.params = options.params
        self.experiment.required = options.required_for_task and self.identity.kind not in optional_kinds
        self.experiment.status = Status.SUBMISSION_UNKNOWN if self.args else Status.UNKNOWN

    def _plan(self, given: SubmitArguments) -> Identity:
        task, experiment, original = self.task, self.experiment, self.recorder.original
        if self.platform.runs_in_directory:
            selection.reach(self.caller, task.session, task.runner)
        elif unusable := [name for name in ("env", "inputs", "outputs") if getattr(given, name)]:
            message = f"{unusable[0]}: jobs on {self.platform_name} do not run in the Task's directory. Leave it out."
            raise Invalid("invalid_arguments", message)
        self.command = self.recorder.command(given)
        args, self.env = self.recorder.in_folder(self.command, self.folder)
        self.args = list(args)
        if self.platform.sandboxed:
            words = [*self.command.args, *self.command.env.values(), *self.recorder.input_paths(given).values()]
            self.reach = jobs.reach(self.caller, task, task.runner, words, given.environment)
        wanted = {name: getattr(given, name) for name in ("name", "cpus", "gpus", "memory")}
        wanted |= {"folder": self.folder, "original_memo": original.resource.memo if original else {}}
        order = Order(id=experiment.id, args=args, env=self.env, environment=given.environment or "", **wanted)
        identity = self.platform.plan(handles.place_of(task), order)
        title = identity.name if identity.name != experiment.id else shlex.join(self.command.args)
        experiment.title = self.recorder.mask.text(title)[:200]
        return identity

    def record(self) -> None:
        """Take the provenance, and for a rerun lay out the code. This comes after the checks, since it costs more."""
        if isinstance(self.options, SubmitArguments) and self.platform.runs_in_directory:
            recipe = self.recorder.recipe(self.options, self.platform, self.identity)
            self.recorder.lay_out(self.options, recipe, self.folder)
            self.experiment.provenance = recipe.plain()

    def store(self) -> requests.Receipt:
        task, experiment = self.task, self.experiment
        with state.changing(task):
            promised = Experiment.objects.filter(run_id=experiment.run_id, completion_file=experiment.completion_file)
            if experiment.completion_file and promised.exists():
                message = "Another Task has used that path and run id. Send a new request_id."
                raise Conflict("completion_file_used", message)
            experiment.resource = self._resource()
            experiment.title = storable(experiment.title)
            experiment.save(force_insert=True)
            kind = "experiment.submitted" if self.args else "experiment.registered"
            events.append(task.project_id, experiment.id, kind, self.caller)
            shown = {"title": experiment.title, "link": experiment.get_absolute_url(), "status": experiment.status}
            minutes = self.options.check_interval_minutes
            awaiting.register(task, experiment.id, required=experiment.required, minutes=minutes, **shown)
        return {"experiment": experiment.id}

    def _resource(self) -> Resource:
        task, identity, args = self.task, self.identity, self.args
        account = Account.objects.get_or_create(platform=self.platform_name, name=identity.account)[0]
        alike = account.resources.filter(kind=identity.kind, workspace=identity.workspace, name=identity.name)
        alike = alike.exclude(status=Status.REJECTED)
        resource = alike.filter(project=task.project_id).first()
        if args:
            named = f"{identity.kind} named {identity.name!r}"
            if resource:
                advice = "Choose another name, or watch that one with sii_register_experiment."
                raise Conflict("name_taken", f"A {named} was created in this Project before. {advice}")
            # A search by name could not tell the two apart.
            if not self.platform.unique_names and alike.filter(status__in=LIVE).exists():
                raise Conflict("name_taken", f"Another Project has a {named}. Choose another name.")
            policy.require_room(task.project_id, wants_gpus=bool(identity.gpus))
        else:
            creator = alike.filter(args__isnull=False).values_list("project", flat=True).first()  # the newest
            if creator not in (None, task.project_id) and (identity.alive or not resource):
                raise Forbidden("other_project", f"Another Project created the {identity.kind} {identity.name!r}.")
        if resource is None or (identity.alive and resource.status in ENDED):  # or it has been started again since
            fields = dataclasses.asdict(identity) | {"account": account, "args": args, "reach": self.reach}
            fields |= {"run_id": self.experiment.run_id, "status": self.experiment.status}
            fields |= {"folder": self.folder, "sealed_env": vault.seal(self.env) if self.env else ""}
            del fields["alive"]
            # Whoever stores a submission normally sends it at once. If that process dies first, the scan does.
            due_at = timezone.now() + timedelta(seconds=2)
            resource = Resource.objects.create(project=task.project, task=task, due_at=due_at, **fields)
            if args and self.platform.follow_seconds:
                Feed.objects.create(resource=resource)
        if not args:
            watch.wake(resource.id)
        return resource
