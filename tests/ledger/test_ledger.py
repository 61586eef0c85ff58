import io
import itertools
import socket
import types
from datetime import timedelta

import pytest
from django.utils import timezone

from apps import memo
from apps.errors import Conflict
from apps.ledger import events, evidence, leases, queue, requests
from apps.ledger.models import Duty, Evidence
from sciencediscovery import beat
from sciencediscovery.tasks import reconcile


def test_a_request_gives_one_receipt_and_a_failure_uses_up_nothing(db):
    with pytest.raises(ZeroDivisionError):
        requests.once("scope", "id", {"a": 1}, lambda: 1 / 0)
    assert requests.replay("scope", "id", {"a": 1}) is None
    assert requests.once("scope", "id", {"a": 1, "b": 2}, lambda: {"n": 1}) == {"n": 1}
    assert requests.once("scope", "id", {"b": 2, "a": 1}, lambda: {"n": 2}) == {"n": 1}
    assert requests.once("other", "id", {}, lambda: {"n": 3}) == {"n": 3}
    with pytest.raises(Conflict, match="other arguments"):
        requests.once("scope", "id", {"a": 2}, dict)


def test_evidence_is_stored_once_and_checked_when_read(home):
    sha256 = evidence.store(b"bytes")
    with evidence.batch() as batch:
        assert batch.add(io.BytesIO(b"bytes")) == (sha256, 5)
    (stored,) = (home / "evidence").glob("*/*")
    assert (evidence.read(sha256), Evidence.objects.get().size) == (b"bytes", 5)
    stored.write_bytes(b"other")
    with pytest.raises(Conflict, match="no longer matches"):
        evidence.read(sha256)
    stored.unlink()
    with pytest.raises(Conflict, match="missing"):
        evidence.read(sha256)


@pytest.mark.parametrize(
    ("holder", "seconds", "free"),
    [
        ("elsewhere:1", 10, False),
        ("elsewhere:1", -1, True),
        (f"{socket.gethostname()}:1", 10, False),
        (f"{socket.gethostname()}:99999999", 10, True),
    ],
    ids=["live", "expired", "live-here", "dead-here"],
)
def test_a_lease_is_taken_over_only_from_the_expired_or_the_dead(db, holder, seconds, free):
    Duty.objects.create(name="d", lease_holder=holder, lease_until=timezone.now() + timedelta(seconds=seconds))
    with leases.hold(Duty.objects.filter(name="d")) as lease:
        assert (lease is not None) == free
        assert leases.is_held(Duty.objects.get())
    assert (Duty.objects.get().fence, leases.is_held(Duty.objects.get())) == (int(free), not free)


def test_a_replaced_holder_can_neither_write_nor_release(db):
    row = Duty.objects.filter(pk=Duty.objects.create(name="d").pk)
    with leases.hold(row) as old:
        row.update(fence=2, lease_holder="elsewhere:1")
        with pytest.raises(leases.LeaseLost):
            old.update(lease_holder="old")
    assert row.get().lease_holder == "elsewhere:1"


def test_every_scan_runs_through_the_reconcilers_task(home, settings):
    for entry in settings.CELERY_BEAT_SCHEDULE.values():
        assert entry["task"] == reconcile.name
        reconcile(*entry["args"])
    assert reconcile("no.such.scan") is None  # a message can name only a scan


def test_beat_rests_while_the_lab_is_quiet_and_wakes_at_an_event_or_for_work(agent, fake_agents, monkeypatch):
    now, sent = [1000.0], []
    clock = types.SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr(beat, "time", clock), monkeypatch.setattr(events, "time", clock)
    monkeypatch.setattr("celery.beat.Scheduler.tick", lambda scheduler: sent.append(now[0]) or 1)
    scheduler = beat.Scheduler(queue.load(), lazy=True)

    def rounds_in(seconds):
        sent.clear()
        for _ in range(seconds):
            now[0] += 1
            scheduler.tick()
        return len(sent)

    assert (rounds_in(60), rounds_in(10) < 10, rounds_in(90)) == (60, True, 3)
    agent("sii_submit_experiment", args=["true"], request_id="r")
    assert rounds_in(200) == 200  # long after its events, since nobody has collected it


def test_a_read_is_kept_only_within_a_pass_and_for_a_second(monkeypatch):
    now, counter = [0], itertools.count()
    monkeypatch.setattr(memo, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    read = memo.in_a_pass(lambda key: next(counter))
    with memo.one_pass():
        assert [read("a"), read("a"), read("b")] == [0, 0, 1]
        now[0] = 2
        assert [read("a"), read("a")] == [2, 2]
    assert [read("a"), read("a")] == [3, 4]
