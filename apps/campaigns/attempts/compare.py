"""A single comparison, with no set-up. It is stored as a campaign of one attempt, and so is run and judged alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns import status
from apps.campaigns.arguments import Measuring, RunArguments, StartArguments
from apps.campaigns.attempts import optimize, submit
from apps.campaigns.attempts.candidates import Candidate, with_fixed_files
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules import commands, fixed_files
from apps.campaigns.rules.plan import InPlace
from apps.campaigns.schemas import Pending, Run
from apps.campaigns.setup import material, start
from apps.campaigns.setup.material import Material
from apps.campaigns.storage import drift
from apps.errors import Forbidden
from apps.projects import organise
from apps.projects.git import confined
from apps.projects.models import Session
from apps.projects.storage import private_paths, snapshot, snapshot_rules
from apps.projects.storage.snapshot_rules import Selection


def compare(caller: Caller, given: RunArguments, task: Task | None = None) -> Attempt:
    session = organise.session_for_work(caller, given.session)
    session.workspace.mkdir(parents=True, exist_ok=True)
    cwd = material.folder(caller, session, given.cwd, "working folder")
    if caller.bounds and not cwd.is_relative_to(caller.bounds.resolve(".")):
        raise Forbidden(
            "path_not_allowed", "The commands may write where they run, so name a folder of the Task's own."
        )
    settings = given.model_dump(include={*Measuring.model_fields, "env", "python", "session", "request_id"})
    settings |= {"repo": str(cwd), "include": ["."], "quality_command": given.test or given.validation_command or []}
    if given.baseline_ref:
        return _compare_refs(caller, session, given, settings, task)
    baseline = commands.split(given.baseline_command or [], "baseline command")
    candidate = commands.split(given.candidate_command or [], "candidate command")
    arguments = StartArguments(**settings, name=given.name or commands.as_name(candidate), measure_command=candidate)
    two_commands = Material(repo=cwd, in_place=InPlace(baseline_command=baseline), needs_quality=False)
    return submit.submit_run(caller, start.start(caller, arguments, two_commands, one_off=True), Candidate({}), task)


def _compare_refs(
    caller: Caller, session: Session, given: RunArguments, settings: dict[str, Any], task: Task | None
) -> Attempt:
    repo, ref = Path(settings["repo"]), str(given.baseline_ref)
    private_paths.refuse_to_copy(caller, session.project_id, repo)
    git = confined.git_for(caller, session, repo)
    baseline = material.take_ref(git, repo, ref, Selection())
    if given.candidate_ref:
        files = material.take_ref(git, repo, given.candidate_ref, Selection())
    else:
        files = snapshot.with_modes_of({}, material.take(caller, session, repo, Selection()))
    argv = optimize.own_commands(repo, settings["quality_command"], given.bench, given.build)
    # Both sides run one benchmark: the baseline's, or else the one that the candidate adds.
    fixed = fixed_files.of_benchmark(baseline | files, argv["measure_command"])
    is_fixed = snapshot_rules.matcher(fixed)
    baseline = snapshot.checked({path: entry for path, entry in files.items() if is_fixed(path)} | baseline)
    found = Material(repo=repo, include=["."], baseline=baseline, needs_quality=False, fixed=fixed)
    arguments = StartArguments(
        **settings | argv | {"python": given.python or optimize.own_python(repo, given.env)},
        name=given.name or f"{given.candidate_ref or 'The work tree'} against {ref}"[:200],
        on_crash="fail",
    )
    run = start.start(caller, arguments, material.with_checkout(found, git, ref), one_off=True)
    return submit.submit_run(caller, run, with_fixed_files(run.plan, baseline, Candidate(files)), task)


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
    return Run.from_row(
        run,
        attempt_id=attempt.id,
        verdict=attempt.verdict or None,
        progress=pending.progress if pending else None,
        metric=plan.metric,
        baseline_command=plan.in_place.baseline_command if plan.in_place else None,
        candidate_command=plan.measure_command if plan.in_place else None,
        quality_checked=plan.quality_command is not None,
        assessment=status.record_of(run, attempt, scores=not run.hides_scores).assessment,
        root_digest=attempt.observation_id,
    )
