"""The gate: the checks that keep a Task from finishing while work or results are outstanding."""

from django.db.models import Q

from apps.agents.models import Awaited, Task, Turn
from apps.agents.schemas import Obstacle
from apps.agents.waking import receipts
from apps.errors import Conflict
from apps.ledger import waiting, work

MAX_NAMED = 20
PROOF_SECONDS = 5
UNKNOWN = ("unknown", "submission_unknown")


def obstacles(task: Task) -> list[Obstacle]:
    rows = receipts.unreceived(task).filter(required=True).defer("facts")
    found = [Obstacle(id=row.target_id, title=row.title, link=row.link, reason=_reason(row)) for row in rows]
    if obligation := work.obligation(task.id):
        found.append(Obstacle(id=obligation.id, title=obligation.title, link=obligation.link, reason="unfinished"))
    return found


def check(task: Task) -> None:
    if obligation := work.obligation(task.id):
        raise Conflict("work_unfinished", f"The Task cannot finish yet. {obligation.advice}", id=obligation.id)
    if not (found := obstacles(task)):
        return
    named = found[:MAX_NAMED]
    listed = "; ".join(f"{obstacle.id} is {obstacle.reason}" for obstacle in named)
    more = f"; and {len(found) - len(named)} more" if found != named else ""
    echo = " Pass the `receipt_marker` of each read in `markers`." if receipts.may_echo(task) else ""
    raise Conflict(
        "results_outstanding",
        f"The Task cannot finish while a required result is outstanding: {listed}{more}. Defer on what has not ended, "
        f"and read what is unreceived with get_result or sii_get_experiment.{echo}",
        count=len(found),
        outstanding=[{"id": obstacle.id, "reason": obstacle.reason} for obstacle in named],
    )


def let_proof_arrive(task: Task, turn_id: str | None) -> None:
    """Wait briefly for receipts, since an agent's call can overtake its harness's event. Call with no lock held."""
    turn = Turn.objects.filter(pk=turn_id).select_related("notification").first()
    if turn is None or receipts.may_echo(task):
        return
    told = [item["id"] for item in turn.notification.items if item["whole"]] if turn.notification else []
    sent = Q(target_id__in=told, finished_at__lte=turn.created_at) | Q(pk__in=turn.markers.values("awaited"))
    unproven = receipts.unreceived(task).filter(sent, required=True)
    waiting.until(lambda: not unproven.exists(), PROOF_SECONDS, [task.id])


def _reason(awaited: Awaited) -> str:
    if awaited.finished_at:
        return "unreceived"
    return "unknown" if awaited.status in UNKNOWN or awaited.trouble else "running"
