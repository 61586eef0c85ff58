"""Give a campaign to a managed Task, which works on it until the final."""

import shutil
from pathlib import Path

from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.access import profile_named
from apps.agents.arguments import TaskArguments
from apps.agents.lifecycle import create
from apps.campaigns import guide, status
from apps.campaigns.arguments import AutoArguments
from apps.campaigns.models import Campaign, Pilot
from apps.campaigns.storage import drift
from apps.errors import Conflict
from apps.ids import new_id
from apps.ledger import events, evidence, requests
from apps.projects import access
from apps.projects.models import Role
from apps.projects.storage import snapshot


def engage(caller: Caller, campaign: Campaign, arguments: AutoArguments) -> Pilot:
    access.require(caller, campaign.session.project, Role.EDITOR)
    request = (campaign.id, arguments.request_id, ["auto", arguments.model_dump(exclude_defaults=True)])
    receipt = requests.replay(*request)
    if receipt is None:
        profile_named(campaign.session.project, arguments.agent)
        drift.check(campaign, thorough=True)
        _admit(campaign)
        # Before the Task exists, since its first turn may begin at once.
        workdir = campaign.session.workspace / new_id("autopilot")
        try:
            _write_workdir(campaign, workdir)
            receipt = requests.once(*request, lambda: _store(caller, campaign, arguments, workdir))
        finally:
            if receipt is None or receipt["desk"] != workdir.name:
                shutil.rmtree(workdir, ignore_errors=True)
        status.write_folder(campaign)
    return Pilot.objects.get(pk=receipt["pilot"])


def _admit(campaign: Campaign) -> None:
    if pilot := campaign.pilot():
        raise Conflict("on_autopilot", f"The Task {pilot.task_id} has this campaign already.", task=pilot.task_id)
    if pending := campaign.pending():
        raise Conflict("attempt_pending", f"{pending} is still pending. Wait for its verdict.", attempt=pending.id)
    action, message = status.next_step(campaign)
    if action in ("report", "start_new"):
        raise Conflict("campaign_over", f"There is nothing for an agent to do. {message}")


def _write_workdir(campaign: Campaign, workdir: Path) -> None:
    plan, baseline = campaign.plan, snapshot.load(campaign.plan.baseline_sha256)
    snapshot.write(snapshot.apply(baseline, campaign.best.changes if campaign.best else {}), workdir / "candidate")
    snapshot.write(snapshot.load(plan.protocol_sha256), workdir / "protocol")
    (workdir / "GUIDE.md").write_text(guide.text(), encoding="utf-8")
    if plan.task_sha256:
        (workdir / "TASK.md").write_bytes(evidence.read(plan.task_sha256))


def _store(caller: Caller, seen: Campaign, arguments: AutoArguments, workdir: Path) -> requests.Receipt:
    campaign = Campaign.objects.select_for_update().get(pk=seen.pk)
    _admit(campaign)
    work = TaskArguments(
        agent=arguments.agent,
        title=f"Autopilot: {campaign.name}"[:200],
        prompt=f"{_prompt(campaign)}\n\n{arguments.instructions}".strip(),
        directory=str(workdir),
    )
    pilot = Pilot.objects.create(campaign=campaign, task=create.create_task(caller, campaign.session, work))
    Campaign.objects.filter(pk=campaign.pk).update(folder_due_at=timezone.now())
    events.append(campaign.stream, campaign.id, "campaign.autopilot", caller, task=pilot.task_id)
    return {"pilot": pilot.pk, "desk": workdir.name}


def _prompt(campaign: Campaign) -> str:
    plan, left = campaign.plan, campaign.plan.rounds - campaign.completed_rounds
    rounds = f"Exactly {left} more" if plan.round_mode == "exact" else f"At most {left} more"
    to_read = "TASK.md and GUIDE.md" if plan.task_sha256 else "GUIDE.md"
    lines = [
        f"Take the campaign {campaign.id} to its final. Its protocol is frozen.",
        f"Goal: {plan.metric.direction} {plan.metric.name}, without losing quality.",
        f"Read {to_read} first. protocol/ is a copy of the scripts that judge.",
        f"Edit the best code so far in candidate/. Only these may change: {', '.join(plan.include)[:2000]}.",
        f"The protocol's interpreter is {plan.python}.",
        "For each round, make one change and call campaign_round with campaign_id and a hypothesis. Then end your turn "
        "at once: the measurement starts when it has ended, and you are woken with the verdict.",
        "A round does not reset candidate/: undo a change that failed. After an INCONCLUSIVE, mend the cause and call "
        "campaign_resume.",
        "campaign_knowledge searches the Project's library." if plan.knowledge else "",
        f"Budget: {rounds} rounds, and {plan.max_minutes:g} minutes from the campaign's start.",
        "Then call campaign_final and end your turn. With its verdict, call finish_task, and claim only what it says.",
        f"Now: {status.next_step(campaign)[1]}",
    ]
    return "\n".join(filter(None, lines))
