"""The inspire platform: the real CLI, against a made-up service."""

import json
import re

import pytest

from apps.agents.arguments import StartArguments
from apps.experiments.accounting import usage
from apps.experiments.models import Resource
from apps.experiments.setup.acceptance import Acceptance
from tests import inspire, isolation
from tests.inspire import BILLED, create

pytestmark = [pytest.mark.isolated(install=inspire.install), pytest.mark.installs]
CREATE = "CreateJobConsole"
both_versions = pytest.mark.parametrize("version", inspire.VERSIONS)


@pytest.fixture
def version():
    return inspire.VERSIONS[0]


@pytest.fixture
def service(version, settings, tmp_path, monkeypatch):
    isolation.require()
    settings.INSPIRE_BIN = str(inspire.program(version))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    # The CLI's first start compiles it, which a busy machine does not do in time.
    monkeypatch.setattr("apps.experiments.platforms.inspire.InspirePlatform.timeout_seconds", 90)
    with inspire.Service(tmp_path / "user") as service:
        yield service


def job(agent, name, **more):
    return agent.submit("inspire", create("job", name), more.pop("request_id", name), **more)


def statuses(agent, *replies):
    agent.fake_agents.poll()
    return [agent.get(reply)["experiment"]["status"] for reply in replies]


def command(agent, *args):
    return agent("sii_command", platform="inspire", args=args)


def cancel(agent, *replies):
    for reply in replies:
        agent("sii_cancel_experiment", experiment_id=reply["experiment"]["id"])
    agent.fake_agents.poll()


def test_each_other_kind_is_created_polled_and_stopped(service, agent, fake_agents):
    kinds = ("hpc", "ray", "serving")
    replies = [
        agent.submit("inspire", create(kind, f"{kind}_a"), kind, completion_file=f"{kind}.json") for kind in kinds
    ]
    assert [(reply["submission"], reply["experiment"]["status"]) for reply in replies] == [("confirmed", "queued")] * 3
    for kind, state in zip(kinds, ("RUNNING", "RUNNING", "SOMETHING_NEW"), strict=True):
        service.set(f"{kind}_a", state)
    assert statuses(agent, *replies) == ["running", "running", "unknown"]
    assert "SOMETHING_NEW" in agent.get(replies[2])["experiment"]["problem"]
    cancel(agent, *replies)
    assert statuses(agent, *replies) == ["cancelled"] * 3
    sizes = {row.kind: (row.cpus, row.gpus) for row in usage.records(fake_agents.project.id)}
    assert sizes == {"hpc": (8, 1), "ray": (24, 3), "serving": (8, 1)}


@both_versions
def test_jobs_end_by_their_exact_names_under_their_own_account(service, agent, version):
    service.add("job", "eval-10", "RUNNING")
    first, second = job(agent, "eval-1"), command(agent, "inspire", "--json", *create("job", "eval-2"))
    assert (first["submission"], second["experiment"]["state"], len(service.rows)) == ("confirmed", "QUEUING", 3)
    service.add("job", "eval-20", "RUNNING"), service.add("job", "eval-21", "RUNNING")
    service.set("eval-1", "RUNNING"), service.set("eval-2", "MIGRATING")
    assert statuses(agent, first, second) == ["running", "unknown"]

    service.sign_in("second")
    service.add("job", "eval-1", "SUCCEEDED", account="second")
    service.requests.clear()
    assert statuses(agent, first) == ["running"]
    error = agent.get(first)["monitoring"]["query_error"]
    assert ("account use first" in error if version == "6.2.0" else error is None) is True
    assert "second" not in dict(service.requests)
    service.sign_in("first")

    service.rows.remove(hidden := service.named("eval-1")[1])
    for verb in (["status"], ["stop"], ["delete", "--yes"]):
        assert command(agent, "job", *verb, "eval-1", "--workspace=lab")["code"] == "resource_not_found"
    cancel(agent, first, second)
    assert (agent.get(first)["experiment"]["status"], statuses(agent, second)) == ("running", ["cancelled"])
    assert (statuses(agent, first), service.named("eval-10")[0]["status"]) == (["unknown"], "job_running")
    service.rows.append(hidden | {"status": "job_failed"})
    assert statuses(agent, first) == ["failed"]
    assert agent.get(first)["log_tail"] == "loss 0.4"


@pytest.mark.parametrize(
    ("faults", "submission", "made", "says"),
    [
        ({CREATE: [(True, "drop")]}, "confirmed", 1, None),
        ({CREATE: [(True, 502)]}, "confirmed", 2, "Duplicates: Inspire has 2"),
        pytest.param({CREATE: [(False, 502), (False, "Conflict")]}, "unknown", 0, None, marks=pytest.mark.slow),
        ({CREATE: [(False, "InvalidParameter")]}, "rejected", 0, "InvalidParameter"),
        ({"ListProjects": [(False, 429)] * 9}, "rejected", 0, "limiting our rate"),
        pytest.param({"ListJobs": [(False, 429)] * 3}, "rejected", 0, "Nothing was sent", marks=pytest.mark.slow),
        ({CREATE: [(False, 429)] * 3}, "unknown", 0, None),
        pytest.param({CREATE: [(False, "InternalError")] * 3}, "unknown", 0, None, marks=pytest.mark.slow),
    ],
    ids=["lost", "502", "502-then-no", "no", "429-before", "429-at-once", "429", "open"],
)
def test_confirmed_rejected_and_unknown_stay_distinct(service, agent, faults, submission, made, says):
    service.faults.update({action: list(planned) for action, planned in faults.items()})
    reply = job(agent, "a")
    problem = reply["experiment"]["problem"]
    assert (reply["submission"], len(service.rows)) == (submission, made)
    assert says in problem if says else problem is None
    if made == 2:
        cancel(agent, reply)
        assert [row["status"] for row in service.rows] == ["job_stopped"] * 2


@both_versions
def test_a_lost_reply_is_reconciled_and_a_rate_limit_changes_no_status(service, agent, api, version):
    assert api.post("/api/platforms/inspire/check").json()["checks"][0]["said"] == f"CLI {version}, signed in as first."
    service.faults.update({CREATE: [(True, "drop")], "ListJobs": [(True, None), *[(False, "InternalError")] * 9]})
    reply = job(agent, "a")
    assert (reply["submission"], job(agent, "a")["submission"]) == ("unknown", "unknown")
    service.faults.clear()
    assert (statuses(agent, reply), service.requests.count(("first", CREATE))) == (["queued"], 1)
    service.set("a", "SUCCEEDED")
    service.faults["ListJobs"] = [(False, 429)] * 9
    assert statuses(agent, reply) == ["queued"]
    assert "limiting our rate" in agent.get(reply)["monitoring"]["query_error"]


def test_a_notebook_is_ready_serves_two_experiments_and_is_stopped(service, agent, fake_agents, api):
    api.patch("/api/platforms/inspire", {"settings": {"billingProject": BILLED}})
    notebook = agent.submit("inspire", create("notebook", "bench"), "nb", required_for_task=False)
    assert notebook["experiment"]["status"] == "queued"
    service.set("bench", "RUNNING")
    assert statuses(agent, notebook) == ["resource_ready"]

    def register(run_id, name="bench"):
        where = {"kind": "notebook", "name": name, "workspace": "lab", "completion_file": f"{run_id}.json"}
        return agent("sii_register_experiment", platform="inspire", request_id=run_id, **where)

    runs = [register("zero"), register("seven")]
    service.add("notebook", "theirs", "RUNNING", project="other")
    assert register("x", "theirs")["code"] == "billing_project_pinned"
    assert statuses(agent, *runs) == ["running"] * 2
    for run_id, code in (("zero", 0), ("seven", 7)):
        (agent.directory / f"{run_id}.json").write_text(json.dumps({"run_id": run_id, "exit_code": code}))
    assert statuses(agent, *runs) == ["succeeded", "failed"]
    cancel(agent, notebook)
    fake_agents.poll()
    used = usage.records(fake_agents.project.id).get()
    assert (service.named("bench")[0]["status"], used.status, used.ended_at is not None) == (
        "STOPPED",
        "cancelled",
        True,
    )

    service.set("bench", "RUNNING")  # a person starts it again
    assert (statuses(agent, register("third")), Resource.objects.count()) == (["running"], 2)


def test_a_name_that_is_taken_there_is_rejected_and_commands_give_real_text(service, agent):
    service.add("job", "old", "SUCCEEDED")
    assert (job(agent, "old")["submission"], len(service.rows)) == ("rejected", 1)
    assert re.search("(?s)--name.*--quota.*--dry-run", command(agent, "job", "create", "--help")["output"])
    assert json.loads(command(agent, *create("job", "new", "--dry-run"))["output"])["data"]["dry_run"]
    assert command(agent, "job", "quota")["exit_code"] == 2
    (agent.directory / "jobs.json").write_text("{}")
    dry = command(agent, "job", "batch", "jobs.json", "--dry-run")
    assert (dry["exit_code"], "jobs" in dry["output"], len(service.rows)) == (10, True, 1)


@pytest.mark.slow
def test_the_acceptance_passes(service, fake_agents, settings, tmp_path):
    settings.INSPIRE_BIN, service.first_state = str(inspire.with_a_notebook_here(tmp_path)), "RUNNING"
    report = Acceptance(fake_agents.caller, "inspire", inspire.OPTIONS, StartArguments(title="t"), 30).run()
    assert [check.passed for check in report.checks] == [True] * 7, report
    assert [(row["name"], row["status"]) for row in service.rows] == [(report.name, "STOPPED")]
