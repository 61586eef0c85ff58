"""Wait for any mix of experiments, sweeps, campaign attempts and Tasks, as `sciencediscovery wait` does."""

from apps.accounts.users import Caller
from apps.agents.access import visible_tasks
from apps.agents.models import Awaited, Task
from apps.agents.schemas import Result
from apps.agents.waking import conditions, results
from apps.api.calls import Call
from apps.api.operations import waiting as ops
from apps.campaigns.access import visible_campaigns
from apps.campaigns.models import Attempt
from apps.errors import NotFound
from apps.experiments.access import visible_experiments
from apps.ledger import waiting
from apps.schemas import Document
from apps.sweeps.access import find_sweeps


class Outcomes(Document):
    done: bool
    results: list[Result]
    pending: list[str]


def wait(call: Call[ops.Wait]) -> Outcomes:
    caller, wanted = call.caller, call.arguments
    ids, pending = list(dict.fromkeys(wanted.ids)), set[str]()
    # An agent that we did not start waits here for its wake_when too.
    own = visible_tasks(caller).filter(profile=None, **({} if caller.at_console else {"created_by": caller.user}))
    alerted = Awaited.objects.filter(target_id__in=ids, met_untold__gt=0, task__in=own).select_related("task")

    def is_over() -> bool:
        nonlocal pending
        pending = _pending(caller, ids)
        return alerted.exists() or (len(pending) < len(ids) if wanted.any else not pending)

    campaigns = Attempt.objects.filter(pk__in=ids).values_list("campaign", flat=True)  # the subject of their events
    done = waiting.until(is_over, wanted.wait_seconds, {*ids, *campaigns})
    met = {row.target_id: row for row in alerted}
    found = [_result(caller, target_id) for target_id in ids if target_id in met or target_id not in pending]
    for row in met.values():
        conditions.mark_told(row.task, row.target_id, len(row.met))
    unfinished = [target_id for target_id in ids if target_id in pending]
    return Outcomes(done=done or bool(met), results=found, pending=unfinished)


def _pending(caller: Caller, ids: list[str]) -> set[str]:
    """A Task that needs a person is not waited for in silence, and neither is an experiment that is lost."""
    tasks = visible_tasks(caller).filter(pk__in=ids).values_list("pk", "state", "attention_code")
    attempts = Attempt.objects.filter(pk__in=ids, campaign__in=visible_campaigns(caller)).values_list("pk", "due_at")
    experiments = visible_experiments(caller).filter(pk__in=ids).values_list("pk", "ended_at", "resource__due_at")
    sweeps = find_sweeps(caller).filter(pk__in=ids).values_list("pk", "ended_at", "needs_person")
    known = {
        **{pk: bool(at) or needs_person for pk, at, needs_person in sweeps},
        **{pk: state in Task.ENDED or bool(code) for pk, state, code in tasks},
        **{pk: due is None for pk, due in attempts},
        **{pk: bool(at) or due is None for pk, at, due in experiments},
    }
    if missing := [target_id for target_id in ids if target_id not in known]:
        raise NotFound("result_not_found", f"No experiment, sweep, attempt or Task has the id {missing[0]!r}.")
    return {target_id for target_id, over in known.items() if not over}


def _result(caller: Caller, target_id: str) -> Result:
    awaited = Awaited.objects.filter(target_id=target_id).first()
    if awaited and (awaited.finished_at or target_id.startswith(("exp_", "swp_"))):
        return results.read(awaited, results.for_reader(caller))
    if task := Task.objects.filter(pk=target_id).first():
        facts = {"title": task.title, "summary": task.summary, "attention": task.attention}
        return Result(id=target_id, ended=task.has_ended, status=task.state, facts=facts)
    attempt = Attempt.objects.get(pk=target_id)
    return Result(id=target_id, ended=True, status=attempt.verdict, facts={"campaign_id": attempt.campaign_id})
