"""One command takes a repository to a branch: it starts a server, and two real agent CLIs share the campaign."""

import json
import shlex
import signal
import subprocess
import threading

import httpx
import pytest

from tests import clis, isolation, sample
from tests.agents.model import Call, Model, Shell, found
from tests.lab import Lab
from tests.repository import Repository

pytestmark = [pytest.mark.isolated(install=clis.install), pytest.mark.installs]
# The benchmark reports what the two modules say that they cost, so that no verdict depends on this machine's speed.
REPO = {
    "reader.py": "COST = 6\n",
    "writer.py": "COST = 4\n",
    "test_costs.py": "import reader, writer\n\nassert reader.COST > 0 < writer.COST\n",
    "bench.py": (
        "import sys, reader, writer\n\nopen(sys.argv[1], 'w').write('{\"cost\": %d}' % (reader.COST + writer.COST))\n"
    ),
}
COMMANDS = ("--test", "python3 test_costs.py", "--bench", "python3 bench.py {result}")
METRIC = ("--metric-key", "cost", "--direction", "minimize", "--max-pairs", 7, "--warmups", 0)


class Story:
    """Each agent improves one module. The second then takes in the first's change, and is left to run the final."""

    def __init__(self):
        self.both_edited, self.both_measured = (threading.Barrier(2, timeout=200) for _ in range(2))
        self.first_finished = threading.Event()
        self.directories = set()

    def own_round(self, module, other):
        """Gives the arguments that name the campaign, and the other agent's round."""
        which = {"campaign_id": found(r"cmp_\w+", (yield))}
        self.directories.add(found(r"/\S+/autopilot_\w+", (yield Shell(f"echo COST = 1 > candidate/{module}.py; pwd"))))
        self.both_edited.wait()
        found(r"COST = [46]", (yield Shell(f"cat candidate/{other}.py")))
        found("End your turn now", (yield Call("campaign_round", which | {"hypothesis": f"Buffer the {module}."})))

        found('"verdict": "PASS"', (yield "Submitted."))
        self.both_measured.wait()
        theirs = json.loads(
            found(rf"\{{[^{{}}]*Buffer the {other}[^{{}}]*\}}", (yield Call("campaign_history", which)))
        )
        assert (theirs["verdict"], theirs["parent"]) == ("PASS", 0)
        return which, theirs["round"]

    def first(self):
        which, _ = yield from self.own_round("reader", "writer")
        found("others_at_work", (yield Call("campaign_final", which | {"reason": "I have no more ideas."})))
        found('"task_completed": ?true', (yield Call("finish_task", {"summary": "The reader is buffered."})))
        self.first_finished.set()
        yield "Done."

    def second(self):
        which, theirs = yield from self.own_round("writer", "reader")
        exported = yield Call("campaign_export", which | {"round": theirs})
        patch = json.loads(found(r'"diff --git(\\.|[^"\\])*"', exported))
        found("COST = 1", (yield Shell(f"printf %s {shlex.quote(patch)} | git -C candidate apply; cat candidate/r*")))
        assert self.first_finished.wait(200)
        yield Call("campaign_round", which | {"hypothesis": "Buffer both.", "parent": theirs})

        found('(?s)"best_round": 3.*others_rounds.*Buffer the reader', (yield "Submitted."))
        found("has not had its final", (yield Call("finish_task", {"summary": "I have no more ideas."})))
        found("End your turn now", (yield Call("campaign_final", which | {"reason": "Both are buffered."})))

        found('"verdict": "PASS"', (yield "Submitted."))
        found('"task_completed": ?true', (yield Call("finish_task", {"summary": "The final passed."})))
        yield "Done."


def add_agent(lab, cli, model):
    variables, config = clis.settings(cli, model.url)
    flags = [word for name, value in (variables | {"DO_NOT_TRACK": 1}).items() for word in ("--env", f"{name}={value}")]
    if config:
        (lab.home.parent / cli).write_text(config)
        flags += ["--config", lab.home.parent / cli]
    lab.run("harness", "set", cli, "--program", clis.PROGRAMS[cli], "--read", clis.FOLDER, *flags)
    lab.run("profile", "set", cli, "--harness", cli, "--model", "made-up", "--experiment-mcp")


def test_one_command_has_two_real_agents_share_a_campaign_and_ends_with_a_branch(tmp_path):
    isolation.require()
    lab, model, story = Lab(tmp_path, SCIENCEDISCOVERY_SANDBOX="required").migrated(), Model(), Story()
    git = Repository(tmp_path / "tables", REPO)
    lab.folder, baseline = git.path, git.commit()
    for cli in ("claude", "codex"):
        add_agent(lab, cli, model)
    model.play("You are agent 1 of 2", story.first())
    model.play("You are agent 2 of 2", story.second())

    agents = ("--agent", "claude", "--agent", "codex")
    with lab.spawn("optimize", *COMMANDS, *METRIC, *agents, stderr=subprocess.PIPE) as process:
        try:
            sample.eventually(lambda: model.errors or process.poll() is not None, 240, pause=0.2)
        finally:
            process.send_signal(signal.SIGINT)  # after an error of the model's, it would try again for minutes
        printed, progress = process.communicate()
    assert (model.errors, process.returncode) == ([], 0), printed + progress
    reply = json.loads(printed)
    assert len(story.directories) == 2
    assert (reply["state"], reply["best"]["round"], reply["assessment"]["improvement_pct"]) == ("completed", 3, 80)
    assert [git("show", f"{reply['branch']}:{name}.py") for name in ("reader", "writer")] == ["COST = 1\n"] * 2
    assert (git("rev-parse", f"{reply['branch']}^").strip(), git("status", "--porcelain")) == (baseline, "")
    assert "Round 3: PASS (gain_established) +80. Buffer both." in progress
    with pytest.raises(httpx.ConnectError):  # its server has ended with it
        httpx.get(reply["url"], trust_env=False)
