from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from apps.agents.arguments import ResumeArguments
from apps.agents.harnesses import interface as i
from apps.agents.lifecycle import control, scope
from apps.campaigns.arguments import AutoArguments
from apps.campaigns.attempts import advance, autopilot, blocks
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.reports import charts, report
from apps.errors import Refusal
from apps.projects.models import GrantedRoot
from tests import sample


@pytest.fixture
def pilot(campaign_driver, fake_agents):
    sample.write(campaign_driver.folder, {"hidden/case": "1"})
    campaign_driver.start(rounds=2, holdout=str(campaign_driver.folder / "hidden"), **sample.AS_A_TIME)
    return autopilot.engage(
        campaign_driver.caller, campaign_driver.campaign, AutoArguments(agent="worker", request_id="r")
    )[0]


def test_it_submits_sleeps_and_cannot_finish_before_the_final(campaign_driver, fake_agents, pilot):
    task, which = pilot.task, {"campaign_id": campaign_driver.id}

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

        heard = fake_agents.turn(task, act)
        fake_agents.pass_time(hours=1)
        assert fake_agents.state(task) == "waiting"
        return heard, campaign_driver.finish(campaign_driver.campaign.pending().get())

    heard, _ = play(100, "campaign_check")
    assert campaign_driver.id in heard
    assert {path.name for path in Path(task.directory).iterdir()} >= {"candidate", "protocol", "GUIDE.md"}
    play(200, "campaign_round", 20)
    heard, _ = play(400, "campaign_round", 5)
    assert '"verdict": "FAIL"' in heard
    assert '"next_action": "round"' in heard
    _, final = play(800, "campaign_final", reason="done")
    assert (final.assessment.verdict, final.pilot_task_id) == ("PASS", None)
    assert fake_agents.turn(task, lambda agent: agent.finish())["task_completed"]

    data = report.data_of(campaign_driver.campaign)
    so_far, in_round = charts.tokens(data)["data"]
    assert (in_round["y"], so_far["y"], data.conversation_tokens) == ([302, 401], [302, 703], 1504)
    assert campaign_driver.campaign.agent == "claude"


def test_a_turn_that_reports_no_tokens_leaves_its_round_unknown_and_not_the_next(campaign_driver, fake_agents, pilot):
    def submit(agent):
        agent.call("campaign_round", campaign_id=campaign_driver.id, again=True)
        agent.show(i.Used(100, 0, 1))

    fake_agents.turn(pilot.task)
    for _ in range(2):
        fake_agents.turn(pilot.task, submit)
        campaign_driver.finish(campaign_driver.campaign.pending().get())
    assert [attempt.usage and attempt.usage["input_tokens"] for attempt in campaign_driver.campaign.attempts.all()] == [
        None,
        100,
    ]


def test_an_agent_that_stops_is_reminded_and_then_a_person_is_asked(campaign_driver, fake_agents, pilot):
    task = pilot.task
    fake_agents.turn(task)
    assert "has not had its final" in fake_agents.turn(task, lambda agent: agent.text)
    assert fake_agents.state(task) == "work_unfinished"
    control.resume(campaign_driver.caller, task, ResumeArguments())
    assert fake_agents.state(task) == "awake"

    def out_of_time(agent):
        Campaign.objects.update(created_at=timezone.now() - timedelta(days=1))
        return agent.finish(failed=True)

    assert fake_agents.turn(task, out_of_time)["state"] == "failed"


def test_only_the_pilot_submits_until_it_is_cancelled(campaign_driver, fake_agents, pilot, api):
    assert autopilot.engage(
        campaign_driver.caller, campaign_driver.campaign, AutoArguments(agent="worker", request_id="r")
    ) == [pilot]
    assert api.post(f"/api/campaigns/{campaign_driver.id}/auto", {"agent": "worker"}).json()["code"] == "on_autopilot"
    assert len(list(fake_agents.session.workspace.glob("autopilot_*"))) == 1
    with pytest.raises(Refusal, match="cancel the Task"):
        campaign_driver.round()
    peek = {"campaign_id": campaign_driver.id, "candidate": str(campaign_driver.folder / "hidden")}
    assert (
        fake_agents.turn(pilot.task, lambda agent: agent.call("campaign_round", **peek))["code"] == "path_not_allowed"
    )
    control.cancel(campaign_driver.caller, pilot.task)
    assert campaign_driver.edit(5).round().assessment.verdict == "PASS"
    campaign_driver.final()
    assert api.post(f"/api/campaigns/{campaign_driver.id}/auto", {"agent": "worker"}).json()["code"] == "campaign_over"


def test_no_grant_and_no_larger_folder_gives_an_agent_the_holdout(campaign_driver, fake_agents):
    sample.write(campaign_driver.folder, {"data/hidden/case": "1"})
    data = campaign_driver.folder / "data"
    for path in (data, data / "hidden"):
        GrantedRoot.objects.create(project=fake_agents.project, path=str(path))
    campaign_driver.start(holdout=str(data / "hidden"), **sample.AS_A_TIME)
    fake_agents.profile("roaming", file_scope="compute")
    task = autopilot.engage(campaign_driver.caller, campaign_driver.campaign, AutoArguments(agent="roaming"))[0].task
    assert scope.roots(task) == [str(data)]
    own = {"repo": str(data), "include": ["."], "measure_command": "true", "quality_command": "true"}
    assert "holds held-out cases" in fake_agents.turn(task, lambda agent: agent.call("campaign_start", **own))["error"]
