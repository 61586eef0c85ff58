"""The robot's driver against a mock. A compile replays what the real simulator said of the protocol, once."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.ledger import evidence
from apps.methods.coscientist import computing
from apps.methods.coscientist.drivers import robot_api
from apps.methods.coscientist.drivers.robot import RobotDriver
from apps.methods.coscientist.drivers.robot_watch import Progress, Watch
from apps.methods.execution import running
from apps.methods.models import Job
from apps.projects.storage.snapshot import Entry
from tests.methods import robot_mock, simulator
from tests.methods.cast import Cast
from tests.methods.chemist import compiled, granted, left, observed, register, volumes
from tests.methods.simulator import DILUTION, METHOD, PLAN

pytestmark = [pytest.mark.installs, pytest.mark.xdist_group("opentrons")]
FULL, USED = {"water": 10000, "dye": 1000}, {"water": 9750, "dye": 850}


class CampaignDriver:
    """A scope with the dilution granted for the robot."""

    def __init__(self, console, config):
        self.cast = Cast.create(console, METHOD, config)
        self.arguments = granted(self.cast, compiled(self.cast, DILUTION, "bench", register(self.cast, PLAN)), uses=9)

    def submit(self):
        self.job_id = self.cast.experiment.submit_experiment(**self.arguments)["jobId"]
        return self.poll()

    def refused(self):
        return self.cast.experiment.refused("submit_experiment", **self.arguments)

    def poll(self, times=3):
        for _ in range(times):
            running.advance(self.job_id)
        return self.cast.experiment.get_job(jobId=self.job_id)

    def backdate(self, moment, **age):
        progress = Progress.get(self.cast.scope, self.job_id)
        setattr(progress, moment, timezone.now() - timedelta(**age))
        progress.save(self.cast.scope)

    @property
    def left(self):
        return left(self.cast, "bench")


def ending(job):
    return job["state"], (job["receipt"]["error"] or {}).get("code"), job["receipt"]["result"]["started"]


def states(job):
    return [sample["state"] for sample in job["receipt"]["result"]["samples"]]


def into_second_well(command):
    return command["commandType"] == "dispense" and command["params"]["wellName"] == "A2"


@pytest.fixture(scope="module")
def analysis():
    return simulator.analyses(dilution=DILUTION)["dilution"]


@pytest.fixture
def robot(analysis):
    with robot_mock.serving() as robot:
        robot.analyses[DILUTION] = analysis
        yield robot


@pytest.fixture
def bench(sandboxed, console, tmp_path, monkeypatch, robot, analysis):
    def replay(driver, code):
        files = {"said": Entry(evidence.store(analysis.encode()), 0o644, len(analysis.encode()))}
        return computing.confined(
            driver.scope, "replay", ["-c", "import os; os.rename('said', 'out/analysis.json')"], files
        )

    monkeypatch.setattr(RobotDriver, "rehearse", replay)
    monkeypatch.setattr(robot_api, "PAGE_LENGTH", 7)
    return CampaignDriver(console, simulator.configuration(tmp_path / "scope", robot.url))


def test_whichever_reply_is_lost_the_protocol_runs_once(bench, robot):
    for number, request in enumerate(["upload", "create", "play"], 1):
        robot.cut[request] = "after"
        assert "No answer from the robot" in bench.submit()["summary"]
        robot.online = True
        bench.poll()
        robot.runs[-1].work(into_second_well)
        assert bench.poll()["summary"] == "Robot running, 8 of 29 steps done."
        assert bench.refused() == ("blocked", "device_busy" if number < 3 else "budget_exhausted")
        robot.runs[-1].work()
        assert ending(bench.poll()) == ("succeeded", None, True)
        assert (robot.plays, len(robot.runs), len(robot.protocols)) == (number,) * 3
    assert bench.cast.planner.get_state()["state"]["physicalRunCount"] == 3


def test_a_start_that_may_have_been_sent_is_never_sent_again(bench, robot, monkeypatch):
    def die(*arguments):
        raise SystemExit

    robot.cut["play"] = "before"
    bench.submit()
    robot.online = True
    assert bench.poll()["summary"] == "The start is not confirmed yet."
    bench.backdate("played_at", minutes=2)
    assert ending(bench.poll()) == ("failed", "start_lost", False)
    assert (robot.plays, robot.runs[0].status, bench.left) == (0, "stopped", FULL)

    play = Watch._play
    with monkeypatch.context() as worker, pytest.raises(SystemExit):  # noqa: PT012
        worker.setattr(Watch, "_play", lambda *arguments: die(play(*arguments)))
        bench.submit()
    bench.poll()
    robot.runs[-1].work()
    assert (ending(bench.poll()), robot.plays, bench.left) == (("succeeded", None, True), 1, USED)


@pytest.mark.parametrize("loss", ["silence", "restart"])
def test_a_lost_run_stays_unknown_and_a_person_must_look_before_the_next(bench, robot, client, console, loss):
    bench.submit()
    if loss == "restart":
        robot.restart()
    else:
        robot.online = False
        assert bench.poll()["state"] == "running"
        bench.backdate("silent_since", seconds=601)
    job = bench.poll()
    assert (ending(job), states(job), bench.left) == (("unknown", "execution_lost", True), ["unknown"] * 2, USED)
    value = {"observationIds": [observed(bench.cast, job)], "objectiveId": "dye"}
    assert bench.cast.planner.refused("evaluate_objective", **value) == ("blocked", "no_readings")
    assert (bench.refused(), robot.plays) == (("blocked", "device_state_unknown"), 1)

    client.force_login(console.user)
    client.post(f"/authorizations/{bench.arguments['authorizationId']}/refuse")
    again = client.post(f"/authorizations/{bench.arguments['authorizationId']}/again").url
    assert "The last run on this robot was lost" in client.get(again).text
    client.post(f"{again}/grant")
    bench.arguments["authorizationId"] = again.rpartition("/")[2]
    robot.restart()
    robot.online = True
    assert (bench.submit()["state"], robot.plays) == ("running", 2)


def test_a_run_that_goes_wrong_keeps_what_happened_to_each_sample(bench, robot, api):
    bench.submit()
    robot.runs[-1].work(into_second_well, error="The tip is clogged.")
    job = bench.poll()
    first, second = job["receipt"]["result"]["samples"]
    assert (ending(job), states(job), bench.left) == (("failed", "run_failed", True), ["incomplete"] * 2, USED)
    assert (volumes(first)["total_ul"], first["errors"], volumes(second)["total_ul"]) == (150, [], 0)
    assert "The tip is clogged." in second["errors"][0]

    bench.submit()
    robot.runs[-1].work(into_second_well)
    api.post(f"/api/scopes/{bench.cast.scope.id}/jobs/{bench.job_id}/cancel")
    job = bench.poll()
    assert (ending(job), states(job)) == (("cancelled", "cancelled", True), ["incomplete", "untouched"])
    assert robot.runs[-1].actions == ["play", "stop"]

    bench.submit()
    next(one for one in robot.runs[-1].analysis["commands"] if "volume" in one["params"])["params"]["volume"] = 299
    robot.runs[-1].work(into_second_well)
    job = bench.poll()
    assert (ending(job), robot.runs[-1].status) == (("failed", "protocol_departed", True), "stopped")
    assert "volume_ul 299" in job["summary"]


def test_nothing_starts_on_a_robot_that_is_not_as_authorised(bench, robot, analysis, monkeypatch):
    someones = robot_mock.Run("theirs", analysis)
    for code, name, state in [
        ("device_mismatch", "about", robot.about | {"name": "another"}),
        ("device_mismatch", "about", robot.about | {"api_version": "8.8.0"}),
        ("device_busy", "runs", [someones]),
        ("protocol_departed", "analyses", {DILUTION: analysis.replace("150.0", "151.0")}),
        ("device_refused", "door_open", True),
    ]:
        with monkeypatch.context() as changed:
            changed.setattr(robot, name, state)
            assert ending(bench.submit()) == ("failed", code, False)
    robot.online = False
    assert bench.submit()["state"] == "queued"
    Job.objects.update(created_at=timezone.now() - timedelta(minutes=16))
    assert ending(bench.poll()) == ("failed", "device_unreachable", False)
    assert ([run.actions for run in robot.runs], someones.current, bench.left) == ([["stop"]], True, FULL)
    assert bench.cast.planner.get_state()["state"]["physicalRunCount"] == 0
