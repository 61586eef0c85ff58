"""Run one turn: open it, let the harness work, and conclude it."""

import logging
import ssl
from datetime import timedelta

import httpx
from django.conf import settings
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from apps import outages
from apps.accounts import masking, tokens
from apps.accounts.users import Caller
from apps.agents.harnesses.interface import ConversationLost, RateLimited, TurnFailed
from apps.agents.harnesses.pipe import Gone, RpcError
from apps.agents.lifecycle import scheduler, scope, state
from apps.agents.models import Activity, Notification, Task, Turn
from apps.agents.running import launch
from apps.agents.running.recorder import Stopped, TurnRecorder
from apps.agents.setup import harness_access, preferences, skills
from apps.agents.waking import notify, receipts
from apps.errors import Forbidden, Refusal
from apps.ledger import leases, work
from apps.projects import access
from apps.projects.models import Role
from apps.schemas import storable

MAX_TRIES = 5
RETRY_SECONDS = (2, 10, 60, 300)
MAX_RATE_LIMIT_SECONDS = 900
MAX_INTERRUPTIONS = 10  # in a row: the turn itself may be what brings the server down

logger = logging.getLogger(__name__)


class Interrupted(Exception):
    """The turn was cut short by a fault of the server's."""


def run(turn_id: str, resident: launch.HarnessProcess | None = None) -> None:
    """Run a turn. It is safe to call twice, and it concludes a turn whose worker died as interrupted."""
    with leases.hold(Turn.objects.filter(pk=turn_id, state__in=Turn.LIVE)) as lease:
        if lease is None:
            return
        turn = Turn.objects.select_related("task", "notification").get(pk=turn_id)
        process, message = resident or launch.HarnessProcess(), turn.task.message
        problem: Exception | None = None
        try:
            if turn.state == Turn.State.RUNNING:
                raise Interrupted("The server's process that ran this turn ended before the turn did.")
            _converse(turn, lease, process)
        except Exception as error:
            problem = _problem(turn, error)
        if problem or not resident:
            process.stop(0 if isinstance(problem, Stopped | leases.LeaseLost) else launch.GRACE_SECONDS)
        if not isinstance(problem, leases.LeaseLost):
            _conclude(turn, lease, problem, message, wrap_up=problem is None and _needs_wrap_up(turn))


def _converse(turn: Turn, lease: leases.Lease, process: launch.HarnessProcess) -> None:
    task = turn.task
    if not (task.created_by.is_active and access.may(Caller(task.created_by), task.project, Role.EDITOR)):
        raise Forbidden("creator_lacks_role", f"{task.created_by} made this Task, and is no longer an editor here.")
    scope.require_usable(task)
    task.harness = harness = launch.harness_of(task).name
    harness_access.require_usable(task.project, harness, then="Then resume the Task.")
    turn.skills = skills.for_turn(task.session, preferences.of(task.project, task.session).skills)
    process.prepare(turn)
    turn.text = notify.opening(turn)
    with state.changing(task):
        if lease.row.filter(stop_asked=True).exists():
            raise Stopped
        task.harness = harness
        if notification := turn.notification:
            if notification._state.adding:
                notification.save(force_insert=True)
            Notification.objects.filter(pk=notification.pk).update(tries=F("tries") + 1)
        turn.state = Turn.State.RUNNING
        opened = {"text": turn.text, "notification": notification, "key_digest": tokens.digest(process.key)}
        lease.update(state=turn.state, skills=turn.skills, **opened)
    driver = process.start(turn)
    lease.update(launched_at=timezone.now())
    recorder = TurnRecorder(turn, lease, process.key, timedelta(minutes=settings.TURN_MINUTES))
    driver.pipe.tick = recorder.check
    for event in driver.turn(turn.text):
        recorder.see(event)
    # A resident lists its tools only once, so that says nothing of its later turns.
    if process.has_our_tools and not recorder.reached_us and not _web_is_up():
        raise TurnFailed(f"The MCP servers at {settings.PUBLIC_URL} do not answer, so the harness had no tools.")
    turn.refresh_from_db(fields=["listed_task_tools", "listed_experiment_tools"])
    process.has_our_tools |= turn.listed_task_tools and (turn.listed_experiment_tools or not turn.experiment_mcp)
    if not process.has_our_tools:
        raise TurnFailed(f"The harness never reached the MCP servers at {settings.PUBLIC_URL}, so it had no tools.")


def _web_is_up() -> bool:
    """Whether the web process is up. The status is ignored: it is also 503 without Redis, when the tools still work."""
    trusted = ssl.create_default_context()  # the machine's authorities, among which a lab may have its own
    try:
        return "database" in httpx.get(f"{settings.PUBLIC_URL}/healthz", trust_env=False, verify=trusted).text
    except httpx.HTTPError:
        return False


def _problem(turn: Turn, error: Exception) -> Exception:
    if outage := outages.recognise(error):
        connection.close()  # it may be broken, and the turn has yet to be concluded
        return Interrupted(f"The server could not follow this turn: {outage.code.replace('_', ' ')}.")
    if isinstance(error, TurnFailed | Interrupted | Gone | RpcError | Stopped | Refusal | leases.LeaseLost):
        return error
    logger.error("The turn %s failed", turn.id, exc_info=error)
    return TurnFailed(f"The server could not run or follow the harness: {error!r}")


def _needs_wrap_up(turn: Turn) -> bool:
    task = Task.objects.get(pk=turn.task_id)
    may_be_last = task.state == Task.State.COMPLETED or task.turns.filter(purpose=Turn.Purpose.REMINDER).exists()
    try:
        return may_be_last and turn.purpose != Turn.Purpose.WRAP_UP and launch.has_uncommitted_changes(task)
    except (OSError, Refusal) as error:
        logger.warning("Git could not be asked about %s: %s", task.id, error)
        return False


def _conclude(turn: Turn, lease: leases.Lease, problem: Exception | None, message: str, *, wrap_up: bool) -> None:
    task = turn.task
    error = masking.for_project(task.project_id).text(str(problem)) if problem else ""
    with state.changing(task):
        turn.state, turn.error = _outcome(problem), storable(error)[:4000]
        lease.update(state=turn.state, error=turn.error, key_digest="", ended_at=timezone.now())
        state.record(task, f"turn.{turn.state}", turn=turn.number)
        if problem is None:
            task.handoff, task.message = turn.reply, task.message.removeprefix(message).strip()
            if not notify.settle(turn):
                echoes = receipts.may_echo(task)
                proof = "the agent did not pass its markers back" if echoes else "nothing proved it arrived"
                problem = TurnFailed(f"A notification was sent, but {proof}.")
        if task.has_ended:
            scheduler.abandon_notifications(task)
        else:
            _plan_retry(task, turn, problem)
            scheduler.reschedule(task)
        if wrap_up and task.state == Task.State.COMPLETED:
            task.queued_at = timezone.now()
        transaction.on_commit(scheduler.dispatch, robust=True)
        transaction.on_commit(lambda: work.turn_ended(task.id), robust=True)


def _outcome(problem: Exception | None) -> Turn.State:
    if isinstance(problem, RateLimited):
        return Turn.State.RATE_LIMITED
    if isinstance(problem, Stopped):
        return Turn.State.STOPPED
    if isinstance(problem, Interrupted):
        return Turn.State.INTERRUPTED
    return Turn.State.FAILED if problem else Turn.State.ENDED


def _plan_retry(task: Task, turn: Turn, problem: Exception | None) -> None:
    now, task.retry_at = timezone.now(), None
    if problem is None:
        task.failures = 0
        return
    if _never_began(task):  # start afresh: the conversation is empty, and the harness may not have kept it
        task.native_id, task.generation = "", 0
    if isinstance(problem, RateLimited):
        seconds = min(15 * 2 ** min(_in_a_row(turn) - 1, 10), MAX_RATE_LIMIT_SECONDS)
        task.retry_at = now + timedelta(seconds=seconds)
    elif isinstance(problem, Interrupted):
        if seconds := _in_a_row(turn) % MAX_INTERRUPTIONS:  # so that a resume allows as many again
            task.retry_at = now + timedelta(seconds=seconds)
        else:
            message = f"{MAX_INTERRUPTIONS} turns in a row were cut short. {problem} Mend that, and resume the Task."
            state.ask_for_person(task, "turns_interrupted", message)
    elif isinstance(problem, ConversationLost):
        message = f"Its conversation {task.native_id} could not be resumed. {turn.error} No other was put in its place."
        state.ask_for_person(task, "conversation_lost", f"{message} Restore {task.harness_home}, and resume the Task.")
    elif isinstance(problem, Refusal):
        state.ask_for_person(task, problem.code, problem.message)
    elif (failures := task.failures + 1) >= MAX_TRIES:
        reason = turn.error or str(problem)  # turn.error has the harness's words, masked
        code = "undelivered" if turn.notification else "turns_failed"
        state.ask_for_person(task, code, f"{MAX_TRIES} tries in a row failed. The last: {reason[:2000]}")
    else:
        task.failures, task.retry_at = failures, now + timedelta(seconds=RETRY_SECONDS[failures - 1])


def _in_a_row(turn: Turn) -> int:
    """How many turns in a row, up to this one, have ended in its state."""
    last_other = turn.task.turns.exclude(state=turn.state).last()
    return turn.number - (last_other.number if last_other else 0)


def _never_began(task: Task) -> bool:
    signs = (task.turns.filter(state=Turn.State.ENDED), Activity.objects.filter(turn__task=task), task.awaited.all())
    return not any(rows.exists() for rows in signs)
