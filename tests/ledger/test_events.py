"""Events through a real Redis: to waiting requests, and to the channel layer."""

import asyncio
import threading
from unittest import mock

import pytest
from channels.layers import get_channel_layer

from apps.campaigns import status
from apps.ledger import events, pubsub, waiting
from apps.ledger.models import Duty
from sciencediscovery import settings as production

pytestmark = pytest.mark.django_db


@pytest.fixture
def live(redis, settings, monkeypatch):
    """Events are published at once, by the layer that a server uses, and nothing else ends a wait early."""
    layer = production.CHANNEL_LAYERS["default"]
    hosts = [layer["CONFIG"]["hosts"][0] | {"address": settings.REDIS_URL}]
    settings.CHANNEL_LAYERS = {"default": layer | {"CONFIG": layer["CONFIG"] | {"hosts": hosts}}}
    monkeypatch.setattr(pubsub, "after_commit", lambda send: send())
    monkeypatch.setattr("apps.ledger.queue.load", mock.Mock())
    monkeypatch.setattr(waiting, "RECHECK_SECONDS", 600)
    return redis


def announce(*subjects):
    for subject in subjects:
        events.announce("prj_1", subject, "thing.changed")


def test_a_wait_queries_once_at_first_and_once_for_its_event(live, django_assert_num_queries):
    others = threading.Timer(0.3, announce, ["other"] * 5)
    announced, own = threading.Event(), threading.Timer(1, lambda: (announced.set(), announce("own")))
    with mock.patch("apps.deadlines.MAX_WAIT_SECONDS", 600), django_assert_num_queries(2):

        def is_over():
            if others.ident is None:
                others.start(), own.start()
                return Duty.objects.exists()
            return not Duty.objects.exists() and announced.is_set()

        assert waiting.until(is_over, 600, ["own"])
    own.join()


def test_a_burst_during_a_check_is_not_missed_and_wakes_once(live, monkeypatch):
    checks = []

    def is_over():
        checks.append(None)
        if len(checks) == 1:
            announce(*["own"] * 50)
        return False

    assert not waiting.until(is_over, 3, ["own"])
    assert len(checks) == 3  # at first, after the burst, and when time is up


def test_a_wait_polls_once_redis_has_died(live):
    answers = iter([False, False, False, True])

    def is_over():
        live.kill(), live.wait()
        return next(answers)

    assert waiting.until(is_over, 20, ["own"])


def test_a_lost_event_only_delays_a_wait(live, monkeypatch):
    monkeypatch.setattr(waiting, "RECHECK_SECONDS", 0.2)
    assert waiting.until(iter([False, False, False, True]).__next__, 20, ["own"])


def test_a_stand_in_works_before_each_check_but_not_within_itself(live):
    calls = []

    def step():
        calls.append("step")
        waiting.until(lambda: True, 1, ["inner"])

    with waiting.standing_in(step):
        assert waiting.until(lambda: calls.append("check") or len(calls) == 6, 20, ["own"])
    assert (waiting.until(lambda: True, 0, []), calls) == (True, ["step", "check"] * 3)


def test_a_verdict_wakes_its_wait(live, campaign_driver, monkeypatch):
    attempt, wait = campaign_driver.start().edit(5).submit(), pubsub.Subscription.wait
    heard = []

    def finish_then_listen(subscription, seconds):
        if seconds > 1:
            campaign_driver.finish(attempt)
            heard.append(subscription._pubsub.get_message(timeout=5))
        wait(subscription, min(seconds, 1))

    monkeypatch.setattr(pubsub.Subscription, "wait", finish_then_listen)
    status.wait_briefly(campaign_driver.campaign, 20)
    assert [message["type"] for message in heard] == ["message"]


def test_what_we_publish_arrives_through_the_librarys_own_layer(live, settings):
    async def receive():
        layer = get_channel_layer()
        channel = await layer.new_channel()
        await layer.group_add("own", channel)
        with pubsub._client(settings.REDIS_URL) as client:
            while len(client.pubsub_channels()) < 2:  # the layer does not wait for Redis to confirm
                await asyncio.sleep(0.01)
        announce("own")
        try:
            return await layer.receive(channel)
        finally:
            await layer.flush()

    message = asyncio.run(asyncio.wait_for(receive(), 20))
    assert message == {"type": "changed", "stream": "prj_1", "subject": "own", "kind": "thing.changed"}
