"""Wait for a verdict, and shape the reply. An agent's is shorter, and ties the verdict to its Task."""

from pydantic import Field

from apps.agents.access import task_if_any
from apps.agents.models import Task
from apps.api.calls import Call
from apps.campaigns import status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Assessment
from apps.campaigns.schemas import Status
from apps.schemas import Arguments

WORKLOADS_SHOWN = 8
# Frozen at the start, so an agent is told them once.
SETTINGS = {"session_id", "repo", "include", "exclude", "fixed", "cache_dirs", "commit", "dirty", "round_mode"}
SETTINGS |= {"runner", "runners"}


class StatusForAgent(Status):
    receipt_marker: str | None = None
    with_settings: bool = Field(False, exclude=True)

    def plain(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude=set() if self.with_settings else SETTINGS)


def task_of(call: Call[Arguments]) -> Task | None:
    return task_if_any(call.caller, call.task_id) if call.tool else None


def for_caller(call: Call[Arguments], report: Status) -> Status:
    return StatusForAgent(**dict(report)) if call.tool else report


def wait_for_verdict(
    call: Call[Arguments],
    campaign: Campaign,
    attempt: Attempt | None,
    *,
    is_new: bool = True,
    with_settings: bool = False,
) -> Status:
    """Of an attempt, or else of all that are pending."""
    task = task_of(call)
    piloting = task and any(pilot.task_id == task.id for pilot in campaign.open_pilots())
    if not (piloting and is_new):  # the autopilot's attempt is measured only after its turn has ended
        status.wait_briefly(campaign, call.wait_seconds, attempt)
    report = status.report(campaign, attempt, to=call.caller)
    if not call.tool:
        return report
    reply = StatusForAgent(**dict(report), with_settings=with_settings or not (attempt or report.pending))
    shorten(reply.assessment)
    shown = reply.attempt_id
    if awaited := task.awaited.filter(target_id=shown).first() if task else None:
        if reply.has_outcome():
            from apps.api.handlers.markers import markers_for  # the CLI starts sooner without it

            reply.receipt_marker = markers_for(call)(awaited)
        elif piloting:
            reply.message = "Submitted. End your turn now: it is then measured, and you are woken with the verdict."
        else:
            tool = "defer_task" if call.caller.bounds else "wait"
            reply.message += f" To wait at no cost, call {tool} with the id {shown}."
    return reply


def shorten(assessment: Assessment | None) -> None:
    """A suite may have a thousand workloads. An agent gets those in trouble, and then those that moved most."""
    rows = assessment.metrics if assessment else []
    workloads = [row for row in rows if row.role == "workload"]
    workloads.sort(key=lambda row: (row.guard_state in (None, "held"), -abs(row.change_pct or 0)))
    if assessment and (left_out := workloads[WORKLOADS_SHOWN:]):
        assessment.metrics = [row for row in rows if row.role != "workload"] + workloads[:WORKLOADS_SHOWN]
        assessment.warnings.append(f"{len(left_out)} more workloads are on the campaign's page.")
