"""A single comparison, with no set-up. It is stored as a campaign of one attempt, and so is run and judged alike."""

from collections.abc import Sequence

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns import status
from apps.campaigns.arguments import Measuring, RunArguments, StartArguments
from apps.campaigns.attempts import submit
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules import commands
from apps.campaigns.rules.plan import InPlace
from apps.campaigns.schemas import Pending, Run
from apps.campaigns.setup import material, start
from apps.campaigns.storage import drift
from apps.errors import Forbidden
from apps.projects import organise


def compare(caller: Caller, given: RunArguments, task: Task | None = None) -> Attempt:
    session = organise.session_for_work(caller, given.session)
    session.workspace.mkdir(parents=True, exist_ok=True)
    cwd = material.folder(caller, session, given.cwd, "working folder")
    if caller.bounds and not cwd.is_relative_to(caller.bounds.resolve(".")):
        raise Forbidden(
            "path_not_allowed", "The commands may write where they run, so name a folder of the Task's own."
        )
    baseline = commands.split(given.baseline_command, "baseline command")
    candidate = commands.split(given.candidate_command, "candidate command")
    arguments = StartArguments(
        **given.model_dump(include={*Measuring.model_fields, "env", "python", "session", "request_id"}),
        name=given.name or commands.as_name(candidate),
        repo=str(cwd),
        include=["."],
        measure_command=candidate,
        quality_command=given.validation_command or [],
    )
    two_commands = material.Material(repo=cwd, in_place=InPlace(baseline_command=baseline))
    return submit.submit_run(caller, start.start(caller, arguments, two_commands, one_off=True), {}, task)


def describe(run: Campaign) -> Run:
    drift.check(run, thorough=False)
    return describe_each([run])[0]


def describe_each(runs: Sequence[Campaign]) -> list[Run]:
    live = [(run, run.latest) for run in runs if run.latest and not run.latest.verdict]
    for run, attempt in live:
        attempt.campaign = run
    pending = status.pending_of_each([attempt for _, attempt in live])
    return [_describe(run, pending.get(str(run.latest_id))) for run in runs]


def _describe(run: Campaign, pending: Pending | None) -> Run:
    attempt, plan = run.latest, run.plan
    assert attempt
    return Run(
        id=run.id,
        name=run.name,
        session_id=run.session_id,
        directory=run.directory,
        url=run.url,
        attempt_id=attempt.id,
        verdict=attempt.verdict or None,
        progress=pending.progress if pending else None,
        metric=plan.metric,
        baseline_command=plan.in_place.baseline_command if plan.in_place else None,
        candidate_command=plan.measure_command if plan.in_place else None,
        quality_checked=plan.quality_command is not None,
        assessment=status.record_of(run, attempt, scores=not run.hides_scores).assessment,
        root_digest=attempt.observation_id,
        created_at=run.created_at,
    )
