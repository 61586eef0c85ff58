"""An agent's work on a real SSH machine, through the real MCP servers."""

from pathlib import Path

from apps.accounts import tokens
from apps.runners.models import Host
from apps.runners.running import supervisor
from tests import sample
from tests.fake_agents import call


def test_one_of_our_agents_pushes_runs_an_experiment_there_and_pulls(sandboxed, box, fake_agents):
    task, other = fake_agents.task(runner="box", directory='my "run" $x 实验'), fake_agents.task()
    script = """until [ -e go ]; do sleep 0.05; done
        echo '{"run_id": "r", "exit_code": 0, "metrics": {"uid": '$(id -u)'}}' > done.json"""

    def first(agent):
        assert "Its Runner is box. The Session's Runners are: local, box." in agent.text
        assert [runner["name"] for runner in agent.call("runner_list")["runners"]] == ["local", "box"]
        Path(task.directory, "train.sh").write_text(script)
        assert agent.call("run_command", args=["ls"])["output"] == ""
        assert agent.call("push_files", runner="box", paths=[other.directory])["code"] == "path_not_allowed"
        assert agent.call("push_files", runner="box")["files"] == 1
        assert agent.call("run_command", args=["ls", "."])["output"] == "train.sh\n"
        assert agent.call("run_command", args=["pwd"])["output"].endswith('/my "run" $x 实验\n')
        reply = agent.call(
            "sii_submit_experiment", args=["sh", "train.sh"], request_id="r", completion_file="done.json"
        )
        agent.defer(reply["experiment"]["id"])
        agent.call("run_command", args=["touch", "go"])

    def second(agent):
        assert '"uid": 61000' in agent.text
        assert not Path(task.directory, "done.json").exists()
        assert agent.call("pull_files", runner="box", paths=["done.json"])["state"] == "succeeded"

    fake_agents.turn(task, first)
    sample.eventually(lambda: supervisor.watch_all_once() or fake_agents.poll() or task.experiments.get().has_ended)
    fake_agents.turn(task, second)
    assert Path(task.directory, "done.json").exists()


def test_a_machine_that_is_away_is_left_out_of_prompts_and_lists(box, fake_agents):
    Host.objects.update(state="unreachable", problem="No route.", due_at=None)

    def look(agent):
        assert "The Session's Runners are: local." in agent.text
        assert agent.call("runner_list")["unavailable"] == ["The machine box is not connected. No route."]
        assert agent.call("run_command", args=["true"], runner="box")["code"] == "runner_unavailable"

    fake_agents.turn(fake_agents.task(), look)


def test_an_outside_agent_manages_an_environment_and_its_commands(conda, box, console):
    secret = tokens.issue(console.user)[1]
    where = {"runner": "box", "name": "e"}
    assert "greet=2.0" in call(secret, "manage_environment", action="create", packages=["greet"], **where)["packages"]
    asked = {"args": ["sh", "-c", "greet; sleep 60"], "runner": "box", "environment": "e", "wait_seconds": 0}
    command, again = (call(secret, "run_command", request_id="once", **asked) for _ in range(2))
    assert again["id"] == command["id"]
    sample.eventually(lambda: call(secret, "command_status", command_id=command["id"])["output"] == "hello 2\n")
    assert call(secret, "cancel_command", command_id=command["id"])["status"] == "cancelled"
    assert call(secret, "manage_environment", action="uninstall", packages=["greet"], **where)["revision"] == 2
    assert call(secret, "manage_environment", action="delete", **where)["state"] == "deleted"


def test_one_task_cannot_reach_anothers_directory_there(sandboxed, box, fake_agents):
    top, inner = fake_agents.task(directory="."), fake_agents.task(directory="inner")
    Path(inner.directory, "notes").write_text("private")
    fake_agents.turn(inner, lambda agent: agent.call("push_files", runner="box"))
    script = "touch own; cat inner/notes; echo spoilt > inner/notes"
    reply = fake_agents.turn(top, lambda agent: agent.call("run_command", args=["sh", "-c", script], runner="box"))
    there = Path(box.facts["data_dir"], "workspaces", top.session_id)
    assert ("private" in reply["output"], (there / "inner/notes").read_text(), (there / "own").exists()) == (
        False,
        "private",
        True,
    )
