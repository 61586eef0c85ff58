"""Read what a Task awaits, at once or after a short wait."""

import json
from collections.abc import Callable

from django.utils import timezone

from apps.accounts.users import Caller
from apps.agents.arguments import WaitArguments
from apps.agents.lifecycle import state
from apps.agents.models import Awaited, Task
from apps.agents.rules import waking
from apps.agents.schemas import Result, Waited
from apps.agents.waking import awaiting, conditions, receipts
from apps.ledger import waiting

LOG = "log_tail"  # among the facts of a result
MAX_NAMED = 20
REPLY_BYTES = 8000  # Codex shortens a tool's result at about 12,000 characters

Mint = Callable[[Awaited], str | None]


def for_reader(caller: Caller) -> Mint:
    """Makes markers outside MCP, where only an agent that we did not start needs them, and only for its own Tasks."""

    def mint(awaited: Awaited) -> str | None:
        task = awaited.task
        own = task.profile_id is None and (caller.at_console or task.created_by_id == caller.user.pk)
        return receipts.mint(awaited, None, "wait", "") if own and not task.has_ended else None

    return mint


def read(awaited: Awaited, mint: Mint) -> Result:
    if awaited.finished_at is None:
        return Result(id=awaited.target_id, ended=False, status=awaited.status, facts=awaiting.progress(awaited))
    facts, marker = awaited.facts | awaiting.conditions_met(awaited), mint(awaited)
    return Result(id=awaited.target_id, ended=True, status=awaited.status, facts=facts, receipt_marker=marker)


def wait(task: Task, arguments: WaitArguments, mint: Mint) -> Waited:
    awaiting.find(task, arguments.ids)
    rows = task.awaited.filter(target_id__in=arguments.ids)
    done = waiting.until(lambda: _is_over(task, arguments), arguments.timeout_seconds, [task.id])
    if done and task.profile_id is None and task.state == Task.State.WAITING:
        with state.changing(task):
            if task.state == Task.State.WAITING:
                state.move(task, Task.State.RUNNING)
    if task.profile_id is None:  # our own agents are told by a notification, which a person's wait must not suppress
        rows.filter(trouble_told=False).exclude(trouble="").update(trouble_told=True)
    results: list[Result] = []
    news, room = rows.exclude(finished_at=None, trouble="", met_untold=0), REPLY_BYTES
    for row in news.order_by("-met_untold", "-failed", "id")[:50]:
        result = read(row, lambda awaited: None)
        size = _size(result.facts | {LOG: ""}) + 150
        if size > room and results:
            break
        room -= size
        result.receipt_marker = mint(row) if result.ended else None
        results.append(result)
        if task.profile_id is None and row.met_untold:
            conditions.mark_told(task, row.target_id, len(row.met))
    shortened = _shorten_logs(results, room)
    unshown = list(news.exclude(target_id__in=[result.id for result in results]).values_list("target_id", flat=True))
    pending = list(rows.filter(finished_at=None).values_list("target_id", flat=True))
    lost_track = any("query_error" in result.facts for result in results)
    advice = {
        "Keep each receipt_marker for finish_task.": any(r.receipt_marker for r in results) and receipts.may_echo(task),
        "There is news of more than fits here: wait again, without the ids that are in `results`.": unshown,
        "Logs are shortened here. get_result has more of each.": shortened,
        "One cannot be followed. Wait on, or ask to give it up with sii_abandon_experiment.": lost_track,
        "Some have not ended: wait again, without the ids that have.": pending,
        "All have ended.": not pending,
    }
    return Waited(
        done=done,
        results=results,
        not_shown=unshown[:MAX_NAMED],
        not_shown_count=len(unshown),
        pending=pending[:MAX_NAMED],
        pending_count=len(pending),
        message=" ".join(words for words, applies in advice.items() if applies),
    )


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode())


def _shorten_logs(results: list[Result], room: int) -> bool:
    """Cut the logs to equal shares of `room` bytes, so that none crowds out a result. True if any was cut."""
    logged = [result for result in results if result.facts.get(LOG)]
    logged.sort(key=lambda result: _size(result.facts[LOG]))  # what a short one leaves goes to the longer ones
    shortened = False
    for index, result in enumerate(logged):
        share, tail = max(0, room) // (len(logged) - index), result.facts[LOG]
        while tail and (size := _size(tail)) > share:
            tail, shortened = tail[max(1, len(tail) * (size - share) // size) :], True
        result.facts = result.facts | {LOG: tail}
        room -= _size(tail)
    return shortened


def _is_over(task: Task, arguments: WaitArguments) -> bool:
    rows = task.awaited.filter(target_id__in=arguments.ids)
    states = rows.values_list("target_id", "finished_at", "failed", "trouble", "trouble_told", "met_untold")
    watches = [
        waking.Watch(
            target_id,
            bool(at),
            failed,
            arguments.wake_on,
            new_trouble=bool(trouble) and not told,
            condition_met=met > 0,
        )
        for target_id, at, failed, trouble, told, met in states
    ]
    return bool(waking.news(watches, timezone.now()))
