"""Store a round, the final, a check or a profile as a pending attempt. advance.py takes it from there."""

import secrets
from collections.abc import Callable
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns import status
from apps.campaigns.access import get_round
from apps.campaigns.arguments import CheckArguments, FinalArguments, ProfileArguments, RoundArguments
from apps.campaigns.attempts import awaitable, budget, candidates, piloting, scheduler
from apps.campaigns.attempts.candidates import Candidate
from apps.campaigns.attempts.scheduler import Place
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules.plan import RULES_VERSION
from apps.campaigns.rules.records import Facts, Kind, Verdict
from apps.campaigns.schemas import Observation
from apps.campaigns.setup import environment
from apps.campaigns.storage import drift, earlier_finals, export, folder
from apps.errors import Conflict, Invalid, Refusal
from apps.ledger import events, evidence, requests
from apps.projects import access, selection
from apps.projects.models import Role
from apps.projects.storage import snapshot, workspace
from apps.projects.storage.snapshot import Manifest
from apps.runners import transport
from apps.runners.running import isolation, placement

MIXED = "mixed"
MAX_PENDING_ASIDES = 32  # checks and profiles, which no round limit bounds
Given = RoundArguments | FinalArguments | CheckArguments | ProfileArguments


def submit_round(caller: Caller, campaign: Campaign, given: RoundArguments, task: Task | None = None) -> Attempt:
    def candidate(baseline: Manifest) -> Candidate:
        return candidates.of_round(caller, campaign, given, piloting.pilot_of(campaign, task), baseline)

    return _submit(caller, campaign, Kind.ROUND, given, given.hypothesis, candidate, task)


def submit_final(caller: Caller, campaign: Campaign, given: FinalArguments, task: Task | None = None) -> Attempt:
    last_try = campaign.latest if campaign.final_has_begun else None
    reason = given.reason or (last_try.note if last_try else "")

    def candidate(baseline: Manifest) -> Candidate:
        if not reason and campaign.plan.round_mode == "up_to":
            raise Invalid("reason_required", "Give the reason why the search ends here.")
        nominee = export.chosen(campaign, given.round)
        if given.round is not None and not (nominee and nominee.verdict == Verdict.PASS):
            raise Conflict("round_not_passed", f"Round {given.round} did not pass, so the final cannot be of it.")
        if last_try and nominee != campaign.best:
            raise Conflict("final_begun", "The final has begun, so it must be of the same round as before.")
        return Candidate.of(nominee, baseline)

    return _submit(caller, campaign, Kind.FINAL, given, reason, candidate, task)


def submit_check(caller: Caller, campaign: Campaign, given: CheckArguments, task: Task | None = None) -> Attempt:
    """Submit a check of the protocol. Its `changes` are the broken copy's, and its candidate is the baseline."""
    return _submit(caller, campaign, Kind.CHECK, given, "", lambda files: candidates.broken(campaign.plan, files), task)


def submit_profile(caller: Caller, campaign: Campaign, given: ProfileArguments, task: Task | None = None) -> Attempt:
    def candidate(baseline: Manifest) -> Candidate:
        return Candidate.of(export.chosen(campaign, given.round), baseline)

    return _submit(caller, campaign, Kind.PROFILE, given, "", candidate, task)


def submit_run(caller: Caller, run: Campaign, candidate: Candidate, task: Task | None = None) -> Attempt:
    """Submit the only attempt of a single comparison. A second call returns the same attempt."""
    return _submit(caller, run, Kind.RUN, FinalArguments(request_id=run.id), "", lambda baseline: candidate, task)


def _submit(
    caller: Caller,
    campaign: Campaign,
    kind: Kind,
    given: Given,
    note: str,
    candidate_of: Callable[[Manifest], Candidate],
    task: Task | None,
) -> Attempt:
    """Validate and store an attempt, once for each request id. A `task` then awaits its verdict."""
    access.require(caller, campaign.session.project, Role.EDITOR)
    request = (campaign.id, given.request_id, [kind, given.model_dump(exclude_defaults=True)])
    receipt = requests.replay(*request)
    if receipt is None:
        drift.check(campaign, thorough=True)
        try:
            _admit(campaign, kind, task)
        except Conflict:
            if receipt := requests.replay(*request):  # what is in the way is this very request, sent twice at once
                return campaign.attempts.get(pk=receipt["attempt"])
            raise
        places = _places(caller, campaign, given)
        baseline = snapshot.load(campaign.plan.baseline_sha256)
        candidate = candidate_of(baseline)
        facts = _facts(campaign, kind, candidate)
        facts.agent, facts.model = piloting.author_of(campaign, task)
        facts.profiler = given.profiler if isinstance(given, ProfileArguments) else "auto"
        attempt = Attempt(
            campaign=campaign,
            kind=kind,
            note=note,
            parent=candidate.parent,
            changes=snapshot.changes(baseline, candidate.files),
            places=[scheduler.with_slots(place, campaign.plan, facts).plain() for place in places],
            usage=given.usage.plain() if isinstance(given, RoundArguments | FinalArguments) and given.usage else None,
        )
        must_be_new = candidate if isinstance(given, RoundArguments) and not given.again else None
        receipt = requests.once(*request, lambda: _store(caller, attempt, facts, must_be_new, task))
        status.write_folder(campaign)
    return campaign.attempts.get(pk=receipt["attempt"])


def _admit(campaign: Campaign, kind: Kind, task: Task | None) -> Pilot | None:
    if campaign.state == Campaign.State.COMPLETED:
        raise Conflict("campaign_completed", "This campaign has had its final, and a final is given once.")
    if campaign.state == Campaign.State.BLOCKED:
        advice = "Start a new campaign." if campaign.drifted else "Resume it first, with a reason."
        message = f"The campaign is blocked. {campaign.blocked_reason} {advice}"
        raise Conflict("campaign_blocked", message, state="blocked", blocked_reason=campaign.blocked_reason)
    pending = list(campaign.pending().only("campaign", "kind", "number", "tries"))
    asides = [one for one in pending if kind.is_aside and Kind(one.kind).is_aside][MAX_PENDING_ASIDES - 1 :]
    # Nothing runs beside a claim, whose observation must be the last.
    if first := next((one for one in pending if kind.is_claim or Kind(one.kind).is_claim), next(iter(asides), None)):
        raise Conflict("attempt_pending", f"{first} is still pending. Wait for its verdict.", attempt=first.id)
    if campaign.plan.rules_version > RULES_VERSION:
        raise Conflict("rules_unknown", "A newer release started this campaign. Upgrade to go on with it.")
    if not folder.is_present(campaign):
        raise Conflict("directory_missing", f"The campaign's directory {campaign.path} is gone. Put it back first.")
    for path in campaign.plan.granted_paths:
        if not workspace.is_granted(campaign.session, Path(path)):
            raise Conflict("grant_withdrawn", f"The campaign uses {path}, which its Project is no longer granted.")
    if refusal := budget.obstacle(campaign, kind):
        raise refusal
    return piloting.admit(campaign, kind, task)


def _places(caller: Caller, campaign: Campaign, given: Given) -> list[Place]:
    """The Runners on which the attempt may run. For all but a round, that is the first that can be used."""
    runners, places, refusals = campaign.plan.runners, [], []
    if isinstance(given, CheckArguments) and given.runner:
        if (named := selection.reach(caller, campaign.session, given.runner)) not in runners:
            names = ", ".join(map(transport.name_of, runners))
            raise Invalid("runner_not_allowed", f"{given.runner!r} is not a Runner of this campaign. It has: {names}.")
        runners = [named]
    elif campaign.final_has_begun and campaign.latest:  # its earlier pairs are kept, and are of that machine
        runners = [campaign.latest.runner]
    for runner in runners:
        try:
            places.append(_place(caller, campaign, runner))
        except Refusal as refusal:
            refusals.append(refusal)
        if places and not isinstance(given, RoundArguments):
            break
    if not places:
        raise refusals[0]
    return places


def _place(caller: Caller, campaign: Campaign, runner: str) -> Place:
    plan = campaign.plan.on(selection.reach(caller, campaign.session, runner))
    placement.managed_prefix(runner, plan.revision_id)
    if changed := environment.changed_input(plan):
        raise Conflict("input_changed", changed)
    sandboxed = sandbox_works = isolation.admit(caller, runner)
    if plan.in_place and caller.at_console and settings.SANDBOX != "required":
        sandboxed = False  # a person's own commands, in their own folder: they may need all of it
    return Place(runner=runner, sandboxed=sandboxed, keep_apart=sandbox_works and not sandboxed)


def _facts(campaign: Campaign, kind: Kind, candidate: Candidate) -> Facts:
    """The scheduler completes them, when it gives the attempt its Runner."""
    facts = Facts(
        kind=kind,
        seed=secrets.token_hex(16),
        time_limit=budget.time_limit(campaign, kind),
        candidate_sha256=snapshot.identity(candidate.files),
        sandboxed=False,
        rules_version=RULES_VERSION,
        parent=candidate.parent,
        warnings=[*candidate.warnings, *campaign.plan.warnings],
    )
    if kind is not Kind.FINAL:
        return facts
    if (latest := campaign.latest) and campaign.final_has_begun:
        # Trying again must never be a way to throw away pairs that looked bad, or a seed that crashed or hung.
        facts.seed = latest.facts.seed
        tried = Observation.model_validate_json(evidence.read(str(latest.observation_id))).judgement
        facts.kept_pairs = [*tried.pairs, *tried.other_pairs]
    if candidate.parent:
        facts.warnings += earlier_finals.warnings(campaign, facts.candidate_sha256)
    if not budget.remaining_seconds(campaign):
        facts.warnings += ["The final was run after the campaign's time was up."]
    return facts


def _store(
    caller: Caller, attempt: Attempt, facts: Facts, must_be_new: Candidate | None, task: Task | None
) -> requests.Receipt:
    seen, kind = attempt.campaign, facts.kind
    campaign = Campaign.objects.select_for_update().get(pk=seen.pk)
    pilot = _admit(campaign, kind, task)
    if kind.is_claim and (campaign.latest_id, campaign.completed_rounds) != (seen.latest_id, seen.completed_rounds):
        raise Conflict("campaign_moved_on", "Another attempt ended while this one was being stored. Send it again.")
    if must_be_new:
        candidates.require_new(campaign, must_be_new, facts.candidate_sha256)
    alike = campaign.attempts.filter(kind=kind)
    attempt.number = budget.next_round(campaign) if kind is Kind.ROUND else alike.count() + 1 if kind.is_aside else 0
    attempt.tries = alike.filter(number=attempt.number).count() + 1
    if kind is Kind.ROUND:
        campaign.deliveries.filter(round=None).update(round=attempt.number)
        contexts = campaign.deliveries.filter(round=attempt.number).values_list("context", flat=True)
        facts.knowledge = list(dict.fromkeys(contexts))
        first = not alike.exists()
        for name, label in {"agent": facts.agent, "model": facts.model}.items():
            setattr(campaign, name, label if first or label == getattr(campaign, name) else MIXED)
    attempt.facts_json, attempt.created_by, attempt.due_at = facts.plain(), caller.user, timezone.now()
    attempt.save(force_insert=True)
    if kind is Kind.FINAL:
        campaign.best = get_round(campaign, attempt.parent)
    campaign.latest_id, campaign.folder_due_at = campaign.latest_id if kind.is_aside else attempt.id, timezone.now()
    campaign.save(update_fields=["agent", "model", "best", "latest", "folder_due_at"])
    events.append(campaign.stream, campaign.id, "attempt.submitted", caller, attempt=attempt.id, title=str(attempt))
    if task:
        awaitable.register(task, attempt, checked_on=pilot is None)
    scheduler.schedule(campaign)
    return {"attempt": attempt.id}
