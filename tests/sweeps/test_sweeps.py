"""A sweep from its start to its Task's wake, in one process."""

import json
import math
from unittest import mock

import pytest
from django.utils import timezone

from apps.accounts import tokens
from apps.accounts.models import Token
from apps.accounts.users import create_user
from apps.agents.lifecycle import control
from apps.errors import Unavailable
from apps.experiments.lifecycle import settle, stop, watch
from apps.experiments.models import Experiment, Policy, Resource
from apps.projects import organise
from apps.sweeps.lifecycle import reconciler, trials
from apps.sweeps.models import Sweep
from sciencediscovery.upkeep.reopen import reopen
from tests import sample
from tests.fake_agents import Escape, call, rpc
from tests.sweeps.driver import ARGUMENTS, SweepDriver


@pytest.fixture
def start(fake_agents, agent):
    return lambda **given: SweepDriver(fake_agents, agent, **given)


def test_an_agent_cannot_finish_before_its_sweep_and_wakes_once_with_the_table(fake_agents):
    def begin(agent):
        given = {"args": ["job", "{param:lr}", "{param:data}"], "params": {"data": "v2"}}
        sweep = SweepDriver(fake_agents, agent.call, space={"lr": [0.3, 0.1, 0.2]}, parallel=2, **given)
        assert agent.finish()["details"]["outstanding"] == [{"id": sweep.id, "reason": "running"}]
        assert agent.call("sii_defer_task", experiment_ids=[sweep.id], context="c")["next_check_at"] is None
        return sweep

    sweep = fake_agents.turn(task := fake_agents.task(), begin)
    assert sweep.look().look().statuses == ["running"] * 2
    for trial in sweep.running:
        sweep.end(trial, [1, trial.params["lr"]])
    fake_agents.pass_time(minutes=90)
    assert (sweep.look().statuses, fake_agents.state(task)) == (["succeeded", "succeeded", "running"], "waiting")
    sweep.run_out(lambda params: [1, params["lr"]])

    text, finished = fake_agents.turn(task, lambda agent: (agent.text, agent.finish()))
    (news,) = map(json.loads, text.partition("<data>\n")[2].partition("\n</data>")[0].splitlines())
    assert news["columns"] == ["name", "experiment_id", "status", "loss", "step", "lr"]
    assert [row[2:] for row in news["rows"]] == [["succeeded", lr, 1, lr] for lr in (0.1, 0.2, 0.3)]
    best = Experiment.objects.get(pk=news["best"]["experiment_id"])
    assert (best.resource.args, best.group, best.params) == (["job", "0.1", "v2"], "g", {"data": "v2", "lr": 0.1})
    assert (finished["state"], task.turns.count()) == ("completed", 2)


def test_an_outside_agent_waits_for_a_sweep_whose_table_fits_a_reply(start, agent, monkeypatch):
    monkeypatch.setattr("apps.sweeps.lifecycle.status.TABLE_BYTES", 200)
    sweep = start(trials=3, parallel=3, goal="max")
    assert start(trials=3, parallel=3, goal="max").id == sweep.id
    assert (start(trials=5).reply["code"], start(request_id="t").reply["code"]) == ("request_conflict", "group_taken")
    assert agent("wait", ids=[sweep.id], timeout_seconds=0)["pending"] == [sweep.id]
    greatest = max(trial.value for trial in sweep.run_out().trials.all())
    reply = agent("sii_get_sweep", sweep_id=sweep.id)
    assert (reply["facts"]["best"]["value"], len(reply["facts"]["rows"])) == (greatest, 2)
    assert reply["facts"]["more"].startswith("1 more")
    assert agent("finish_task", summary="s")["code"] == "results_outstanding"
    assert agent("finish_task", summary="s", markers=[reply["receipt_marker"]])["state"] == "completed"


def test_an_edit_during_a_sweep_changes_none_of_its_trials(start, agent, fake_agents):
    script = 'echo "{\\"loss\\": %d}" >> "$SCIENCEDISCOVERY_METRICS"'
    sample.write(agent.directory, {"train.sh": script % 1})
    sweep = start(platform="runner", args=["sh", "train.sh", "{param:lr}"], trials=2).look()
    sample.write(agent.directory, {"train.sh": script % 20})
    sample.eventually(lambda: watch.stand_in() or sweep.look().row.has_ended)
    assert [trial.value for trial in sweep.row.trials.all()] == [1, 1]


def curve(level, steps=20):
    return [level + 1 / (step + 1) for step in range(steps)]


@pytest.mark.parametrize(("pruner", "goal"), [("median", "max"), ("halving", "min")])
def test_a_trial_that_is_behind_is_pruned_after_the_warm_up(start, fake_agents, pruner, goal):
    sweep, sign = start(trials=8, parallel=8, pruner=pruner, goal=goal).look(), 1 if goal == "min" else -1
    *first, behind, ahead, finishing = sweep.running

    def signed(*arguments):
        return [sign * value for value in curve(*arguments)]

    for trial in first:
        sweep.end(trial, signed(1, 30))
    sweep.log(behind, signed(5, 2))
    assert (sweep.look().row.warmup_steps, fake_agents.toy.cancels) == (2, [])
    sweep.log(behind, signed(5, 8)), sweep.log(ahead, signed(0, 8)), sweep.log(finishing, signed(5, 30))
    sweep.look().look()
    assert fake_agents.toy.cancels == [str(behind)]
    sweep.end(behind, state="cancelled"), sweep.end(ahead), sweep.end(finishing)
    assert sweep.look().statuses[5:] == ["pruned", "succeeded", "succeeded"]
    assert Experiment.objects.get(pk=behind.experiment_id).problem.endswith("behind the other trials' at step 2.")
    assert sweep.row.status == "succeeded"


@pytest.mark.parametrize(
    ("state", "values", "why"),
    [
        ("failed", [], "2 of them failed like this: Exit code 7. log of g-"),
        ("succeeded", [1, math.nan], "Its last value of loss was NaN."),
        ("succeeded", [], "It reported no metrics. Append JSON lines"),
    ],
)
def test_a_sweep_whose_trials_all_fail_gives_up_and_says_why(start, state, values, why):
    with mock.patch.object(settle, "log_tail", return_value="Traceback\nlog of g-\n"):
        row = start(trials=40, max_failures=2).run_out(lambda params: values, state)
    assert (row.status, row.trials.count()) == ("failed", 2)
    assert row.reason.startswith("No trial succeeded, so it gave up after 2 of 40.")
    assert why in row.reason


def test_quick_failures_only_hold_a_sweep_back_until_a_slow_trial_succeeds(start):
    sweep = start(trials=4, parallel=3, max_failures=2).look()
    slow, crashed, misnamed = sweep.running
    sweep.log(misnamed, [1], name="val_loss")
    sweep.end(crashed, state="failed"), sweep.end(misnamed)
    assert sweep.look().statuses == ["running", "failed", "failed"]
    assert sweep.row.trials.last().problem == "It reported no loss. Its metrics are: val_loss."
    sweep.end(slow, [1])
    assert (sweep.run_out().status, len(sweep.statuses)) == ("succeeded", 4)


@pytest.mark.parametrize(
    "dies_in", ["apps.experiments.lifecycle.submit.submit", "apps.experiments.lifecycle.watch.send"]
)
@pytest.mark.parametrize("cancels", [False, True])
def test_a_worker_that_dies_while_it_submits_runs_no_trial_twice(start, agent, fake_agents, dies_in, cancels):
    sweep = start(trials=2)
    with mock.patch(dies_in, side_effect=Escape), pytest.raises(Escape):
        sweep.look()
    (chosen,) = sweep.running
    if cancels:
        agent("sii_cancel_sweep", sweep_id=sweep.id)
        assert (sweep.look().look().row.status, sweep.statuses) == ("cancelled", ["cancelled"])
        assert not fake_agents.toy.creates
    else:
        assert sweep.run_out().trials.first().params == chosen.params
        assert fake_agents.toy.creates == {"g-1": 1, "g-2": 1}


def test_cancelling_stops_the_running_trials_and_keeps_the_results(start, agent, fake_agents):
    sweep = start(trials=9, parallel=2).look()
    sweep.end(sweep.running[0], [0.5])
    assert "starts no more" in agent("sii_cancel_sweep", sweep_id=sweep.look().id)["message"]
    assert (sweep.look().row.status, sorted(fake_agents.toy.cancels)) == ("running", ["g-2", "g-3"])
    fake_agents.end("g-2", "g-3", state="cancelled")
    facts = agent("sii_get_sweep", sweep_id=sweep.look().id)["facts"]
    assert (facts["status"], facts["counts"]) == ("cancelled", {"succeeded": 1, "cancelled": 2})
    assert agent("sii_cancel_sweep", sweep_id=sweep.id)["code"] == "sweep_ended"


def test_the_scan_finds_a_sweep_as_soon_as_a_trial_has_ended(start):
    sweep = start().look()
    with mock.patch("apps.ledger.queue.enqueue") as enqueue:
        Sweep.objects.update(due_at=timezone.now().replace(year=2999))
        reconciler.scan()
        assert not enqueue.called
        sweep.end(sweep.running[0], [1])
        reconciler.scan()
    enqueue.assert_called_with("sweeps.advance", sweep.id)


def test_what_would_refuse_every_trial_refuses_the_sweep(start, agent, fake_agents):
    assert agent("sii_start_sweep", **ARGUMENTS)["error"].endswith("needs a completion file for its metric.")
    assert "cannot be pruned" in agent("sii_start_sweep", **ARGUMENTS, pruner="median")["error"]
    assert start(completion_file="../{trial}.json").reply["code"] == "path_not_allowed"
    assert start(args=["notebook", "{param:lr}"]).reply["code"] == "not_a_job"
    Policy.objects.create(project=fake_agents.project, gpu_hours_cap=0)
    assert start(gpus=1).reply["code"] == "gpu_hours_spent"
    barred = tokens.issue(fake_agents.caller.user, project_id=fake_agents.project.id)[1]
    assert rpc(barred, "/mcp/sii", "tools/call", name="sii_start_sweep", arguments=ARGUMENTS).status_code == 403
    assert not Sweep.objects.exists()


def test_a_platform_without_curves_takes_the_metric_from_each_trials_completion_file(agent, fake_agents):
    agent.toy("g-1")  # so the trials need other names
    sweep = SweepDriver(fake_agents, agent, trials=1, completion_file="{trial}.json").look()
    (trial,) = sweep.running
    result = {"run_id": trial.experiment.run_id, "exit_code": 0, "metrics": {"loss": 0.25}}
    (agent.directory / f"{trial}.json").write_text(json.dumps(result))
    sweep.end(trial)
    assert (sweep.look().row.trials.get().value, str(trial)) == (0.25, f"g-{sweep.id[-6:]}-1")


@pytest.mark.parametrize("cause", ["GPU hours", "token", "editor", "active", "Task"])
def test_each_trial_needs_the_rights_that_a_submission_needs(fake_agents, cause):
    admin, project, user = fake_agents.caller, fake_agents.project, create_user("ada")
    organise.set_role(admin, project, user, "editor")
    token, secret = tokens.issue(user, project_id=project.id, experiment_mcp=True)
    call(secret, "start_task", title="t", session_id=fake_agents.session.id)
    sweep = SweepDriver(fake_agents, lambda tool, **given: call(secret, tool, **given), gpus=1, parallel=2).look()
    {
        "GPU hours": lambda: Policy.objects.create(project=project, gpu_hours_cap=0),
        "token": lambda: tokens.revoke(token.id, Token.objects.all()),
        "editor": lambda: organise.set_role(admin, project, user, "viewer"),
        "active": lambda: type(user).objects.filter(pk=user.pk).update(is_active=False),
        "Task": lambda: control.cancel(admin, sweep.row.task),
    }[cause]()
    sweep.end(sweep.running[0], [1])
    assert sweep.look().statuses == ["succeeded", "running", "cancelled"]
    assert (sweep.run_out().status, Experiment.objects.count()) == ("stopped", 2)
    assert cause in sweep.row.reason


def test_a_sweep_stops_when_its_agent_loses_the_experiment_tools(fake_agents):
    sweep = fake_agents.turn(task := fake_agents.task(), lambda agent: SweepDriver(fake_agents, agent.call)).look()
    fake_agents.project.profiles.update(experiment_mcp=False)
    assert (sweep.run_out().status, Experiment.objects.count()) == ("stopped", 1)
    assert "no longer has experimentMcp" in fake_agents.turn(task, lambda agent: agent.text)


def test_a_sweep_waits_for_its_machine_and_a_lost_trial_waits_for_a_person(start, agent, fake_agents, api):
    sweep = start(trials=2)
    with mock.patch.object(trials.submit, "submit", side_effect=Unavailable("away", "box is away.")):
        assert sweep.look().row.trouble == "No trial can start just now. box is away."
    assert sweep.look().row.trouble == ""
    (lost,) = sweep.running
    settle.mark_lost(lost.experiment.resource, "Gone.")
    Resource.objects.update(due_at=None)
    assert not api.post("/api/wait", {"ids": [sweep.look().id], "waitSeconds": 0}).json()["done"]
    sweep.end(sweep.running[1], [1])
    (result,) = api.post("/api/wait", {"ids": [sweep.look().id], "waitSeconds": 0}).json()["results"]
    assert (result["ended"], "until a person abandons it" in result["facts"]["problem"]) == (False, True)
    assert agent("finish_task", summary="s")["details"]["outstanding"] == [{"id": sweep.id, "reason": "unknown"}]
    stop.abandon(fake_agents.caller, lost.experiment)
    assert (sweep.look().row.status, sweep.statuses) == ("succeeded", ["failed", "succeeded"])


def test_a_restored_sweep_starts_no_more_trials(start, home):
    sweep = start().look()
    reopen(mock.Mock(home=str(home), created_at=timezone.now()))
    assert (sweep.run_out().status, sweep.statuses) == ("stopped", ["succeeded"])


@pytest.mark.parametrize("broken", ["rules.study.Study.suggest", "lifecycle.pruning.judge"])
def test_an_error_of_ours_ends_the_sweep_and_is_not_blamed_on_a_trial(start, broken):
    sweep = start(pruner="median")
    with mock.patch(f"apps.sweeps.{broken}", side_effect=OverflowError):
        row = sweep.look().look().row
    assert (row.status, row.reason, sweep.statuses) == (
        "stopped",
        "The server failed (OverflowError). See its log.",
        [],
    )
