from datetime import timedelta

from celery import Celery
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from apps.agents.models import Notification
from apps.experiments.models import Resource

SCRAPER = {"Accept": "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3"}


def scrape(api):
    reply = api.get("/metrics", headers=SCRAPER)
    assert reply["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = (one for family in text_string_to_metric_families(reply.text) for one in family.samples)
    return {" ".join([s.name.removeprefix("sciencediscovery_"), *s.labels.values()]): s.value for s in samples}


def test_lag_and_undelivered_news_follow_the_database(api, fake_agents):
    task = fake_agents.task()
    fake_agents.turn(task, lambda agent: agent.defer(agent.submit("a")))
    Resource.objects.update(due_at=timezone.now() + timedelta(hours=1))
    assert scrape(api).items() >= {"poll_lag_seconds toy": 0, "notifications_undelivered": 0}.items()
    Resource.objects.update(due_at=timezone.now() - timedelta(hours=1), failures=1)
    late = scrape(api)
    assert (late["poll_lag_seconds toy"] // 3600, late["polls_failing toy"]) == (1, 1)

    fake_agents.end("a")
    fake_agents.turn(task, hears=False)
    Notification.objects.update(created_at=timezone.now() - timedelta(hours=2))
    unheard = scrape(api)
    assert (unheard["notifications_undelivered"], unheard["notification_age_seconds"] // 3600) == (1, 2)
    assert (unheard["poll_lag_seconds toy"], unheard["polls_failing toy"]) == (0, 0)
    fake_agents.pass_time(hours=1)
    fake_agents.turn(task)
    assert scrape(api).items() >= {"notifications_undelivered": 0, "notification_age_seconds": 0}.items()


def test_queue_depth_is_what_celery_sent_and_unknown_without_redis(api, redis, settings):
    with Celery(broker=settings.REDIS_URL.replace("unix:", "redis+socket:"), set_as_current=False) as app:
        for queue in ("measure", "measure", "default"):
            app.send_task("any", queue=queue)
    depths = {"queue_depth default": 1, "queue_depth measure": 2, "queue_depth turns": 0, "redis_up": 1}
    assert scrape(api).items() >= depths.items()
    redis.terminate(), redis.wait()
    without = scrape(api)
    assert (without["redis_up"], without.keys() & depths.keys()) == (0, {"redis_up"})
