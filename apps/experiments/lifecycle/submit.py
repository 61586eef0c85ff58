"""Submit and register experiments. A submission is stored first, and only then sent to its platform, once."""

import time
from collections.abc import Callable, Collection, Sequence

from apps import deadlines, memo
from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.agents.waking import awaiting
from apps.errors import Conflict, Refusal, Unavailable
from apps.experiments.accounting import policy
from apps.experiments.arguments import BatchArguments, RegisterArguments, SubmitArguments
from apps.experiments.lifecycle import handles, storing, watch
from apps.experiments.lifecycle.drafts import Draft, NewExperiment, Planner
from apps.experiments.models import Experiment
from apps.experiments.platforms import Identity
from apps.ledger import requests
from apps.ledger.requests import Asked
from apps.runners.running import supervisor

BATCH_SECONDS = 22  # what could not be answered by then is sent by beat, so that the reply comes in time
MAX_SENT_AT_ONCE = 10  # a larger batch is answered as soon as it is stored, if a worker can send it


def submit(
    caller: Caller,
    task: Task,
    arguments: SubmitArguments,
    *,
    optional_kinds: Collection[str] = (),
    original: Experiment | None = None,
    like: Experiment | None = None,
) -> Experiment:
    """With an `original`, it runs that experiment's recorded code, and not the Task's files.

    With `like`, it does so only if the Task's sources have been edited since that one was submitted.
    """
    planner = Planner(caller, task, [arguments], original)
    if like and planner.recorder.sources_differ_from(like):
        planner = Planner(caller, task, [arguments], like)
    experiment = _one(planner, arguments, optional_kinds)
    with memo.one_pass():
        watch.send(experiment.resource, handles.platform_of(experiment.resource))
    return Experiment.objects.get(pk=experiment.pk)


def check(caller: Caller, task: Task, arguments: SubmitArguments) -> Identity:
    """Refuse what `submit` would refuse now, apart from a name that is taken. It stores and starts no experiment."""
    draft = Draft(Planner(caller, task, [arguments]), arguments)
    draft.check_completion_file()
    policy.require_room(task.project_id, wants_gpus=bool(draft.identity.gpus))
    return draft.identity


def register(caller: Caller, task: Task, arguments: RegisterArguments) -> Experiment:
    return _one(Planner(caller, task, [arguments]), arguments)


def submit_batch(
    caller: Caller, task: Task, arguments: BatchArguments, spell: Callable[[str], str] = str
) -> list[Experiment | Refusal]:
    """Submit several experiments. One that is refused does not stop the others.

    All are stored before any is sent, which takes far longer. Those that there is no time to send are sent by a worker.
    """
    deadline = time.monotonic() + BATCH_SECONDS
    parsed = [_parsed(given, spell) for given in arguments.experiments]
    valid = [one for one in parsed if isinstance(one, SubmitArguments)]
    of_valid = iter(_once(Planner(caller, task, valid), valid))
    outcomes = [one if isinstance(one, Refusal) else next(of_valid) for one in parsed]
    rows = Experiment.objects.filter(pk__in=[one for one in outcomes if isinstance(one, str)]).select_related(
        "resource"
    )
    if len(valid) > MAX_SENT_AT_ONCE and supervisor.is_running():
        watch.wake(*rows.filter(resource__sent_at=None).values_list("resource", flat=True))
    else:
        stored = rows.in_bulk()
        for resource in (stored[one].resource for one in outcomes if isinstance(one, str)):
            platform = handles.platform_of(resource)
            if time.monotonic() + platform.timeout_seconds <= deadline and not deadlines.is_overdue():
                watch.send(resource, platform)
    current = rows.in_bulk()
    return [current[one] if isinstance(one, str) else one for one in outcomes]


def _parsed(given: object, spell: Callable[[str], str]) -> SubmitArguments | Refusal:
    try:
        return SubmitArguments.parse(given, spell)
    except Refusal as refusal:
        return refusal


def _one(planner: Planner, options: NewExperiment, optional_kinds: Collection[str] = ()) -> Experiment:
    [outcome] = _once(planner, [options], optional_kinds)
    if isinstance(outcome, Refusal):
        raise outcome
    return Experiment.objects.select_related("resource__account").get(pk=outcome)


def _once(
    planner: Planner, wanted: Sequence[NewExperiment], optional_kinds: Collection[str] = ()
) -> list[str | Refusal]:
    """For each, the id of the experiment that its request id has made, now or before."""
    asked = [_request(planner, options) for options in wanted]
    earlier, outcomes, drafts = requests.Earlier(asked), dict[int, str | Refusal](), dict[int, Draft]()

    def store() -> None:
        try:
            stored = (
                storing.store(planner, [(asked[index], draft) for index, draft in drafts.items()]) if drafts else []
            )
        except Refusal as refusal:
            stored = [refusal] * len(drafts)
        outcomes.update(zip(drafts, stored, strict=True))
        drafts.clear()

    for index, options in enumerate(wanted):
        if any(draft.options.request_id == options.request_id for draft in drafts.values()):
            store()
        try:
            if index and deadlines.is_overdue():
                raise Unavailable("out_of_time", "No time was left for it. Send it again, with the same request_id.")
            if receipt := earlier.replay(asked[index]):
                if options.check_interval_minutes:
                    awaiting.set_interval(planner.task, receipt["experiment"], options.check_interval_minutes)
                outcomes[index] = receipt["experiment"]
            else:
                drafts[index] = _draft(planner, options, optional_kinds, asked[index])
        except Refusal as refusal:
            outcomes[index] = refusal
    store()
    return [outcomes[index] for index in range(len(wanted))]


def _draft(planner: Planner, options: NewExperiment, optional_kinds: Collection[str], asked: Asked) -> Draft:
    draft = Draft(planner, options, optional_kinds)
    try:
        draft.check_completion_file()
    except Conflict:
        if not requests.replay(*asked):
            raise
        return draft  # the file is of this very request, sent twice at once, so the draft will not be stored
    draft.record()
    return draft


def _request(planner: Planner, options: NewExperiment) -> Asked:
    task, same = planner.task, options.model_dump(exclude={"check_interval_minutes"}, exclude_defaults=True)
    same |= {"rerun of": planner.original.id} if planner.original else {}
    if task.standing:  # such a Task may have ended and been replaced since the first request
        same |= {"in": task.directory, "on": task.runner}
        return Asked(f"{task.session_id}:by hand:{task.created_by_id}", options.request_id, same)
    return Asked(f"{task.id}:experiments", options.request_id, same)
