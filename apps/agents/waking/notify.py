"""Compose a turn's opening message, and record whether its notification was delivered."""

from django.utils import timezone

from apps.agents.lifecycle import scheduler, state
from apps.agents.models import Notification, Profile, Task, Turn
from apps.agents.rules import messages, waking
from apps.agents.rules.waking import Reason
from apps.agents.waking import awaiting, conditions, receipts
from apps.ledger import work
from apps.projects import selection
from apps.runners import transport

MAX_DESCRIBED = 60  # more than a notification's size allows
EARLIER_TASKS = 20
RECALLED_TURNS = 20


def opening(turn: Turn) -> str:
    task = turn.task
    if turn.purpose == Turn.Purpose.PROMPT:
        text = _prompt(task, turn)
    elif turn.purpose == Turn.Purpose.NOTIFICATION:
        turn.notification = scheduler.pending_notification(task) or _compose(task, turn)
        text = turn.notification.text if turn.notification else messages.CARRY_ON
    elif turn.purpose == Turn.Purpose.REMINDER and (obligation := work.obligation(task.id)):
        text = f"Your turn ended with nothing awaited, and the work is not done. {obligation.advice}"
    else:
        fixed = {Turn.Purpose.REMINDER: messages.REMINDER, Turn.Purpose.WRAP_UP: messages.WRAP_UP}
        text = fixed.get(Turn.Purpose(turn.purpose), messages.CARRY_ON)
    if turn.purpose != Turn.Purpose.PROMPT and _skills_changed(turn):
        text = messages.with_skills(text, turn.skills)
    return messages.with_message(text, task.message)


def settle(turn: Turn) -> bool:
    """Mark a successful turn's notification as delivered, with the Task locked. False if it must be sent again."""
    task, notification = turn.task, turn.notification
    if notification is None:
        return True
    told = receipts.results_in(notification)
    proved = receipts.valid().filter(notification=notification, turn=turn).exists()
    all_received = not receipts.unreceived(task).filter(target_id__in=told).exists()
    if not (proved or (all_received and (told or receipts.may_echo(task)))):
        return False
    now = timezone.now()
    Notification.objects.filter(pk=notification.pk).update(state=Notification.State.DELIVERED, ended_at=now)
    unfinished = [item for item in notification.items if item["reason"] != Reason.ENDED]
    task.awaited.filter(target_id__in=[item["id"] for item in unfinished]).update(checked_at=now)
    troubled = [item["id"] for item in unfinished if item["reason"] == Reason.QUERY_ERRORS]
    task.awaited.filter(target_id__in=troubled).exclude(trouble="").update(trouble_told=True)
    for item in notification.items:
        if item.get("met"):
            conditions.mark_told(task, item["id"], item["met"])
    state.record(task, "notification.delivered", notification=notification.id)
    return True


def _compose(task: Task, turn: Turn) -> Notification | None:
    news = waking.news(scheduler.watches(task), timezone.now())
    if not news:
        return None
    met = set(task.awaited.filter(met_untold__gt=0).values_list("target_id", flat=True))
    target_ids = sorted(news, key=lambda target_id: (target_id not in met, news[target_id] is not Reason.ENDED))
    rows = {row.target_id: row for row in task.awaited.filter(target_id__in=target_ids[:MAX_DESCRIBED])}
    items, echoes = [], receipts.may_echo(task)
    for target_id in target_ids:
        row, facts = rows.get(target_id), None
        if row and news[target_id] is Reason.ENDED:
            digest = work.kind_of(target_id).digest(target_id)
            facts = row.facts | awaiting.conditions_met(row) | ({"digest": digest} if digest else {})
            facts |= {"receipt_marker": receipts.mint(row, turn.id, "notification", "")} if echoes else {}
        elif row:
            facts = awaiting.progress(row)
        items.append(messages.Item(target_id, news[target_id], facts))
    notification = Notification(task=task)
    notification.text, whole = messages.notification(notification.id, task.context, task.handoff, items, echoes=echoes)
    notification.items = [{"id": one.target_id, "reason": one.reason, "whole": one.target_id in whole} for one in items]
    for item in notification.items:
        if item["whole"] and rows[item["id"]].met_untold:  # one that did not fit wakes the Task again
            item["met"] = len(rows[item["id"]].met)
    return notification


def _skills_changed(turn: Turn) -> bool:
    """Whether the Skills have changed since the last successful turn, or in a failed turn after it."""
    earlier = turn.task.turns.filter(number__lt=turn.number).order_by("-number")
    for ended_as, skills in earlier.values_list("state", "skills")[:RECALLED_TURNS]:
        if skills != turn.skills:
            return True
        if ended_as == Turn.State.ENDED:
            return False
    return bool(turn.skills)


def _prompt(task: Task, turn: Turn) -> str:
    profile = task.profile
    assert profile
    earlier = task.depends_on.order_by("-ended_at")[:EARLIER_TASKS]
    coordinates = profile.role != Profile.Role.WORKER
    runner, runners = transport.name_of(task.runner), selection.runner_names(task.session)
    text = messages.prompt(
        task_id=task.id,
        directory=task.directory,
        runner=runner if runner in runners else "not available now, so it takes no work",
        runners=runners,
        experiments=turn.experiment_mcp,
        team=list(task.project.profiles.values_list("name", flat=True)[:50]) if coordinates else [],
        instructions=profile.instructions,
        skills=turn.skills,
        earlier=[{"title": other.title, "summary": other.summary[: scheduler.SUMMARY_CHARACTERS]} for other in earlier],
        text=task.prompt,
    )
    return f"{messages.CARRY_ON}\n\n{text}" if task.native_id else text
