from types import SimpleNamespace

from apps import patience


def test_what_a_call_did_first_is_taken_off_its_wait(monkeypatch):
    monkeypatch.setattr(patience, "time", SimpleNamespace(monotonic=iter([100, 115, 115, 200]).__next__))
    with patience.one_call():
        assert [patience.deadline(20), patience.deadline(2)] == [120, 117]
    assert patience.deadline(999) == 220
