"""A Project's CPU and GPU hours: the resources that it created, and its plain commands that asked for some."""

import dataclasses
import heapq
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any, Self

from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone
from pydantic import Field

from apps.experiments.models import Resource
from apps.experiments.rules.outcome import Status
from apps.runners.models import Step
from apps.schemas import Document
from apps.web.spreadsheets import as_csv

MAX_LISTED = 20


@dataclasses.dataclass(frozen=True, slots=True)
class Use:
    id: str
    platform: str
    kind: str
    name: str
    user: str
    cpus: float | None
    gpus: float | None
    started_at: datetime
    ended_at: datetime | None
    hours: float | None  # of an array, the sum over its elements

    @property
    def cpu_hours(self) -> float | None:
        return None if self.cpus is None or self.hours is None else self.cpus * self.hours

    @property
    def gpu_hours(self) -> float | None:
        return None if self.gpus is None or self.hours is None else self.gpus * self.hours

    def share(self, start: datetime, end: datetime, now: datetime) -> float:
        """The fraction of this run that lies between two moments."""
        last = self.ended_at or now
        if last <= self.started_at:
            return float(start <= self.started_at < end)
        return max(0.0, (min(last, end) - max(self.started_at, start)) / (last - self.started_at))


class Total(Document):
    name: str
    count: int = 0
    cpu_hours: float = 0
    gpu_hours: float = 0

    def add(self, use: Use, share: float = 1) -> None:
        self.count += 1
        self.cpu_hours += (use.cpu_hours or 0) * share
        self.gpu_hours += (use.gpu_hours or 0) * share


class Summary(Document):
    days: int | None
    count: int
    cpu_hours: float
    gpu_hours: float
    unsized: int = Field(description="Runs whose size or time is not known. They add nothing to the hours.")
    by_platform: list[Total]
    by_user: list[Total]
    by_day: list[Total] = Field(description="Those days on which something ran, in the server's time zone.")

    @classmethod
    def of(cls, project_id: str, days: int | None) -> Self:
        whole, unsized, now = Total(name=""), 0, timezone.now()
        parts: dict[str, dict[str, Total]] = {"by_platform": {}, "by_user": {}, "by_day": {}}
        for use in uses(project_id, days):
            whole.add(use)
            unsized += use.cpu_hours is None and use.gpu_hours is None
            shares = [("by_platform", use.platform, 1.0), ("by_user", use.user, 1.0)]
            shares += [("by_day", day.isoformat(), share) for day, share in _days_of(use, now)]
            for part, name, share in shares:
                (parts[part].get(name) or parts[part].setdefault(name, Total(name=name))).add(use, share)
        listed: dict[str, Any] = {part: [totals[name] for name in sorted(totals)] for part, totals in parts.items()}
        return cls(days=days, unsized=unsized, **whole.model_dump(exclude={"name"}), **listed)

    def figure(self, field: str, tone: str) -> dict[str, Any] | None:
        if not getattr(self, field):
            return None
        days, hours = [day.name for day in self.by_day], [round(getattr(day, field), 4) for day in self.by_day]
        today = timezone.localdate()
        first = (
            today - timedelta(self.days - 1) if self.days else min(date.fromisoformat(days[0]), today - timedelta(6))
        )
        span = [f"{first - timedelta(1)} 12:00", f"{today} 12:00"]
        bars = {"type": "bar", "meta": tone, "x": days, "y": hours, "hoverinfo": "x+y", "width": 0.8 * 86_400_000}
        return {"data": [bars], "layout": {"xaxis": {"type": "date", "range": span, "tickformat": "%b %-d"}}}


def records(project_id: str) -> QuerySet[Resource]:
    return Resource.objects.filter(project=project_id, args__isnull=False).exclude(status=Status.REJECTED)


def gpu_hours(project_id: str) -> float:
    ended = Resource.objects.filter(project=project_id).aggregate(hours=Sum("final_gpu_hours", default=0))
    others = _all(project_id, Q(final_gpu_hours=None, gpus__gt=0), Q(execution__block__gpus__gt=0))
    return float(ended["hours"]) + sum(use.gpu_hours or 0 for use in others)


def uses(project_id: str, days: int | None) -> Iterator[Use]:
    """The runs of the last `days`, or all. A run that began earlier counts only from the first day on."""
    sized = Q(execution__block__gpus__gt=0) | Q(execution__block__cpus__gt=0)
    if days is None:
        yield from _all(project_id, Q(), sized)
        return
    start, now = _midnight(timezone.localdate() - timedelta(days - 1)), timezone.now()
    for use in _all(project_id, Q(ended_at=None) | Q(ended_at__gte=start), sized & Q(execution__ended_at__gte=start)):
        if use.started_at < start:
            share = use.share(start, max(now, use.ended_at or now), now)
            use = dataclasses.replace(use, started_at=start, hours=use.hours and use.hours * share)
        yield use


def largest(project_id: str, days: int | None) -> list[Use]:
    return heapq.nlargest(MAX_LISTED, uses(project_id, days), key=lambda use: (use.gpu_hours or 0, use.cpu_hours or 0))


def csv(project_id: str, days: int | None) -> str:
    """The runs as CSV. An unknown value is an empty cell."""
    columns = [*(field.name for field in dataclasses.fields(Use)), "cpu_hours", "gpu_hours"]
    return as_csv(columns, ([_cell(getattr(use, name)) for name in columns] for use in uses(project_id, days)))


def _all(project_id: str, resources: Q, commands: Q) -> Iterator[Use]:
    ran = Q(started_at__isnull=False) | Q(earlier_seconds__gt=0) | Q(status__in=(Status.SUCCEEDED, Status.FAILED))
    named = {"platform": F("account__platform"), "user": F("task__created_by__username")}
    rows = records(project_id).filter(ran, resources).annotate(**named, start=Coalesce("started_at", "created_at"))
    for row in rows.defer("args", "memo", "detail").order_by("start").iterator():
        facts = {name: getattr(row, name) for name in ("id", "platform", "kind", "name", "user", "cpus", "gpus")}
        yield Use(**facts, started_at=row.start, ended_at=row.ended_at, hours=row.hours_used)
    steps = Step.objects.filter(commands, execution__stream=project_id, execution__id__startswith="cmd_")
    for step in steps.select_related("execution").order_by("started_at").iterator():
        job, end = step.execution.block, step.started_at + timedelta(seconds=step.seconds)
        what = (step.execution_id, "runner", "command", job["argv"][0][:200], "")
        yield Use(*what, job["cpus"], job["gpus"], step.started_at, end, step.seconds / 3600)


def _days_of(use: Use, now: datetime) -> Iterator[tuple[date, float]]:
    first, last = timezone.localdate(use.started_at), timezone.localdate(use.ended_at or now)
    for day in (first + timedelta(number) for number in range(max((last - first).days, 0) + 1)):
        yield day, 1 if last <= first else use.share(_midnight(day), _midnight(day + timedelta(1)), now)


def _midnight(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time()))


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return round(value, 6) if isinstance(value, float) else value
