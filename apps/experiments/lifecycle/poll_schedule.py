"""When resources are polled. All of one account fall due together, so that one call serves them."""

import math
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

MAX_BACK_OFF_SECONDS = 300
_SPREAD = 0.618  # the golden ratio spreads the polls of any number of accounts evenly across a period


def period() -> float:
    return float(settings.SII_REFRESH_MS) / 1000


def upcoming(account_id: int, failures: int = 0) -> datetime:
    """The time of the account's next poll. Each failure in a row doubles the number of periods until then."""
    periods = max(1, min(2 ** min(max(failures - 1, 0), 20), math.floor(MAX_BACK_OFF_SECONDS / period())))
    phase = account_id * _SPREAD % 1 * period()
    begun = math.floor((timezone.now().timestamp() - phase + 0.001) / period())
    return datetime.fromtimestamp((begun + periods) * period() + phase, UTC)
