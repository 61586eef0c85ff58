"""Wait for a verdict: briefly behind a request, or to the end at the console."""

import time
from collections.abc import Callable

from apps.campaigns import advance
from apps.campaigns.models import Attempt, Campaign
from apps.ledger import waiting
from apps.runners import supervise


def is_pending(attempt_id: str) -> bool:
    return Attempt.objects.filter(pk=attempt_id, verdict="").exists()


def wait_briefly(campaign: Campaign, seconds: float, attempt: Attempt | None = None) -> None:
    """For the attempt, or else for whichever is pending."""
    if awaited := attempt or campaign.pending():
        waiting.until(lambda: not is_pending(awaited.id), seconds, [campaign.id])


def see_through(attempt_id: str, tick: Callable[[], object] = lambda: None) -> None:
    """Leave the work to the server while one is up, and otherwise do it here."""
    while is_pending(attempt_id):
        if not supervise.is_running():
            with advance.holding(attempt_id) as lease:
                while lease and lease.row.exists():
                    advance.step(attempt_id, lease)
                    tick()
                    time.sleep(0.1)
            if not is_pending(attempt_id):
                return
        tick()
        time.sleep(0.1)
