"""When a waiting Task wakes, and what it is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class Reason(StrEnum):
    ENDED = "ended"
    CHECK = "check"
    CONDITION_MET = "condition_met"
    QUERY_ERRORS = "query_errors"


@dataclass(frozen=True)
class Watch:
    """Awaited work whose result the agent has not received."""

    target_id: str
    finished: bool = False
    failed: bool = False
    wake_on: str = "any"
    deferral: int | None = None
    check_at: datetime | None = None
    new_trouble: bool = False
    condition_met: bool = False


def news(watches: Sequence[Watch], now: datetime) -> dict[str, Reason]:
    """What to tell the Task, by id. Empty unless something wakes it; then it has all results, urgent or not."""
    unfinished = {watch.deferral for watch in watches if not watch.finished}
    told: dict[str, Reason] = {}
    wakes = False
    for watch in watches:
        wakes |= watch.condition_met
        if watch.finished:
            told[watch.target_id] = Reason.ENDED
            first_failure = watch.wake_on == "first_failure" and watch.failed
            wakes |= watch.wake_on == "any" or first_failure or watch.deferral not in unfinished
        elif watch.condition_met and not watch.new_trouble:
            told[watch.target_id] = Reason.CONDITION_MET
        elif watch.new_trouble or (watch.check_at and watch.check_at <= now):
            told[watch.target_id] = Reason.QUERY_ERRORS if watch.new_trouble else Reason.CHECK
            wakes = True
    return told if wakes else {}


def next_check(watches: Sequence[Watch]) -> datetime | None:
    return min((watch.check_at for watch in watches if watch.check_at and not watch.finished), default=None)
