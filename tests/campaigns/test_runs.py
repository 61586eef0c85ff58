"""Single comparisons, and the hand-run campaigns that are kept from them."""

import sys

import pytest

from apps.campaigns.arguments import RoundArguments, RunArguments
from apps.campaigns.attempts import compare
from apps.campaigns.attempts.submit import submit_round
from apps.campaigns.reports import report
from apps.campaigns.storage import hand_run
from apps.campaigns.storage.verify import verify
from apps.errors import Refusal
from apps.projects import organise
from tests import sample
from tests.lab import Lab

SCORE = "import json, sys; json.dump({'score': float(sys.argv[1]), 'passed': False}, open(sys.argv[2], 'w'))"


def flags(candidate, **more):
    commands = {
        side: f"{{python}} -S score.py {n} {{result}}" for side, n in (("baseline", 10), ("candidate", candidate))
    }
    given = {f"{side}_command": command for side, command in commands.items()}
    return {**given, "python": sys.executable, "metric_key": "score", "direction": "minimize", "repetitions": 1, **more}


@pytest.fixture
def run(campaign_driver):
    (campaign_driver.folder / "score.py").write_text(SCORE)

    def measure(candidate, **more):
        attempt = compare.compare(
            campaign_driver.caller, RunArguments.parse(flags(candidate, cwd=str(campaign_driver.folder), **more))
        )
        campaign_driver.id = attempt.campaign_id
        campaign_driver.finish(attempt)
        return compare.describe(campaign_driver.campaign)

    return measure


@pytest.mark.parametrize(
    ("candidate", "more", "verdict", "reason", "quality"),
    [
        (5, {"repetitions": None, "warmups": 0}, "PASS", "gain_established", None),
        (20, {"validation_command": "true"}, "FAIL", "gain_not_established", True),
        (5, {"validation_command": "false"}, "FAIL", "quality_rejected", False),
        (5, {"validation_command": "{python} score.py 1 {result}"}, "FAIL", "quality_rejected", False),
        (5, {"validation_command": "no-such-program"}, "INCONCLUSIVE", "nonzero_exit", None),
        ("oops", {}, "INCONCLUSIVE", "nonzero_exit", None),
    ],
)
def test_a_comparison_gets_one_verdict_and_its_folder_verifies(
    campaign_driver, run, candidate, more, verdict, reason, quality
):
    done = run(candidate, **more)
    assert (done.verdict, done.assessment.reason, done.assessment.quality_passed) == (verdict, reason, quality)
    unchecked = any("Quality was not checked" in warning for warning in done.assessment.warnings)
    assert unchecked == ("validation_command" not in more) == (not done.quality_checked)
    assert verify(campaign_driver.campaign.path, done.root_digest).verified
    with pytest.raises(Refusal):
        submit_round(campaign_driver.caller, campaign_driver.campaign, RoundArguments(files={}))


def test_the_report_is_not_named_after_a_command(campaign_driver, run):
    run(5)
    assert "score.py" not in report.render(report.data_of(campaign_driver.campaign))
    run(5, name="Fused softmax")
    assert "Fused softmax" in report.render(report.data_of(campaign_driver.campaign))


def test_over_rest_it_runs_sandboxed_in_the_workspace_and_is_no_campaign(
    campaign_driver, api, sandboxed, client, settings
):
    workspace = organise.default_session(campaign_driver.caller).workspace
    sample.write(workspace, {"score.py": SCORE})
    looks = f"sh -c 'touch made && test ! -e {settings.HOME}/evidence'"
    body = flags(5, validation_command=looks, request_id="once")
    first = api.post("/api/runs", body)
    assert (first.status_code, first.json()["verdict"]) == (202, None)
    campaign_driver.id = first.json()["id"]
    campaign_driver.finish(campaign_driver.campaign.latest)
    again = api.post("/api/runs", body)
    assert (again.status_code, again.json()["id"], again.json()["verdict"]) == (200, campaign_driver.id, "PASS")
    assert api.post("/api/runs", body | {"baseline_command": "true"}).json()["code"] == "request_conflict"
    assert (workspace / "made").exists()
    assert (api.get("/api/campaigns").json()["count"], api.get("/api/runs").json()["count"]) == (0, 1)
    assert api.post("/api/runs", flags(5, candidate_command=[" "])).status_code == 202
    assert api.post("/api/runs", flags(5, cwd="/etc")).json()["code"] == "path_not_allowed"
    client.force_login(campaign_driver.caller.user)
    assert "Single comparison" in client.get(f"/campaigns/{campaign_driver.id}").text


def test_a_notebook_keeps_runs_and_decisions_and_never_replaces_them(campaign_driver, run, tmp_path):
    directory, slot = tmp_path / "notebook", {"round": 1, "candidate": "<b>a</b>"}
    hand_run.init(directory, hand_run.InitArguments(id="by-hand"))
    good, bad = run(5), run(20)

    def record(measured, **changes):
        return hand_run.record(
            directory, hand_run.RecordArguments(**slot | changes, run_id=measured.id, title="t"), measured
        )

    def decide(outcome, **changes):
        return hand_run.decide(directory, hand_run.DecideArguments.parse({**slot, "outcome": outcome, **changes}))

    def refusal(action, *arguments, **more):
        with pytest.raises(Refusal) as raised:
            action(*arguments, **more)
        return raised.value.code

    assert record(bad) == record(bad)
    assert refusal(record, good) == refusal(record, bad, round=2) == "already_recorded"
    assert refusal(decide, "rolled_back") == "not_adopted"
    assert refusal(decide, "noise", round=9) == "record_not_found"
    assert "although its verdict is FAIL" in decide("Adopted").warnings[0]
    decide("rolled-back")
    assert [decision.outcome for decision in decide("rolled_back").decisions] == ["adopted", "rolled_back"]
    page = report.render_notebook(hand_run.read(directory))
    assert ("&lt;b&gt;a&lt;/b&gt;" in page, "<b>a</b>" in page, "rolled back" in page) == (True, False, True)

    managed = campaign_driver.start().directory
    assert refusal(hand_run.init, managed, hand_run.InitArguments(id="x")) == "campaign_managed"
    assert refusal(hand_run.read, managed) == "campaign_managed"
    assert refusal(verify, directory) == "campaign_not_managed"


def test_the_commands_exit_by_verdict_and_keep_a_dashboard(tmp_path):
    lab = Lab(tmp_path).migrated()
    (tmp_path / "score.py").write_text(SCORE)

    def words(candidate):
        return [word for name, value in flags(candidate).items() for word in (f"--{name.replace('_', '-')}", value)]

    good = lab.run("run", *words(5))
    assert lab.run("run", *words(20), code=1)["verdict"] == "FAIL"
    assert lab.run("run", *words("oops"), code=2)["verdict"] == "INCONCLUSIVE"
    where, slot = ("--directory", "notes"), ("--round", 1, "--candidate", "a")
    lab.run("campaign", "init", *where, "--id", "by-hand")
    assert (
        lab.run("campaign", "record", *where, *slot, "--run-id", good["id"], "--title", "Halved")["verdict"] == "PASS"
    )
    assert lab.run("campaign", "decide", *where, *slot, "--outcome", "adopted")["outcome"] == "adopted"
    assert "Halved" in (tmp_path / "notes/dashboard.html").read_text()
