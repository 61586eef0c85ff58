"""Store a round, the final or a check as a pending attempt. advance.py takes it from there."""

import re
import secrets
from collections.abc import Callable
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.campaigns import status
from apps.campaigns.arguments import FinalArguments, RoundArguments, Usage
from apps.campaigns.attempts import awaitable, budget, piloting
from apps.campaigns.models import Attempt, Campaign, Pilot
from apps.campaigns.rules import declared
from apps.campaigns.rules.plan import RULES_VERSION
from apps.campaigns.rules.records import Assessment, Facts, Kind, Rival
from apps.campaigns.schemas import Observation
from apps.campaigns.setup import environment, material
from apps.campaigns.storage import drift, earlier_finals, folder, patches
from apps.errors import Conflict, Invalid
from apps.ledger import events, evidence, queue, requests
from apps.projects import access, selection
from apps.projects.models import Role
from apps.projects.storage import snapshot, workspace
from apps.projects.storage.snapshot import Manifest
from apps.runners.running import isolation, placement

MIXED = "mixed"
BROKEN = b'raise RuntimeError("this copy was broken on purpose, by campaign check")\n'
CODE = re.compile(
    r"\.(py|pyx|[ch](c|pp|xx)?|cuh?|cl|f|f[0-9]{2}|go|java|jl|kt|lua|m|[cm]?[jt]s|pl|r|rb|rs|scala|sh|sql|swift|zig)$",
    re.IGNORECASE,
)


def submit_round(caller: Caller, campaign: Campaign, arguments: RoundArguments, task: Task | None = None) -> Attempt:
    def candidate(baseline: Manifest) -> Manifest:
        plan = campaign.plan
        if arguments.patch is not None:
            return patches.apply(_best(campaign, baseline), arguments.patch, plan.include, plan.cache_dirs)
        if arguments.files is not None:
            return snapshot.overlay(_best(campaign, baseline), arguments.files, plan.include, plan.cache_dirs)
        pilot = campaign.pilot()
        if arguments.candidate:
            root = workspace.resolve(caller, campaign.session, arguments.candidate, reading=True)
        elif pilot:
            root = pilot.candidate
        elif Path(plan.repo).is_relative_to(campaign.session.workspace / declared.UPLOADS):
            raise Invalid(
                "candidate_required",
                "This campaign's repo is on another computer, and the server's copy may be out of date. "
                "Send files or a patch, or from that computer's CLI give --directory or --candidate.",
            )
        else:  # approved at the start, perhaps at the console, so it need not be a path that this caller may name
            root = Path(plan.repo)
        return material.take(caller, campaign.session, root, declared.still_there(root, plan.include), plan.cache_dirs)

    return _submit(caller, campaign, Kind.ROUND, arguments, arguments.hypothesis, candidate, task)


def submit_final(caller: Caller, campaign: Campaign, arguments: FinalArguments, task: Task | None = None) -> Attempt:
    last_try = campaign.latest if campaign.final_has_begun else None
    reason = arguments.reason or (last_try.note if last_try else "")

    def candidate(baseline: Manifest) -> Manifest:
        if not reason and campaign.plan.round_mode == "up_to":
            raise Invalid("reason_required", "Give the reason why the search ends here.")
        return _best(campaign, baseline)

    return _submit(caller, campaign, Kind.FINAL, arguments, reason, candidate, task)


def submit_check(caller: Caller, campaign: Campaign, task: Task | None = None) -> Attempt:
    """Submit a check of the protocol. Its `changes` are the broken copy's, and its candidate is the baseline."""

    def broken(baseline: Manifest) -> Manifest:
        # Data files stay whole: a script that reads them here but takes its code from elsewhere must not fail.
        code = [path for path in baseline if CODE.search(path)] or list(baseline)
        sha256 = evidence.store(BROKEN)
        return baseline | {path: snapshot.Entry(sha256, baseline[path].mode, len(BROKEN)) for path in code}

    return _submit(caller, campaign, Kind.CHECK, FinalArguments(), "", broken, task)


def submit_run(caller: Caller, run: Campaign, candidate: Manifest, task: Task | None = None) -> Attempt:
    """Submit the only attempt of a single comparison. A second call returns the same attempt."""
    return _submit(caller, run, Kind.RUN, FinalArguments(request_id=run.id), "", lambda baseline: candidate, task)


def _submit(
    caller: Caller,
    campaign: Campaign,
    kind: Kind,
    arguments: RoundArguments | FinalArguments,
    note: str,
    candidate: Callable[[Manifest], Manifest],
    task: Task | None,
) -> Attempt:
    """Validate and store an attempt, once for each request id. A `task` then awaits its verdict."""
    access.require(caller, campaign.session.project, Role.EDITOR)
    request = (campaign.id, arguments.request_id, [kind, arguments.model_dump(exclude_defaults=True)])
    receipt = requests.replay(*request)
    if receipt is None:
        drift.check(campaign, thorough=True)
        try:
            _admit(campaign, kind, task)
        except Conflict:
            if receipt := requests.replay(*request):  # what is in the way is this very request, sent twice at once
                return campaign.attempts.get(pk=receipt["attempt"])
            raise
        selection.reach(caller, campaign.session, campaign.plan.runner)
        placement.managed_prefix(campaign.plan.runner, campaign.plan.revision_id)
        if changed := environment.changed_input(campaign.plan):
            raise Conflict("input_changed", changed)
        sandboxed = sandbox_works = isolation.admit(caller, campaign.plan.runner)
        if campaign.plan.in_place and caller.at_console and settings.SANDBOX != "required":
            sandboxed = False  # a person's own commands, in their own folder: they may need all of it
        baseline = snapshot.load(campaign.plan.baseline_sha256)
        manifest = candidate(baseline)
        attempt = Attempt(campaign=campaign, kind=kind, note=note, changes=snapshot.changes(baseline, manifest))
        facts = _facts(campaign, kind, snapshot.identity(manifest), sandboxed)
        facts.keep_apart = sandbox_works and not sandboxed
        facts.agent, facts.model = piloting.author_of(campaign, task)
        receipt = requests.once(*request, lambda: _store(caller, attempt, facts, arguments.usage, task))
        status.write_folder(campaign)
    return campaign.attempts.get(pk=receipt["attempt"])


def _admit(campaign: Campaign, kind: Kind, task: Task | None) -> Pilot | None:
    if campaign.state == Campaign.State.COMPLETED:
        raise Conflict("campaign_completed", "This campaign has had its final, and a final is given once.")
    if campaign.state == Campaign.State.BLOCKED:
        advice = "Start a new campaign." if campaign.drifted else "Resume it first, with a reason."
        message = f"The campaign is blocked. {campaign.blocked_reason} {advice}"
        raise Conflict("campaign_blocked", message, state="blocked", blocked_reason=campaign.blocked_reason)
    if pending := campaign.pending():
        raise Conflict("attempt_pending", f"{pending} is still pending. Wait for its verdict.", attempt=pending.id)
    if campaign.plan.rules_version > RULES_VERSION:
        raise Conflict("rules_unknown", "A newer release started this campaign. Upgrade to go on with it.")
    if not folder.is_present(campaign):
        raise Conflict("directory_missing", f"The campaign's directory {campaign.path} is gone. Put it back first.")
    for path in campaign.plan.granted_paths:
        if not workspace.is_granted(campaign.session, Path(path)):
            raise Conflict("grant_withdrawn", f"The campaign uses {path}, which its Project is no longer granted.")
    if refusal := budget.obstacle(campaign, kind):
        raise refusal
    return piloting.admit(campaign, task)


def _best(campaign: Campaign, baseline: Manifest) -> Manifest:
    return snapshot.apply(baseline, campaign.best.changes) if campaign.best else baseline


def _facts(campaign: Campaign, kind: Kind, sha256: str, sandboxed: bool) -> Facts:
    limit = budget.time_limit(campaign, kind)
    facts = Facts(kind=kind, seed=secrets.token_hex(16), time_limit=limit, candidate_sha256=sha256, sandboxed=sandboxed)
    facts.rules_version, facts.warnings = RULES_VERSION, list(campaign.plan.warnings)
    if campaign.plan.answers and not sandboxed:
        facts.warnings += ["There is no sandbox, so nothing kept the candidate from reading the answers."]
    best, latest = campaign.best, campaign.latest
    if kind is Kind.ROUND and best and best.outcome:
        interval = Assessment.model_validate(best.outcome["assessment"]).gain_interval
        facts.rival = Rival(
            attempt_id=best.id, round=best.number, sha256=best.facts.candidate_sha256, interval=interval
        )
    if kind is not Kind.FINAL:
        return facts
    if latest and campaign.final_has_begun:
        # Trying again must never be a way to throw away pairs that looked bad, or a seed that crashed or hung.
        facts.seed = latest.facts.seed
        tried = Observation.model_validate_json(evidence.read(str(latest.observation_id))).judgement
        facts.kept_pairs = [*tried.pairs, *tried.other_pairs]
    if best:
        facts.warnings += earlier_finals.warnings(campaign, sha256)
    if not budget.remaining_seconds(campaign):
        facts.warnings += ["The final was run after the campaign's time was up."]
    return facts


def _store(caller: Caller, attempt: Attempt, facts: Facts, usage: Usage | None, task: Task | None) -> requests.Receipt:
    seen = attempt.campaign
    campaign = Campaign.objects.select_for_update().get(pk=seen.pk)
    pilot = _admit(campaign, facts.kind, task)
    if (campaign.latest_id, campaign.completed_rounds) != (seen.latest_id, seen.completed_rounds):
        raise Conflict("campaign_moved_on", "Another attempt ended while this one was being stored. Send it again.")
    alike = campaign.attempts.filter(kind=facts.kind)
    numbers = {Kind.ROUND: campaign.completed_rounds + 1, Kind.CHECK: alike.count() + 1}
    attempt.number = numbers.get(facts.kind, 0)
    attempt.tries = alike.filter(number=attempt.number).count() + 1
    if facts.kind is Kind.ROUND:
        campaign.deliveries.filter(round=None).update(round=attempt.number)
        contexts = campaign.deliveries.filter(round=attempt.number).values_list("context", flat=True)
        facts.knowledge = list(dict.fromkeys(contexts))
        first = not alike.exists()
        made_by = {"agent": facts.agent, "model": facts.model}
        mixed = {name: label if first or label == getattr(campaign, name) else MIXED for name, label in made_by.items()}
        Campaign.objects.filter(pk=campaign.pk).update(**mixed)
    attempt.facts_json, attempt.usage = facts.plain(), usage.plain() if usage else None
    attempt.created_by, attempt.due_at = caller.user, timezone.now()
    attempt.save(force_insert=True)
    latest = campaign.latest_id if facts.kind is Kind.CHECK else attempt.id
    Campaign.objects.filter(pk=campaign.pk).update(latest=latest, folder_due_at=timezone.now())
    events.append(campaign.stream, campaign.id, "attempt.submitted", caller, attempt=attempt.id, title=str(attempt))
    if task:
        awaitable.register(task, attempt, checked_on=pilot is None)
    queue.enqueue("campaigns.advance", attempt.id)
    return {"attempt": attempt.id}
