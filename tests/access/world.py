"""One Project with one of everything, and a secret in each place that takes one."""

import contextlib
import json
import re
import socket
import sys

import pytest
from django.db import transaction

from apps.accounts import tokens
from apps.agents.arguments import HarnessArguments, SettingsArguments
from apps.agents.setup import harness_access, preferences, profiles
from apps.benchmarks import dispatch
from apps.benchmarks.arguments import PrepareArguments
from apps.benchmarks.models import PackFolder
from apps.campaigns.arguments import RunArguments as TwoCommands
from apps.campaigns.attempts import compare
from apps.experiments import commands
from apps.experiments.arguments import RunArguments
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.ledger.models import Event
from apps.methods import authorizations
from apps.methods.protocol.call import Call
from apps.projects import webhooks
from apps.projects.arguments import WebhookArguments
from apps.runners.arguments import NewHost
from apps.runners.machines import catalog
from apps.runners.models import Environment, Execution
from apps.sweeps.arguments import SweepArguments
from apps.sweeps.lifecycle import start
from tests.access import table
from tests.methods.cast import Cast, example

PLANTED = "planted-secret"


class World:
    def __init__(self, campaign_driver, fake_agents, port):
        """Nothing may listen on the port."""
        caller, session, project = fake_agents.caller, fake_agents.session, fake_agents.project
        server = {"name": "theirs", "url": f"http://127.0.0.1:{port}/", "headers": {"X-Key": PLANTED}}
        profiles.set_harness(
            caller, HarnessArguments(name="claude", command=[sys.executable], environment={"KEY": PLANTED})
        )
        harness_access.allow(caller, "claude", [project.id])
        preferences.change(caller, project, None, SettingsArguments(connectors=[server]))
        fake_agents.profile("other", mcp_servers=[server])
        signing = webhooks.set_webhook(caller, project, WebhookArguments(url=server["url"])).secret
        machine = {"name": "box", "endpoint": {"host": "127.0.0.1", "port": port}, "username": "u"}
        host = catalog.register(caller, NewHost.parse(machine | {"password": PLANTED}))
        environment = Environment.objects.create(name="env", runner="local", language="python", created_by=caller.user)
        revision = environment.revisions.create(
            number=1, action="create", asked=[], state="failed", created_by=caller.user
        )
        Execution.objects.create(id=revision.id, runner="local", block={}, state="lost", ending={})

        attempt = campaign_driver.start().round().attempt_id
        self.task = fake_agents.task()
        experiment = fake_agents.turn(self.task, lambda agent: agent.submit("a", group="g"))
        sweep = start.start(caller, self.task, SweepArguments(request_id="s", **table.SWEEP))
        self.task.awaited.filter(target_id=sweep.id).update(required=False)  # or the Task would sleep on it
        fake_agents.end("a"), fake_agents.turn(self.task)
        session.workspace.mkdir(parents=True, exist_ok=True)
        (session.workspace / "a.txt").write_text("a")
        sync = session.syncs.create(direction="push", paths=[], overwrite=False, created_by=caller.user, state="failed")
        packs = PackFolder.objects.create(path=str(campaign_driver.folder / "packs")).path
        job = dispatch.prepare(caller, PrepareArguments(**table.JOB))

        config = example(
            "raven-host", campaign_driver.folder / "scope", ("[budget]", f'[jobs.env]\nKEY = "{PLANTED}"\n[budget]')
        )
        self.cast = cast = Cast.create(caller, "raven-host", config)
        cast.main.record_host_plan(graph={"nodes": [{"id": "n", "task": "t"}]}, assignments={"n": "specialist_b"})
        queued = cast.specialist_b.specialist_step(nodeId="n", instanceId="b", operation="run_python", payload={})
        call = Call(cast.scope)
        with transaction.atomic():
            asked = authorizations.ask(call, "run", "Run", {}, artifact := call.cite("configuration"))
        token, secret = tokens.issue(caller.user)

        self.secrets = [PLANTED, signing, secret, *cast.tokens.values()]
        self.of_the_project = {
            "project": project.id,
            "session": session.id,
            "campaign": campaign_driver.id,
            "attempt": attempt,
            "task": self.task.id,
            "agent": self.task.profile_id,
            "experiment": experiment,
            "sweep": sweep.id,
            "command": commands.run(caller, session, RunArguments(args=["true"]), self.task).id,
            "sync": sync.id,
            "document": library.add(caller, project, AddArguments(name="a.md"), b"a").id,
            "run": compare.compare(caller, TwoCommands(**table.PAIR)).campaign_id,
            "job": job.id,
            "scope": cast.scope.id,
            "authorization": asked.authorization_id,
            "artifact": artifact.id,
        }
        self.ids = self.of_the_project | {
            "runner": "local",
            **dict.fromkeys(["host", "remote-host"], host.id),
            "platform": "runner",
            "harness": "claude",
            "benchmark": "moe-forward",
            "workspace": session.id,
            "dispatch-job": job.id,
            "scope-job": queued["jobId"],
            "file": job.prompt_sha256,
            "receipt": self.task.receipts.get().pk,
            "answer": Event.objects.get(kind="experiment.succeeded").pk,
            "environment": environment.id,
            "revision": revision.id,
            "token": token.id,
            "member": "spare",
            "port": port,
            "folder": packs,
        }

    def url(self, template):
        def named(found):
            kind, name = re.sub("(?<=ss)es$|s$", "", found[1]), found[2]
            kind = "host" if name == "host_id" else "artifact" if name == "artifact_id" else kind
            kind = "scope-job" if kind == "job" else kind
            return f"{found[1]}/{1 if name in ('number', 'secret') else self.ids[kind]}"

        return re.sub(r"([\w-]+)/<(\w+)>", named, f"/{template}")

    def fill(self, body):
        return json.loads(re.sub(r"<(\w+)>", lambda found: str(self.ids[found[1]]), json.dumps(body)))


@pytest.fixture(name="world")
def a_world(campaign_driver, fake_agents):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield World(campaign_driver, fake_agents, closed.getsockname()[1])


@contextlib.contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
