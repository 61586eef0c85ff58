"""Whole logs: what is kept, reading it at each entry point, and its removal."""

import os
import time
from datetime import timedelta
from unittest import mock

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from apps.accounts import tokens
from apps.experiments.lifecycle import feeds, follow
from apps.experiments.logs import copying, reading
from apps.experiments.models import LogPiece, Resource
from apps.ledger import evidence
from apps.runners.daemon.execution import job_log
from apps.runners.daemon.processes import redraws
from apps.runners.models import Execution
from apps.runners.running import logs
from sciencediscovery.upkeep.clean import clean

BARS = r"""
for epoch in 0 1 2; do
  printf '\r%s/1500 [##############################] 00:01<00:02, 9.5it/s' $(seq 1500) >&2
  printf '\nepoch %s \033[31mloss\033[0m=0.9\n' $epoch
done
"""


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def test_every_line_under_a_progress_bar_is_kept(agent, cli):
    experiment_id = agent.ended(agent.shell(BARS))["experiment"]["id"]
    bar = "1500/1500 [##############################] 00:01<00:02, 9.5it/s"
    expected = "".join(f"{bar}\nepoch {epoch} loss=0.9\n" for epoch in range(3))
    assert cli.run("experiment", "logs", experiment_id)["text"] == expected
    assert cli.text("experiment", "logs", experiment_id, "--all") == expected


@given(st.lists(st.lists(st.sampled_from([b"a", b"bc", b"\r", b"\n"])).map(b"".join)))
def test_collapsing_shows_the_same_however_the_output_is_cut(chunks):
    kept, rest = b"", b""
    for chunk in chunks:
        lines, rest = redraws.collapse(rest + chunk, 1000)
        kept += lines
    assert (logs.readable(kept + rest), b"\r" in kept) == (logs.readable(b"".join(chunks)), False)


def test_nested_bars_leave_no_line_for_each_redraw():
    output = b"\router 0" + b"\n\rinner\x1b[A" * 50 + b"\router 1\n"
    assert redraws.collapse(output, 1000) == (b"outer 0\nouter 1\n", b"")


def test_a_runner_keeps_a_log_up_to_its_limit_and_then_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(job_log, "MAX_LOG_BYTES", 10)
    monkeypatch.setattr(job_log, "SEGMENT", 20)
    log = job_log.JobLog(str(tmp_path), whole=True)
    for chunk in (b"0123456\n", b"x" * 40_000 + b"\n", b"last\n\r10 of 100", b"\r99"):
        log.add(chunk)
    assert job_log.tail(str(tmp_path), 10) == b"x\nlast\n\r99"
    log.finish()
    start, _, end = (tmp_path / "output").read_bytes().partition(b"\n[7239 bytes left out]\n")
    assert (start, len(end), end[-10:]) == (b"0123456\nxx", 2**15, b"x\nlast\n\r99")


def test_a_long_log_is_read_whole_by_range_and_by_search(agent, cli, api, client, monkeypatch):
    monkeypatch.setattr(feeds, "READ_BYTES", 100_000)
    experiment_id = agent.ended(agent.shell("seq 50000; printf end"))["experiment"]["id"]
    agent.fake_agents.follow()
    whole = numbers(1, 50_000) + "end\n"
    assert sum(piece.content.size for piece in LogPiece.objects.all()) < len(whole) / 2
    client.force_login(user := agent.fake_agents.caller.user)
    link = f"/experiments/{experiment_id}/log/all"
    assert link in client.get(f"/experiments/{experiment_id}").text
    download = client.get(link)
    assert (b"".join(download).decode(), int(download["Content-Length"])) == (whole, len(whole))
    assert (
        cli.on_laptop(user).text("experiment", "logs", experiment_id, "--follow") == numbers(49_982, 50_000) + "end\n"
    )
    assert cli.run("experiment", "logs", experiment_id, "--all", "--json") == {"text": whole}

    def read(**wanted):
        return agent("sii_read_log", experiment_id=experiment_id, **wanted)

    border = LogPiece.objects.first().end
    assert read(start=border - 1, lines=4)["text"] == numbers(border - 1, border + 2)
    assert [read(start=-2)[key] for key in ("text", "total_lines", "growing")] == ["50000\nend\n", 50_001, False]
    assert (first := read())["text"] == numbers(1, first["next_line"] - 1)
    assert 7900 < len(first["text"]) <= 8000
    found = read(grep="^[14]0{4}$|(?i:END)", lines=2)
    assert (found["text"], found["next_line"]) == ("10000: 10000\n40000: 40000\n", 50_001)
    assert (read(grep=r"1\s2")["text"], read(grep="^", start=-1)["text"]) == ("", "50001: end\n")
    assert "missing )" in read(grep="(")["error"]
    assert "counts from 1" in api.get(f"/api/experiments/{experiment_id}/log/lines?start=0").json()["error"]
    monkeypatch.setattr(reading, "SEARCH_SECONDS", -1)
    assert read(grep="end")["next_line"] == border + 1
    assert cli.text("experiment", "logs", experiment_id, "--grep", "^(7|end)$") == "7: 7\n50001: end\n"


def test_following_prints_each_line_once_until_the_job_ends(agent, held_job, cli, monkeypatch):
    job, secret = held_job(agent), tokens.issue(agent.fake_agents.caller.user)[1]
    job.say("one\ntw")
    with mock.patch.object(feeds, "announce", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        job.say(f"o {secret}\n")
    steps = iter([agent.fake_agents.follow, lambda: job.say("x" * 9000 + "\n"), job.end])
    monkeypatch.setattr("apps.ledger.waiting.until", lambda is_over, *_: next(steps)() or is_over())
    printed = cli.on_laptop(agent.fake_agents.caller.user).text("experiment", "logs", job.id, "--follow")
    assert printed == f"one\ntwo [masked]\n{'x' * 9000}\n"
    assert agent("sii_read_log", experiment_id=job.id, start=3)["text"].endswith("x [1,000 more characters]\n")


def test_a_log_that_is_slow_to_copy_holds_no_result_back_and_stops_at_the_limit(agent, cli, monkeypatch):
    monkeypatch.setattr(feeds, "READ_BYTES", 2000)
    monkeypatch.setattr(follow, "TURN_SECONDS", -1)
    monkeypatch.setattr(copying, "MAX_BYTES", 4500)
    which = {"experiment_id": agent.ended(agent.shell("seq 5000"))["experiment"]["id"]}
    assert agent("sii_read_log", **which)["catching_up"]
    text = cli.text("experiment", "logs", *which.values(), "--all")
    assert (text.startswith(numbers(1, 1000)), text.endswith("The rest is left out.]\n")) == (True, True)
    assert not agent("sii_read_log", **which)["growing"]


def test_a_platform_with_no_whole_log_gives_its_end_and_says_so(agent):
    reply = agent("sii_read_log", experiment_id=agent.toy("a")["experiment"]["id"], grep="^log of")
    assert (reply["text"][:11], reply["growing"], "No whole log" in reply["note"]) == ("1: log of a", False, True)


def test_clean_removes_expired_logs_here_and_on_the_runner(agent, home, settings):
    scripts = {"old": "seq 30000", "old twin": "seq 20000", "new twin": "seq 20000"}
    ids = {name: agent.ended(agent.shell(script, name))["experiment"]["id"] for name, script in scripts.items()}
    agent.fake_agents.follow()
    old, then = Resource.objects.filter(run_id__startswith="old"), timezone.now() - timedelta(days=10)
    old.update(ended_at=then), Execution.objects.filter(pk__in=old).update(ended_at=then)
    for path in evidence.files():
        os.utime(path, (0, time.time() - 10 * 86400))
    files = set(evidence.files())

    def removed(days, **options):
        settings.LOG_DAYS = days
        return sorted(one.kind for one in clean(timedelta(days=30), **{"dry_run": False} | options).removed)

    assert removed(0) == removed(11) == []
    assert removed(9, dry_run=True) == removed(9) == ["execution", "execution", "log", "log"]
    assert (len(files - set(evidence.files())), len(list(home.glob("runner/executions/*/output")))) == (1, 1)
    gone, kept = (
        agent("sii_read_log", experiment_id=ids[name], grep="^(1|15000|30000)$") for name in ("old", "new twin")
    )
    assert (kept["text"], kept["note"]) == ("1: 1\n15000: 15000\n", None)
    assert ([line.split()[1] for line in gone["text"].splitlines()], "removed" in gone["note"]) == (
        ["1", "30000"],
        True,
    )
