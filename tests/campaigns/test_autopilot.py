from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from apps.agents import scope, steer
from apps.agents.arguments import ResumeArguments
from apps.agents.harnesses import interface as i
from apps.campaigns import advance, autopilot, blocks, charts, report
from apps.campaigns.arguments import AutoArguments
from apps.campaigns.models import Attempt, Campaign
from apps.errors import Refusal
from apps.projects.models import GrantedRoot
from tests import sample


@pytest.fixture
def pilot(bench, desk):
    sample.write(bench.folder, {"hidden/case": "1"})
    bench.start(rounds=2, holdout=str(bench.folder / "hidden"), **sample.AS_A_TIME)
    return autopilot.engage(bench.caller, bench.campaign, AutoArguments(agent="worker", request_id="r"))


def test_it_submits_sleeps_and_cannot_finish_before_the_final(bench, desk, pilot):
    task, which = pilot.task, {"campaign_id": bench.id}

    def play(tokens, tool, score=None, **arguments):
        def act(agent):
            if score:
                Path(task.directory, "candidate/solver.py").write_text(sample.solver(score))
            assert agent.finish()["code"] == agent.finish(failed=True)["code"] == "work_unfinished"
            reply = agent.call(tool, **which, **arguments)
            assert "End your turn now" in reply["message"]
            advance.advance(reply["attempt_id"])
            assert not blocks.executions_of(Attempt.objects.get(pk=reply["attempt_id"])).exists()
            agent.show(i.Used(tokens, 0, 1))
            return agent.text

        heard = desk.turn(task, act)
        desk.pass_time(hours=1)
        assert desk.state(task) == "waiting"
        return heard, bench.finish(bench.campaign.pending())

    heard, _ = play(100, "campaign_check")
    assert bench.id in heard
    assert {path.name for path in Path(task.directory).iterdir()} >= {"candidate", "protocol", "GUIDE.md"}
    play(200, "campaign_round", 20)
    heard, _ = play(400, "campaign_round", 5)
    assert '"verdict": "FAIL"' in heard
    assert '"next_action": "round"' in heard
    _, final = play(800, "campaign_final", reason="done")
    assert (final.assessment.verdict, final.pilot_task_id) == ("PASS", None)
    assert desk.turn(task, lambda agent: agent.finish())["task_completed"]

    story = report.story_of(bench.campaign)
    so_far, in_round = charts.tokens(story)["data"]
    assert (in_round["y"], so_far["y"], story.conversation_tokens) == ([302, 401], [302, 703], 1504)
    assert bench.campaign.agent == "claude"


def test_a_turn_that_reports_no_tokens_leaves_its_round_unknown_and_not_the_next(bench, desk, pilot):
    def submit(agent):
        agent.call("campaign_round", campaign_id=bench.id)
        agent.show(i.Used(100, 0, 1))

    desk.turn(pilot.task)
    for _ in range(2):
        desk.turn(pilot.task, submit)
        bench.finish(bench.campaign.pending())
    assert [attempt.usage and attempt.usage["input_tokens"] for attempt in bench.campaign.attempts.all()] == [None, 100]


def test_an_agent_that_stops_is_reminded_and_then_a_person_is_asked(bench, desk, pilot):
    task = pilot.task
    desk.turn(task)
    assert "has not had its final" in desk.turn(task, lambda agent: agent.text)
    assert desk.state(task) == "work_unfinished"
    steer.resume(bench.caller, task, ResumeArguments())
    assert desk.state(task) == "awake"

    def out_of_time(agent):
        Campaign.objects.update(created_at=timezone.now() - timedelta(days=1))
        return agent.finish(failed=True)

    assert desk.turn(task, out_of_time)["state"] == "failed"


def test_only_the_pilot_submits_until_it_is_cancelled(bench, desk, pilot, api):
    assert autopilot.engage(bench.caller, bench.campaign, AutoArguments(agent="worker", request_id="r")) == pilot
    assert api.post(f"/api/campaigns/{bench.id}/auto", {"agent": "worker"}).json()["code"] == "on_autopilot"
    assert len(list(desk.session.workspace.glob("autopilot_*"))) == 1
    with pytest.raises(Refusal, match="cancel the Task"):
        bench.round()
    peek = {"campaign_id": bench.id, "candidate": str(bench.folder / "hidden")}
    assert desk.turn(pilot.task, lambda agent: agent.call("campaign_round", **peek))["code"] == "path_not_allowed"
    steer.cancel(bench.caller, pilot.task)
    assert bench.edit(5).round().assessment.verdict == "PASS"
    bench.final()
    assert api.post(f"/api/campaigns/{bench.id}/auto", {"agent": "worker"}).json()["code"] == "campaign_over"


def test_no_grant_and_no_larger_folder_gives_an_agent_the_holdout(bench, desk):
    sample.write(bench.folder, {"data/hidden/case": "1"})
    data = bench.folder / "data"
    for path in (data, data / "hidden"):
        GrantedRoot.objects.create(project=desk.project, path=str(path))
    bench.start(holdout=str(data / "hidden"), **sample.AS_A_TIME)
    desk.profile("roaming", file_scope="compute")
    task = autopilot.engage(bench.caller, bench.campaign, AutoArguments(agent="roaming")).task
    assert scope.roots(task) == [str(data)]
    own = {"repo": str(data), "include": ["."], "measure_command": "true", "quality_command": "true"}
    assert "holds held-out cases" in desk.turn(task, lambda agent: agent.call("campaign_start", **own))["error"]
