"""Prometheus metrics. They are read from the database and Redis at each scrape, so every web process gives the same."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, cast

from django.conf import settings
from django.db.models import Count, Min
from django.http import HttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from redis import Redis, RedisError
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.accounts.users import caller_of, require_staff
from apps.agents.models import Notification, Task
from apps.experiments.models import Account, Resource
from apps.projects.models import WebhookCall
from apps.runners.models import Execution
from apps.runners.running import supervisor


class Lab(Collector):
    def collect(self) -> Iterator[Metric]:
        depths = _queue_depths()
        yield _gauge("redis_up", "Whether Redis answered.", depths is not None)
        yield _gauge("supervisor_up", "Whether a supervisor holds its lease.", supervisor.is_running())
        yield _by("queue", "queue_depth", "Messages that no worker has taken.", depths or {})
        yield _gauge("tasks_queued", "Tasks that wait for a model slot.", Task.objects.exclude(queued_at=None).count())
        live = Execution.objects.filter(state__in=Execution.LIVE).values_list("state").annotate(Count("id"))
        yield _by("state", "executions", "Live Executions.", dict.fromkeys(Execution.LIVE, 0) | dict(live))

        platforms = dict.fromkeys(Account.objects.values_list("platform", flat=True), 0)
        watched = Resource.objects.exclude(due_at=None).order_by().values_list("account__platform")
        lags = {platform: _age(due_at) for platform, due_at in watched.annotate(Min("due_at"))}
        yield _by("platform", "poll_lag_seconds", "How far the most overdue query is behind.", {**platforms, **lags})
        failing = dict(watched.filter(failures__gt=0).annotate(Count("id")))
        yield _by("platform", "polls_failing", "Jobs whose last query failed.", {**platforms, **failing})

        pending = Notification.objects.filter(state=Notification.State.PENDING)
        news = pending.aggregate(count=Count("id"), oldest=Min("created_at"))
        yield _gauge("notifications_undelivered", "Notifications that have no receipt yet.", news["count"])
        yield _gauge("notification_age_seconds", "The age of the oldest of those.", _age(news["oldest"]))
        calls = WebhookCall.objects.exclude(due_at=None).count()
        yield _gauge("webhook_calls_undelivered", "Webhook calls that will be tried, or tried again.", calls)


class Metrics(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """Ignore the Accept header. A scraper accepts no JSON, and only refusals are sent as JSON."""
        return super().perform_content_negotiation(request, force=True)

    @extend_schema(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        require_staff(caller_of(request), "read the metrics")
        return HttpResponse(generate_latest(Lab()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


def _queue_depths() -> dict[str, int] | None:
    queues = [settings.CELERY_TASK_DEFAULT_QUEUE, *(route["queue"] for route in settings.CELERY_TASK_ROUTES.values())]
    try:
        with Redis.from_url(settings.REDIS_URL, socket_connect_timeout=2, socket_timeout=2, retry=None) as redis:
            return {queue: cast(int, redis.llen(queue)) for queue in queues}
    except RedisError:
        return None


def _age(moment: datetime | None) -> float:
    return max(0, (timezone.now() - moment).total_seconds()) if moment else 0


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"sciencediscovery_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"sciencediscovery_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
