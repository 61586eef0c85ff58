"""Wait for a verdict to the end, at the console."""

import time
from collections.abc import Callable

from apps.campaigns import status
from apps.campaigns.attempts import advance
from apps.campaigns.models import Attempt, Campaign
from apps.runners.running import supervisor


def is_pending(attempt_id: str) -> bool:
    return Attempt.objects.filter(pk=attempt_id, verdict="").exists()


def see_through(attempt_id: str, tick: Callable[[], object] = lambda: None) -> None:
    """Wait for an attempt's verdict. While no server is up, this process advances the attempt itself."""
    while is_pending(attempt_id):
        if not supervisor.is_running():
            with advance.holding(attempt_id) as lease:
                while lease and lease.row.exists():
                    advance.step(attempt_id, lease)
                    tick()
                    time.sleep(0.1)
            if not is_pending(attempt_id):
                break
        tick()
        time.sleep(0.1)
    for campaign in Campaign.objects.filter(attempts=attempt_id, attempts__due_at__isnull=False):
        status.write_folder(campaign)  # the process that settled it has not written the folder yet, or died
