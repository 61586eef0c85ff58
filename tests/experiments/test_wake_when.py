"""Sleeping until a curve says something, and the digest that comes with each wake."""

import json
import math
import os
import random
import time

import pytest

from apps.agents.rules.conditions import usual_goal
from apps.experiments.rules import trend

NOT_FINITE = {"metric": "loss", "not_finite": True}


@pytest.fixture
def asleep(fake_agents, held_job):
    """Gives a Task that has deferred on a running job, and the job."""

    def start(wake_when, logged=(), **more):
        def submit_and_defer(agent):
            job = held_job(agent)
            job.log("loss", logged)
            assert "Saved" in agent.defer(job.id, wake_when=wake_when, **more)["message"]
            return job

        return (task := fake_agents.task()), fake_agents.turn(task, submit_and_defer)

    return start


def news(agent):
    return json.loads(agent.text.partition("<data>\n")[2].split("\n")[0])


@pytest.mark.parametrize(
    ("condition", "quiet", "waking", "seen"),
    [
        (NOT_FINITE, [3, 1e300], [math.nan, 1], "loss was NaN at step 2, which is not finite."),
        ({"not_finite": True}, [3], [-math.inf], "loss was -Infinity at step 1, which is not finite."),
        ({"metric": "loss", "above": 5}, [5, math.nan], [1, 9, 1], "loss was 9 at step 3, which is above 5."),
        ({"metric": "loss", "below": 0}, [0], [-0.5], "loss was -0.5 at step 1, which is below 0."),
        (
            {"metric": "loss", "no_improvement_steps": 3},
            [3, 2, 2, 4],
            [2],
            "loss has not improved for 3 steps: its best is 2 at step 1.",
        ),
        (
            {"metric": "loss", "no_improvement_steps": 2, "goal": "max"},
            [1, 2, 3, 1],
            [1],
            "loss has not improved for 2 steps: its best is 3 at step 2.",
        ),
    ],
)
def test_a_condition_wakes_the_agent_once(fake_agents, asleep, condition, quiet, waking, seen):
    task, job = asleep(condition, wake_on="all")
    job.log("loss", quiet)
    assert fake_agents.state(task) == "waiting"
    job.log("loss", waking, start=len(quiet))
    told, reply = fake_agents.turn(task, lambda agent: (news(agent), agent.defer(job.id, wake_when=[condition])))
    assert (told["reason"], told["status"], told["conditions_met"]) == ("condition_met", "running", [seen])
    assert told["digest"][0].startswith("loss: ")
    assert "does not wake you again" in reply["message"]
    job.log("loss", waking, start=50)
    assert fake_agents.state(task) == "waiting"


def test_only_the_latest_of_the_earlier_points_counts(fake_agents, asleep, client):
    task, job = asleep([{"metric": "loss", "above": 5}, {"metric": "loss", "below": 2}], logged=[9, 1])
    assert fake_agents.turn(task, news)["conditions_met"] == ["loss was 1 at step 1, which is below 2."]
    client.force_login(fake_agents.caller.user)
    assert "met a condition: loss was 1" in client.get(task.get_absolute_url()).text
    assert "woken when loss is above 5." in client.get(job.row.get_absolute_url()).text


def test_a_condition_that_is_met_during_a_turn_or_at_the_end_is_not_lost(fake_agents, asleep):
    task, job = asleep([{"metric": "loss", "above": value} for value in (1, 2, 3)])
    job.log("loss", [1.5])
    fake_agents.turn(task, lambda agent: job.log("loss", [2.5], start=1))
    assert fake_agents.turn(task, news)["conditions_met"] == ["loss was 2.5 at step 1, which is above 2."]
    job.write('{"step": 2, "loss": 3.5}')
    job.end()
    told = fake_agents.turn(task, news)
    assert (told["reason"], told["conditions_met"]) == ("ended", ["loss was 3.5 at step 2, which is above 3."])
    assert told["digest"] == ["loss: 3.5 at step 2; best 1.5 at step 0"]


def test_a_later_deferral_keeps_the_conditions_unless_it_clears_them(fake_agents, asleep):
    task, job = asleep([NOT_FINITE])
    for given, kept in (({}, [NOT_FINITE]), ({"wake_when": []}, None)):
        fake_agents.pass_time(minutes=6)
        fake_agents.turn(task, lambda agent, given=given: agent.defer(job.id, **given))
        assert task.awaited.get().wake_when == kept


def test_silence_counts_from_the_last_output_or_point(fake_agents, asleep):
    task, job = asleep({"no_output_minutes": 10}, logged=[1], periodic_checks=False)
    folder = job.file.parent.parent

    def pass_time():
        for path in folder.rglob("*"):
            os.utime(path, (0, time.time() - (0 if path.name == "system.jsonl" else 660)))

    pass_time(), job.log("loss", [1], start=1)
    pass_time(), job.say("still here\n")
    assert fake_agents.state(task) == "waiting"
    pass_time(), fake_agents.follow()
    assert fake_agents.turn(task, news)["conditions_met"] == ["It has printed nothing and logged no point for 11 min."]


def test_a_condition_ends_an_outside_agents_wait(agent, held_job, cli):
    job = held_job(agent)
    job.log("loss", [1])
    wanted = [{"metric": "los", "above": 1}, {"metric": "loss", "above": 1}, {"metric": "loss", "above": 2}]
    reply = agent("sii_defer_task", experiment_ids=[job.id], context="c", wake_when=wanted)
    assert "has no curve 'los' yet. It has: loss." in reply["message"]
    for value, wait in (
        (2, lambda: agent("wait", ids=[job.id], timeout_seconds=0)),
        (3, lambda: cli.run("wait", job.id, "--timeout=0", code=None)),
    ):
        job.log("loss", [value], start=value)
        first, again = wait(), wait()
        seen = [f"loss was {value} at step {value}, which is above {value - 1}."]
        assert (first["done"], first["results"][0]["facts"]["conditions_met"]) == (True, seen)
        assert (again["done"], again["results"], again["pending"]) == (False, [], [job.id])


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ({"metric": "loss"}, "exactly one of above, below"),
        ({"metric": "loss", "above": 0, "below": 0}, "Send a list for several"),
        ({"above": 1}, "above needs a metric"),
        ({"metric": "kl", "no_improvement_steps": 5}, "send a goal, min or max"),
        ({"metric": "loss", "no_output_minutes": 5}, "leave metric out"),
        ({"metric": "loss", "over": 5}, "over: not a known setting"),
        (NOT_FINITE, "started on runner or slurm"),
    ],
)
def test_a_condition_that_could_never_be_met_is_refused(agent, condition, advice):
    ids = [agent.toy("a")["experiment"]["id"]]
    assert advice in agent("defer_task", ids=ids, context="c", wake_when=[condition])["error"]


def test_a_periodic_check_ranks_a_run_among_its_group_at_the_same_step(fake_agents, held_job):
    def start(agent):
        jobs = [held_job(agent, name, group="g") for name in ("ours", "ahead", "better", "behind")]
        for job, loss in zip(jobs, (range(20, 10, -1), range(3000, 0, -1), [5] * 10, [1]), strict=True):
            job.log("kl", [7] * 10), job.log("loss", loss)

    fake_agents.turn(task := fake_agents.task(), start)
    fake_agents.pass_time(minutes=6)
    told = fake_agents.turn(task, news)
    assert told["reason"] == "check"
    assert told["digest"] == [
        "loss: 11 at step 9; best 11 at step 9; falling over the last 3 steps, from about 13.5 to 11.5; "
        "number 2 of the 3 in its group at that step, best first",
        "kl: 7 at step 9; lowest 7 at step 0; highest 7 at step 0; flat over the last 3 steps; "
        "number 1 of the 4 in its group at that step, lowest first",
    ]


def test_noise_is_no_trend_and_a_name_gives_a_goal_only_when_it_is_plain():
    noise, steps = random.Random(0), range(200)

    def trends(slope):
        return [trend.describe(steps, [noise.gauss(slope * n, 1) for n in steps]).split()[0] for _ in range(100)]

    assert trends(0).count("flat") >= 95
    assert trends(0.01).count("rising") >= 95
    names = ("train/Loss", "val_acc1", "val.f1", "reward_loss", "lr")
    assert [usual_goal(name) for name in names] == ["min", "max", "max", None, None]
