"""Wait for a verdict: briefly behind a request, or to the end at the console."""

import time
from collections.abc import Callable

from apps.campaigns import status
from apps.campaigns.attempts import advance
from apps.campaigns.models import Attempt, Campaign
from apps.ledger import waiting
from apps.runners.running import supervisor


def is_pending(attempt_id: str) -> bool:
    return Attempt.objects.filter(pk=attempt_id, verdict="").exists()


def wait_briefly(campaign: Campaign, seconds: float, attempt: Attempt | None = None) -> None:
    """Wait until the attempt (by default the pending one) has its verdict and is in the campaign's folder."""
    unfinished = campaign.attempts.filter(due_at__isnull=False)
    if awaited := attempt or unfinished.only("campaign").last():
        waiting.until(lambda: not unfinished.filter(pk=awaited.pk).exists(), seconds, [campaign.id])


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
