"""Jobs, budgets and artifacts, with Raven's example, whose tool runs any code."""

import hashlib

from apps.methods.execution import running
from apps.methods.models import Job
from apps.runners.models import Execution
from apps.runners.running import executions
from tests import sample
from tests.methods.cast import Cast, example

STEP = {"nodeId": "n", "instanceId": "b", "operation": "run_python"}


def specialist(console, tmp_path, *changes, **given):
    cast = Cast.create(console, "raven-host", example("raven-host", tmp_path / "scope", *changes), **given)
    cast.main.record_host_plan(graph={"nodes": [{"id": "n", "task": "t"}]}, assignments={"n": "specialist_b"})
    return cast.specialist_b


def run(actor, code):
    return actor.specialist_step(**STEP, payload={"code": code})


def test_a_job_is_only_queued_and_its_progress_does_not_move_the_revision(console, tmp_path):
    actor = specialist(console, tmp_path)
    queued = run(actor, "open('out/result.json', 'w').write('{\"a\": NaN}')")
    assert (actor.get_job(jobId=queued["jobId"])["state"], Execution.objects.count()) == ("queued", 0)
    assert actor.get_state()["budget"]["jobSeconds"]["reserved"] == 60
    assert actor.result(queued) == {"a": "NaN"}
    running.advance(queued["jobId"])
    state = actor.get_state()
    assert (state["revision"], state["budget"]["jobSeconds"]["reserved"]) == (queued["revision"], 0)
    assert Execution.objects.count() == 1


def test_failures_stay_on_record_and_use_up_the_budget(console, tmp_path):
    actor = specialist(console, tmp_path, ("jobs = 50", "jobs = 2"), ("timeout_seconds = 60", "timeout_seconds = 0.5"))
    slow = actor.finish(run(actor, "import time; time.sleep(99)"))
    broken = actor.finish(run(actor, "1 / 0"))["receipt"]["error"]
    assert (slow["state"], slow["receipt"]["error"]["code"]) == ("failed", "timeout")
    assert (broken["blame"], "ZeroDivisionError" in broken["logTail"]) == ("work", True)
    assert actor.refused("specialist_step", **STEP, payload={}) == ("blocked", "budget_exhausted")
    assert actor.get_state()["budget"]["jobSeconds"]["used"] >= 0.5


def test_time_limits_are_reserved_until_an_operator_cancels(console, tmp_path, api):
    actor = specialist(console, tmp_path, ("job_seconds = 3600", "job_seconds = 100"))
    queued = run(actor, "import time; time.sleep(99)")
    sample.eventually(lambda: running.advance(queued["jobId"]) or Job.objects.get().state == "running")
    assert actor.refused("specialist_step", **STEP, payload={}) == ("blocked", "budget_exhausted")
    cancel = f"/api/scopes/{actor.cast.scope.id}/jobs/{queued['jobId']}/cancel"
    assert api.post(cancel).status_code == 202
    assert actor.finish(queued)["state"] == "cancelled"
    assert api.post(cancel).json()["code"] == "job_ended"
    assert actor.result(run(actor, "pass")) == {}


def test_a_stage_without_an_exit_record_stays_unknown(console, tmp_path):
    actor = specialist(console, tmp_path)
    queued = run(actor, "import time; time.sleep(99)")
    running.advance(queued["jobId"])
    executions.abandon(Execution.objects.get())
    job = actor.finish(queued)
    assert (job["state"], job["seconds"], job["receipt"]["error"]["blame"]) == ("unknown", 60, "machinery")


def test_a_large_artifact_comes_in_pages_that_split_no_character(console, tmp_path):
    actor, text = specialist(console, tmp_path), "ab" + "实😀" * 30_000
    code = "open('out/a', 'wb').write(('ab' + '实😀' * 30_000).encode()); open('out/b', 'wb').write(b'\\xff')"
    first, binary = actor.finish(run(actor, code))["receipt"]["stages"][0]["outputs"]
    pages, following = [], first["artifactId"]
    while following:
        pages.append(actor.read_artifact(artifactId=following))
        following = pages[-1]["nextArtifactId"]
    assert ("".join(page["text"] for page in pages), len(pages)) == (text, 4)
    assert [page["sha256"] for page in pages] == [hashlib.sha256(page["text"].encode()).hexdigest() for page in pages]
    assert actor.export_evidence(selection=[page["artifactId"] for page in pages])["entries"] == 1
    assert actor.refused("read_artifact", artifactId=binary["artifactId"]) == ("failed", "not_text")


def test_a_job_runs_on_another_machine(console, tmp_path, box):
    actor = specialist(console, tmp_path, ("[budget]", f'[jobs]\nrunner = "{box.name}"\n[budget]'))
    assert actor.result(run(actor, "open('out/result.json', 'w').write('{\"a\": 1}')")) == {"a": 1}
    assert Execution.objects.get().runner == box.id
