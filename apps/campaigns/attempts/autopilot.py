"""Give a campaign to one or more managed Tasks, which work on it until the final."""

import itertools
import shlex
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
from apps.campaigns.rules import declared
from apps.campaigns.storage import drift, export
from apps.errors import Conflict
from apps.ids import new_id
from apps.ledger import events, evidence, requests
from apps.projects import access
from apps.projects.models import Role
from apps.projects.storage import snapshot

ALONE = "Then call campaign_final and end your turn. With its verdict, call finish_task, and claim only what it says."
TOGETHER = (
    "You are agent {place} of {agents}, and all share that budget. Read campaign_history before each idea, and try "
    "what no other has; begin with the idea that you would rank number {place}. To build on another's round, apply the "
    "patch from campaign_export (round: theirs, against: yours) and name it as `parent`.\n"
    "When you have no more ideas, call finish_task. If that is refused you are the last: call campaign_final and end "
    "your turn. With its verdict, call finish_task, and claim only what it says."
)


def engage(caller: Caller, campaign: Campaign, arguments: AutoArguments) -> list[Pilot]:
    access.require(caller, campaign.session.project, Role.EDITOR)
    request = (campaign.id, arguments.request_id, ["auto", arguments.model_dump(exclude_defaults=True)])
    receipt = requests.replay(*request)
    if receipt is None:
        for name in arguments.agent:
            profile_named(campaign.session.project, name)
        drift.check(campaign, thorough=True)
        _admit(campaign)
        # Before the Tasks exist, since a first turn may begin at once.
        workdirs = [
            campaign.session.workspace / new_id("autopilot") for _ in range(arguments.agents or len(arguments.agent))
        ]
        try:
            for workdir in workdirs:
                _write_workdir(campaign, workdir)
            receipt = requests.once(*request, lambda: _store(caller, campaign, arguments, workdirs))
        finally:
            for workdir in workdirs if receipt is None or receipt["desk"] != workdirs[0].name else ():
                shutil.rmtree(workdir, ignore_errors=True)
        status.write_folder(campaign)
    return list(
        campaign.pilots.filter(pk__gte=receipt["pilot"]).order_by("id")[: arguments.agents or len(arguments.agent)]
    )


def _admit(campaign: Campaign) -> None:
    if pilots := campaign.open_pilots():
        raise Conflict(
            "on_autopilot", f"The Task {pilots[0].task_id} has this campaign already.", task=pilots[0].task_id
        )
    if pending := campaign.pending().first():
        raise Conflict("attempt_pending", f"{pending} is still pending. Wait for its verdict.", attempt=pending.id)
    action, message = status.next_step(campaign)
    if action in ("report", "start_new"):
        raise Conflict("campaign_over", f"There is nothing for an agent to do. {message}")


def _write_workdir(campaign: Campaign, workdir: Path) -> None:
    plan, baseline = campaign.plan, snapshot.load(campaign.plan.baseline_sha256)
    snapshot.write(files := export.files_of(campaign.best, baseline), workdir / "candidate")
    for name in (name for name in plan.empty_folders if not declared.covers(files, name)):
        (workdir / "candidate" / name).mkdir(parents=True, exist_ok=True)
    if plan.has_protocol:
        snapshot.write(snapshot.load(plan.protocol_sha256), workdir / "protocol")
    (workdir / "GUIDE.md").write_text(guide.text(), encoding="utf-8")
    if plan.task_sha256:
        (workdir / "TASK.md").write_bytes(evidence.read(plan.task_sha256))


def _store(caller: Caller, seen: Campaign, arguments: AutoArguments, workdirs: list[Path]) -> requests.Receipt:
    campaign, pilots = Campaign.objects.select_for_update().get(pk=seen.pk), []
    _admit(campaign)
    for place, (workdir, agent) in enumerate(zip(workdirs, itertools.cycle(arguments.agent)), 1):
        work = TaskArguments(
            agent=agent,
            title=f"Autopilot{f' {place}' if workdirs[1:] else ''}: {campaign.name}"[:200],
            prompt=f"{_prompt(campaign, place, len(workdirs))}\n\n{arguments.instructions}".strip(),
            directory=str(workdir),
        )
        task = create.create_task(caller, campaign.session, work)
        pilots.append(campaign.pilots.create(task=task, began_from=seen.best.number if seen.best else 0))
        events.append(campaign.stream, campaign.id, "campaign.autopilot", caller, task=task.id)
    Campaign.objects.filter(pk=campaign.pk).update(folder_due_at=timezone.now())
    return {"pilot": pilots[0].pk, "desk": workdirs[0].name}


def _prompt(campaign: Campaign, place: int, agents: int) -> str:
    plan, left = campaign.plan, campaign.plan.rounds - campaign.completed_rounds
    rounds = f"Exactly {left} more" if plan.round_mode == "exact" else f"At most {left} more"
    to_read = "TASK.md and GUIDE.md" if plan.task_sha256 else "GUIDE.md"
    commands = {"built by": plan.build_command, "tested by": plan.quality_command, "measured by": plan.measure_command}
    own = "; ".join(f"{how} `{shlex.join(argv)[:500]}`" for how, argv in commands.items() if argv)
    lines = [
        f"Take the campaign {campaign.id} to its final. Its protocol is frozen.",
        f"Goal: {plan.metric.direction} {plan.metric.name}, without losing quality.",
        f"Read {to_read} first. "
        + ("protocol/ is a copy of the scripts that judge." if plan.has_protocol else f"The code is {own}."),
        f"Edit the best code so far in candidate/. Only these may change: {', '.join(plan.include)[:2000]}.",
        f"Changes to these are left out: {', '.join(plan.fixed_paths)[:2000]}." if plan.fixed_paths else "",
        f"The protocol's interpreter is {plan.python}. campaign_profile shows where the time goes.",
        "For each round, make one change and call campaign_round with campaign_id and a hypothesis. Then end your turn "
        "at once: the measurement starts when it has ended, and you are woken with the verdict.",
        "A round does not reset candidate/: undo a change that failed. After an INCONCLUSIVE, mend the cause and call "
        "campaign_resume.",
        "campaign_knowledge searches the Project's library." if plan.knowledge else "",
        f"Budget: {rounds} rounds, and {plan.max_minutes:g} minutes from the campaign's start.",
        TOGETHER.format(place=place, agents=agents) if agents > 1 else ALONE,
        f"Now: {status.next_step(campaign)[1]}",
    ]
    return "\n".join(filter(None, lines))
