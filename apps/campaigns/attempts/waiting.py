"""Wait for a verdict to the end, at the console."""

import contextlib
import time
from collections.abc import Callable

from apps.campaigns import status
from apps.campaigns.attempts import advance, blocks
from apps.campaigns.models import Attempt, Campaign
from apps.ledger import leases
from apps.runners import transport
from apps.runners.machines.health import Unreachable
from apps.runners.models import Execution
from apps.runners.running import supervisor

PAUSE_SECONDS = 0.2


def see_through(attempt: Attempt, tick: Callable[[], object] = lambda: None) -> None:
    """Wait for an attempt's verdict.

    While no server is up, this process advances the attempt itself, and the others of its campaign that nothing else
    drives, since it may be queued behind them.
    """
    pending, held = attempt.campaign.pending().values_list("pk", flat=True), dict[str, leases.Lease]()
    with contextlib.ExitStack() as stack:
        while attempt.pk in (ids := list(pending.all())):
            for other in () if held.keys() >= {*ids} or supervisor.is_running() else {*ids} - held.keys():
                if lease := stack.enter_context(advance.holding(other)):
                    held[other] = lease
            for mine in (one for one in ids if one in held):
                try:
                    advance.step(mine, held[mine])
                except leases.LeaseLost:
                    del held[mine]
            if pending.filter(pk=attempt.pk).exists():
                tick()
                _pause(attempt, is_driven_here=attempt.pk in held)
    for campaign in Campaign.objects.filter(attempts=attempt.pk, attempts__due_at__isnull=False):
        status.write_folder(campaign)  # the process that settled it has not written the folder yet, or died


def _pause(attempt: Attempt, *, is_driven_here: bool) -> None:
    """Sleep briefly, or until the attempt's block ends."""
    block = blocks.executions_of(attempt).only("runner", "state").last() if is_driven_here else None
    if block and block.state in (Execution.State.QUEUED, Execution.State.RUNNING):
        with contextlib.suppress(Unreachable, OSError):
            transport.connect(block.runner).wait(block.id, PAUSE_SECONDS)
            return
    time.sleep(PAUSE_SECONDS / 2)
