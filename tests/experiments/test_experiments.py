import dataclasses
import json
import math
import os
import signal
from pathlib import Path
from unittest import mock

import pytest
from django.db import connection
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from apps.agents.lifecycle import control
from apps.experiments.accounting import policy, usage
from apps.experiments.arguments import ByHand, PolicyArguments
from apps.experiments.lifecycle import by_hand, settle, stop, watch
from apps.experiments.models import Account, Experiment, Resource
from apps.experiments.platforms import Rejected
from apps.experiments.rules import completion
from apps.ledger import evidence
from apps.projects import organise
from apps.runners.conda import revisions
from apps.runners.machines import catalog
from apps.runners.models import Environment, Host
from tests import sample
from tests.fake_agents import Outsider, crash


def test_a_job_runs_once_in_its_tasks_directory_and_keeps_its_facts(either_way, agent):
    (agent.directory / "draft").write_text('{"run_id": "r", "exit_code": 0, "metrics": {"loss": 0.5}}')
    script = "echo ran >> count; mv draft done.json; env"
    first, again = (agent.shell(script, completion_file="done.json", cpus=1) for _ in range(2))
    assert (first["submission"], again["experiment"]["id"]) == ("confirmed", first["experiment"]["id"])
    report = agent.ended(first)
    assert [report["experiment"][key] for key in ("status", "exit_code", "metrics")] == ["succeeded", 0, {"loss": 0.5}]
    assert "SCIENCEDISCOVERY_HOME" not in report["log_tail"]
    assert (agent.directory / "count").read_text() == "ran\n"
    resource = usage.records(agent.fake_agents.project.id).get()
    assert (resource.cpus, resource.seconds > 0, json.loads(evidence.read(resource.answer_id))["exit_code"]) == (
        1,
        True,
        0,
    )
    assert "RUN_ID=r" in agent("sii_command", args=["logs", first["experiment"]["id"]])["output"]


def test_a_sandboxed_job_sees_neither_the_server_nor_another_task(sandboxed, fake_agents, home, tmp_path):
    (root := tmp_path / "compute").mkdir()
    organise.grant_root(fake_agents.caller, fake_agents.project, str(root))
    (home / "secret").touch()
    others = [Outsider(fake_agents).directory, Outsider(fake_agents, directory=str(root / "theirs")).directory]
    for folder in others:
        (folder / "secret").touch()
    agent = Outsider(fake_agents)
    looks = "".join(f"test -e '{folder}/secret' && exit 1;" for folder in [home, *others])
    assert agent.ended(agent.shell(f"{looks} touch '{root}/checkpoint'"))["experiment"]["exit_code"] == 0
    assert (root / "checkpoint").exists()


def test_cancel_stops_exactly_that_job_and_a_lost_one_needs_a_person(agent, home):
    victim, lost = (
        agent.shell("echo $$ > $SCIENCEDISCOVERY_RUN_ID; exec sleep 600", name) for name in ("victim", "lost")
    )
    sample.eventually(lambda: (agent.directory / "lost").exists() and (agent.directory / "lost").read_text())
    which = {"experiment_id": lost["experiment"]["id"], "reason": "It is gone."}
    assert agent("sii_abandon_experiment", **which)["code"] == "fate_known"
    agent("sii_cancel_experiment", experiment_id=victim["experiment"]["id"])
    assert (agent.ended(victim)["experiment"]["status"], agent.get(lost)["experiment"]["status"]) == (
        "cancelled",
        "running",
    )

    row = Experiment.objects.get(run_id="lost")
    for record in (home / "runner/executions" / row.resource_id / "claimed", agent.directory / "lost"):
        os.kill(int(record.read_text()), signal.SIGKILL)
    sample.eventually(lambda: agent.fake_agents.poll() or agent.get(lost)["experiment"]["status"] == "unknown")
    assert "sii_abandon_experiment" in agent("wait", ids=[row.id])["message"]
    assert agent("sii_abandon_experiment", **which)["experiment"]["status"] == "unknown"
    assert {"id": row.id, "reason": "unknown"} in agent("finish_task", summary="s")["details"]["outstanding"]
    stop.abandon(agent.fake_agents.caller, row)
    assert (agent.get(lost)["experiment"]["status"], row.task.awaited.get(target_id=row.id).failed) == (
        "abandoned",
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"args": "python train.py"}, "args: must be a valid list"),
        ({"args": ["python train.py"]}, '["sh", "-c", "python train.py"]'),
        ({"args": ["a " * 400]}, "send an argv"),
        ({"completion_file": "."}, "it is not a regular file"),
        ({"args": []}, "at least 1 item"),
        ({"request_id": None}, "request_id"),
        ({"check_interval_minutes": 4}, "greater than or equal to 5"),
        ({"check_interval_minutes": 5.5}, "integer"),
        ({"required": False}, "not a known setting"),
        ({"platform": "cloud"}, "There are: runner, slurm, inspire, toy"),
        ({"completion_file": "../done.json"}, "Name a path in the Task's directory"),
        ({"params": {"a": "x" * 3000}}, "at most 2,000 bytes"),
        ({"params": {"a": [1]}}, "params.a: send a finite number, text"),
        ({"args": ["notebook"], "platform": "toy"}, "Send a completion_file, or required_for_task: false"),
    ],
)
def test_bad_arguments_say_what_to_send_and_store_nothing(agent, arguments, advice):
    assert advice in agent("sii_submit_experiment", **{"args": ["true"], "request_id": "r", **arguments})["error"]
    assert not Resource.objects.exists()


def test_identity_of_requests_and_of_names(agent, fake_agents):
    first = agent.toy("a")
    assert agent.toy("a", check_interval_minutes=30)["monitoring"]["check_interval_minutes"] == 30
    assert agent.toy("a")["monitoring"]["check_interval_minutes"] == 30
    assert (agent.toy("a", group="g")["code"], agent.toy("a", request_id="b")["code"]) == (
        "request_conflict",
        "name_taken",
    )
    assert Outsider(fake_agents).get(first)["code"] == "experiment_not_found"

    def reject():
        raise Rejected("No such queue.")

    fake_agents.toy.on_create = reject
    rejected = agent.toy("b")
    assert (rejected["submission"], rejected["experiment"]["problem"]) == ("rejected", "No such queue.")
    fake_agents.toy.on_create = lambda: None
    assert agent.toy("b", request_id="b2")["submission"] == "confirmed"


def test_an_uncertain_submission_is_found_by_name_and_never_sent_again(agent, fake_agents):
    fake_agents.toy.on_create = crash
    reply = agent.toy("a")
    assert (reply["submission"], reply["experiment"]["status"]) == ("unknown", "submission_unknown")
    state = fake_agents.toy.states.pop("a")
    fake_agents.poll()
    assert agent.toy("a")["submission"] == "unknown"
    fake_agents.toy.states["a"] = state
    fake_agents.poll()
    assert (agent.get(reply)["experiment"]["status"], fake_agents.toy.creates["a"]) == ("running", 1)


@pytest.mark.parametrize("give_up", [stop.cancel, stop.abandon])
def test_a_job_that_was_given_up_before_it_started_never_starts(agent, fake_agents, give_up):
    with mock.patch("apps.runners.running.executions.start", crash):
        assert agent.shell("touch ran")["submission"] == "unknown"
    give_up(fake_agents.caller, Experiment.objects.get())
    sample.eventually(lambda: fake_agents.poll() or Resource.objects.get().status == "cancelled")
    assert not (agent.directory / "ran").exists()


def test_a_cancel_goes_out_even_while_queries_fail(agent, fake_agents):
    agent("sii_cancel_experiment", experiment_id=agent.toy("a")["experiment"]["id"])
    fake_agents.toy.on_query = crash
    fake_agents.poll()
    assert fake_agents.toy.cancels == ["a"]


def test_by_hand_a_request_outlives_its_task_and_no_folder_is_hidden_from_its_owner(
    sandboxed, agent, fake_agents, tmp_path
):
    (inner := tmp_path / "work" / "runs").mkdir(parents=True)

    def submit(folder, script):
        return by_hand.submit_by_hand(
            fake_agents.caller, ByHand(args=["sh", "-c", script], request_id=script, directory=str(folder))
        )

    first = submit(inner, "true")
    control.cancel(fake_agents.caller, first.task)
    assert submit(inner, "true") == first
    Outsider(fake_agents)
    for folder, script in ((inner.parent, "touch runs/model"), (fake_agents.session.workspace, "touch tasks/*/")):
        submit(folder, script)
    sample.eventually(lambda: fake_agents.poll() or not Experiment.objects.filter(ended_at=None).exists())
    assert (inner / "model").exists()
    assert Experiment.objects.get(run_id="touch tasks/*/").status == "failed"  # and does not seem to succeed


def test_metrics_that_are_left_out_are_named():
    metrics = {"layers": {f"n{n}": n for n in range(120)}, "loss": 0.5, "note": "0.41"}
    found = completion.parse(json.dumps({"run_id": "r", "exit_code": 0, "metrics": metrics}), "r")
    assert (found.metrics["loss"], len(found.metrics), "note, layers.n99" in found.remark) == (0.5, 100, True)


def test_queries_are_batched_and_back_off_to_five_minutes(agent, fake_agents):
    batch = [{"args": ["job"], "name": f"n{n}", "request_id": f"n{n}", "platform": "toy"} for n in range(3)]
    entries = agent("sii_submit_batch", experiments=[batch[0], {"args": []}, *batch[1:]])["experiments"]
    assert [entry["submission"] for entry in entries] == ["confirmed", "rejected", "confirmed", "confirmed"]
    fake_agents.toy.on_query, pauses = crash, []
    for _ in range(6):
        with mock.patch("django.utils.timezone.now", return_value=(asked := timezone.now())):
            fake_agents.poll()
        pauses.append(math.ceil((Resource.objects.first().due_at - asked).total_seconds() / 30) * 30)
    assert (fake_agents.toy.queries, pauses) == ([3] * 6, [30, 60, 120, 240, 300, 300])
    fake_agents.toy.on_query = lambda: None
    fake_agents.end("n0", state="SOMETHING_NEW")
    assert sorted(Resource.objects.values_list("status", "failures")) == [
        ("running", 0),
        ("running", 0),
        ("unknown", 0),
    ]


def test_a_service_ends_by_its_file_and_keeps_one_usage_record(agent, fake_agents):
    ready = agent.toy("nb", "notebook", required_for_task=False)["experiment"]
    assert (ready["status"], ready["completion_scope"]) == ("resource_ready", "resource_startup")
    where = {"kind": "notebook", "name": "nb", "workspace": "main", "platform": "toy", "completion_file": "done.json"}
    run, other = (agent("sii_register_experiment", **where, request_id=name) for name in ("one", "two"))
    file = agent.directory / "done.json"
    for text in (
        '{"run_id": "zero", "exit_code": 0}',
        '{"run_id": "one", "exit_',
        '{"run_id": "one", "exit_code": true}',
    ):
        file.write_text(text)
        fake_agents.poll()
        assert agent.get(run)["experiment"]["status"] == "running"
    file.write_bytes(b'\xef\xbb\xbf{"run_id": "one",\r\n "exit_code": 3}\r\n')
    fake_agents.poll()
    assert [agent.get(reply)["experiment"]["status"] for reply in (run, other)] == ["failed", "running"]

    sharer = Outsider(fake_agents, directory=str(agent.directory))
    assert sharer("sii_register_experiment", **where, request_id="one")["code"] == "completion_file_stale"
    assert sharer("sii_register_experiment", **where, request_id="two")["code"] == "completion_file_used"
    fake_agents.end("nb", state="cancelled")
    assert agent.get(other)["experiment"]["status"] == "cancelled"
    assert (usage.records(fake_agents.project.id).get().ended_at is not None, fake_agents.toy.creates["nb"]) == (
        True,
        1,
    )


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda file: None, "is missing"),
        (lambda file: file.write_text("{"), "is not whole JSON"),
        (lambda file: file.write_text('{"run_id": "old", "exit_code": 0}'), "is of another run"),
        (lambda file: file.write_text('{"run_id": "a", "exit_code": 0}'.ljust(70_000)), "larger than 64 KiB"),
        (lambda file: file.symlink_to("/etc/hostname"), "it is a link"),
    ],
)
def test_a_job_that_ends_without_its_promised_file_says_so(agent, fake_agents, make, problem):
    reply = agent.toy("a", completion_file="done.json")
    make(agent.directory / "done.json")
    fake_agents.end("a")
    experiment = agent.ended(reply)["experiment"]
    assert (experiment["status"], problem in experiment["problem"]) == ("failed", True)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
)


@given(
    st.fixed_dictionaries(
        {}, optional={"run_id": st.just("r") | JSON, "exit_code": JSON, "result_path": JSON, "metrics": JSON}
    )
)
def test_any_file_completes_only_with_its_run_id_and_an_integer(content):
    found = completion.parse(json.dumps(content), "r")
    code = content.get("exit_code")
    assert isinstance(found, completion.Completion) == (
        content.get("run_id") == "r" and type(code) is int and abs(code) < 2**63
    )
    json.dumps(vars(found), allow_nan=False)


def test_past_the_cap_on_gpu_hours_submissions_are_refused(agent, fake_agents):
    policy.change(fake_agents.caller, fake_agents.project, PolicyArguments(gpu_hours_cap=10))
    agent.toy("a", gpus=8)
    assert agent.toy("b")["submission"] == "confirmed"
    Resource.objects.update(started_at=timezone.now() - timezone.timedelta(hours=2))
    assert "16.00 of its 10 GPU hours" in agent.toy("c")["error"]
    assert agent.toy("b")["submission"] == "confirmed"  # a replay is still answered


def test_a_cap_of_nothing_refuses_work_with_gpus_and_no_other(agent, fake_agents, monkeypatch):
    monkeypatch.setattr("apps.experiments.lifecycle.jobs.start_once", lambda *_: crash())  # so that no sbatch can run
    policy.change(fake_agents.caller, fake_agents.project, PolicyArguments(gpu_hours_cap=0))
    refused = [agent.toy("a", gpus=1), agent("run_command", args=["true"], gpus=1)]
    refused += [agent.submit("slurm", [asked, "--wrap", "true"], "r") for asked in ("-G1", "--gres=gpu:a100:2")]
    assert [reply.get("code") for reply in refused] == ["gpu_hours_spent"] * 4
    assert agent.toy("b")["submission"] == "confirmed"


def test_a_job_with_no_execution_keeps_its_revision_on_the_machine(agent, fake_agents, api, tmp_path):
    user, plan = fake_agents.caller.user, fake_agents.toy.plan
    environment = Environment.objects.create(runner="local", name="e", language="python", created_by=user)
    for number in (1, 2, 3):
        (prefix := tmp_path / f"home/runner/scientific-envs/envs/{environment.id}/r{number}/env").mkdir(parents=True)
        environment.revisions.create(number=number, asked=[], state="ready", prefix=prefix, created_by=user)
    oldest = environment.revisions.last()
    fake_agents.toy.plan = lambda *given: dataclasses.replace(plan(*given), environment=oldest.id)
    agent.toy("a")
    revisions.tidy("local")
    assert Path(oldest.prefix).exists()
    assert api.delete("/api/runners/local/environments/e").json()["code"] == "environment_in_use"
    fake_agents.end("a"), revisions.tidy("local")
    assert not Path(oldest.prefix).exists()


def test_a_job_with_no_execution_keeps_its_login_node_where_it_is(agent, fake_agents, api, monkeypatch):
    monkeypatch.setattr(catalog, "_connect", lambda host: None)
    host = Host.objects.create(name="login", kind="ssh", protocol="ssh", username="ada", port=22, state="connected")
    agent.toy("a")
    Account.objects.update(name=host.id)
    url = f"/api/remote-hosts/{host.id}"
    for change in ({"dataDir": "/scratch/new"}, {"username": "bo"}, {"endpoint": {"port": 2222}}):
        assert api.patch(url, change).json().get("code") == "runner_in_use"
    assert api.delete(url).status_code == 409
    fake_agents.end("a")
    assert api.delete(url).status_code == 204


def test_a_command_that_creates_a_service_submits_it_as_not_required_and_says_when_it_repeats(agent, fake_agents):
    fake_agents.toy.as_submission = lambda args: args
    first, again = (agent("sii_command", platform="toy", args=["notebook"]) for _ in range(2))
    assert (first["experiment"]["status"], again["experiment"]["id"]) == ("resource_ready", first["experiment"]["id"])
    assert ["send a new request_id" in reply["message"] for reply in (first, again)] == [False, True]
    assert agent("sii_command", platform="toy", args=["job"])["experiment"]["required_for_task"]


def test_by_hand_only_a_task_can_require_it(agent, api):
    order = {"args": ["job"], "platform": "toy", "requiredForTask": True}
    assert "requiredForTask needs taskId" in api.post("/api/experiments", order).json()["error"]
    assert api.post("/api/experiments", order | {"taskId": agent.task_id}).json()["experiment"]["requiredForTask"]


def test_commands_and_guides(agent):
    assert "logs NAME_OR_ID" in agent("sii_command", args=["help"])["output"]
    assert agent("sii_command", args=["rm", "-rf"])["code"] == "command_not_allowed"
    made = [agent("sii_command", args=["run", "true"])["experiment"]["id"] for _ in range(2)]
    assert made == [Experiment.objects.get().id] * 2
    twin = agent("sii_register_experiment", kind="job", name=made[0], workspace="local", request_id="twin")
    assert (agent.ended(twin)["experiment"]["status"], Resource.objects.count()) == ("succeeded", 1)
    assert agent("sii_read_knowledge")["documents"][0] == "SKILL.md"
    assert "Never poll" in agent("sii_read_knowledge", path="SKILL.md")["text"]
    assert agent("sii_read_knowledge", path="../__init__.py")["code"] == "guide_not_found"


def test_endings_share_a_transaction_and_a_bad_one_spoils_no_other(fake_agents, agent, monkeypatch):
    names, end, transactions = [f"job-{n}" for n in range(watch.RECORDED_TOGETHER + 2)], settle.end, set()
    for name in names:
        agent.toy(name)

    def watched(experiment, *rest):
        transactions.add(connection.savepoint_ids[0])  # the test itself is in a transaction
        end(experiment, *rest)
        assert experiment.title != "job-3"

    monkeypatch.setattr(settle, "end", watched)
    fake_agents.end(*names)
    assert len(transactions) == 2
    assert list(Experiment.objects.exclude(status="succeeded").values_list("title", "resource__failures")) == [
        ("job-3", 1)
    ]


def test_what_a_dead_poller_left_unrecorded_does_not_wait_for_the_next_round(fake_agents, agent, settings):
    settings.SII_REFRESH_MS = 10**9
    reply = agent.toy("a")
    fake_agents.toy.states["a"], account = "succeeded", Account.objects.get()
    watch.scan(), watch.poll(account.pk)
    assert agent.get(reply)["experiment"]["status"] == "running"
    Account.objects.update(lease_holder="another-host:1", lease_until=timezone.now())
    watch.scan(), watch.poll(account.pk)
    assert agent.get(reply)["experiment"]["status"] == "succeeded"


def test_a_command_may_name_thousands_of_files(either_way, agent):
    shards = [f"data/shard-{number:05}.tar" for number in range(4996)]
    reply = agent.submit("runner", ["sh", "-c", "echo $#", "sh", *shards], "many")
    assert agent.ended(reply)["log_tail"] == "4996\n"
    assert "may have 5,000 words, and this has 9,992" in agent.submit("runner", shards * 2, "more")["error"]


def test_a_running_job_shows_its_log_and_says_when_it_is_being_stopped(agent):
    experiment_id = (reply := agent.toy("a"))["experiment"]["id"]
    assert agent.get(reply)["log_tail"] == agent("get_result", id=experiment_id)["facts"]["log_tail"]
    assert "cancel it" in agent.get(reply)["message"]
    for report in (agent("sii_cancel_experiment", experiment_id=experiment_id), agent.get(reply)):
        assert report["message"] == (
            "It is being stopped, and ends once its platform confirms that. You can work on, or wait for it."
        )


def test_logs_crowd_no_result_out_of_a_wait(agent, fake_agents):
    names = list("abcdefgh")
    ids = [agent.toy(name, completion_file=f"{name}.json")["experiment"]["id"] for name in names]
    for name in names:
        (agent.directory / f"{name}.json").write_text(
            json.dumps({"run_id": name, "exit_code": 0, "metrics": {name: 1}})
        )
    fake_agents.toy.log_tail = lambda resource, size: "损失\n" * 400 + "done"
    fake_agents.end(*names)
    reply = agent("wait", ids=ids, wake_on="all")
    assert [result["facts"]["metrics"] for result in reply["results"]] == [{name: 1} for name in names]
    assert all(result["facts"]["log_tail"].endswith("损失\ndone") for result in reply["results"])
    assert "get_result has more" in reply["message"]
    assert len(json.dumps(reply, ensure_ascii=False).encode()) < 9000
    assert len(agent("get_result", id=ids[0])["facts"]["log_tail"]) == settle.TAIL_CHARACTERS
