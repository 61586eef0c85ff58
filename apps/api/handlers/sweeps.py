from apps.agents.models import Task
from apps.agents.waking import results
from apps.api.calls import Call, Page
from apps.api.handlers.markers import markers_for
from apps.api.operations import sweeps as ops
from apps.schemas import Arguments
from apps.sweeps import access
from apps.sweeps.lifecycle import start, status, stop
from apps.sweeps.models import Sweep
from apps.sweeps.schemas import SweepForAgent, SweepRecord, SweepReport


def start_sweep(call: Call[ops.StartSweep]) -> SweepReport:
    return status.report(start.start_by_hand(call.caller, call.arguments))


def start_sweep_under_task(call: Call[ops.StartSweepUnderTask], task: Task) -> SweepForAgent:
    return _for_agent(call, start.start(call.caller, task, call.arguments))


def list_sweeps(call: Call[ops.ListSweeps]) -> Page[SweepRecord]:
    return Page(access.find_sweeps(call.caller, **call.arguments.model_dump()), status.record)


def get_sweep(call: Call[ops.GetSweep], sweep: Sweep) -> SweepReport | SweepForAgent:
    return _for_agent(call, sweep) if call.tool else status.report(sweep)


def cancel_sweep(call: Call[ops.CancelSweep], sweep: Sweep) -> SweepReport | SweepForAgent:
    stop.cancel(call.caller, sweep)
    return _for_agent(call, sweep) if call.tool else status.report(sweep)


def _for_agent(call: Call[Arguments], sweep: Sweep) -> SweepForAgent:
    result = results.read(sweep.task.awaited.get(target_id=sweep.id), markers_for(call))
    is_ours = sweep.task.profile_id is not None
    if result.ended:
        message = "It has ended." if is_ours else "It has ended. Pass receipt_marker to finish_task."
    else:
        wait = "sii_defer_task with its id and end your turn" if is_ours else "wait for its id"
        doing = "starts no more trials" if sweep.ending else "runs its trials"
        message = f"The server {doing}. You can work on, or {wait}."
    return SweepForAgent(**result.model_dump(exclude={"ended"}), message=message)
