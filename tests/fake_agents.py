"""Tasks in one process. A puppet stands in for the harness and a toy for the platform; the rest is the real thing."""

import json
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path
from unittest import mock

from django.db.models import F
from django.utils import timezone
from rest_framework.test import APIClient

from apps.accounts import tokens
from apps.agents.arguments import HarnessArguments, ProfileArguments, TaskArguments
from apps.agents.harnesses import interface as i
from apps.agents.lifecycle import create, reconcile
from apps.agents.models import Awaited, Task, Turn
from apps.agents.running import turns
from apps.agents.setup import profiles
from apps.experiments.lifecycle import follow, watch
from apps.experiments.models import Account, Feed, Resource
from apps.experiments.platforms import Identity, Observation, Platform, Settings
from apps.projects import organise
from tests import sample

_client = APIClient()  # one, since each new one lists all static files


def rpc(secret, route, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Authorization": f"Bearer {secret}", "Accept": "application/json, text/event-stream"}
    return _client.post(route, body, format="json", headers=headers)


def call(secret, tool, meta=None, **arguments):
    route = "/mcp/sii" if tool.startswith("sii_") else "/mcp"
    reply = rpc(secret, route, "tools/call", name=tool, arguments=arguments, _meta=meta or {}).json()
    if "jsonrpc" in reply and "error" in reply:
        return {"error": reply["error"]["message"], **reply["error"].get("data", {})}
    return reply["result"]["structuredContent"] if "result" in reply else reply


class Toy(Platform):
    """Its resources are in whatever state a test has set. Args are [kind]."""

    guides = Path(__file__).parent

    def __init__(self):
        super().__init__(Settings())
        self.states, self.creates, self.queries, self.cancels = {}, Counter(), [], []
        self.on_create = self.on_query = lambda: None

    def plan(self, place, order):
        return Identity(
            account="lab", kind=order.args[0], workspace="main", name=order.name or order.id, gpus=order.gpus
        )

    def create(self, resource):
        self.creates[resource.name] += 1
        self.states[resource.name] = "running"
        self.on_create()
        return self._see(resource)

    def reconcile(self, resource):
        self.on_query()
        return self._see(resource) if resource.name in self.states else None

    def query(self, resources):
        self.queries.append(len(resources))
        self.on_query()
        return {resource.id: self._see(resource) for resource in resources if resource.name in self.states}

    def cancel(self, resource):
        self.cancels.append(resource.name)

    def find(self, place, kind, name, workspace):
        return Identity(account="lab", kind=kind, workspace=workspace, name=name)

    def log_tail(self, resource, size):
        return f"log of {resource.name} ".ljust(size, ".")

    def _see(self, resource):
        state = self.states[resource.name]
        return Observation(status=state, answer=f"STATE={state}", exit_code={"succeeded": 0, "failed": 7}.get(state))


class Agent:
    """What a test does in a turn. Its calls go through the real MCP servers, with the turn's key."""

    def __init__(self, launch, text, witness):
        self.launch, self.text, self.show = launch, text, witness
        self.conversation = launch.conversation or "conversation-1"
        self.key = launch.servers[-1].headers["Authorization"].removeprefix("Bearer ")
        self.calls = 0

    def connect(self):
        for server in self.launch.servers:
            if server.name in i.OUR_SERVERS:
                rpc(self.key, server.url.removeprefix("http://127.0.0.1:8000"), "tools/list")

    def hear(self):
        self.show(i.Heard("native_event", self.conversation, self.text, {}))

    def call(self, tool, shown=True, **arguments):
        self.calls += 1
        reply = call(self.key, tool, {"callId": f"call-{self.calls}"}, **arguments)
        if shown:
            self.show(self.event(tool, reply))
        return reply

    def event(self, tool, reply):
        return i.Called(self.conversation, "ours", tool, f"call-{self.calls}", {}, json.dumps(reply), "error" in reply)

    def submit(self, name, kind="job", **more):
        reply = self.call("sii_submit_experiment", args=[kind], name=name, request_id=name, platform="toy", **more)
        return reply["experiment"]["id"] if "experiment" in reply else reply

    def defer(self, *ids, **more):
        return self.call("defer_task", ids=list(ids), context="saved", **more)

    def finish(self, **more):
        return self.call("finish_task", summary="Done.", **more)


class FakeAgents:
    def __init__(self, caller, patch):
        self.caller, self.toy = caller, Toy()
        self.session = organise.default_session(caller)
        self.project = self.session.project
        patch.setattr("apps.experiments.platforms.registry.entry_points", lambda group: [self._entry_point()])
        patch.setattr("apps.agents.lifecycle.gate.PROOF_SECONDS", 0)
        profiles.set_harness(caller, HarnessArguments(name="claude", command=[sys.executable]))
        self.profile("worker")

    def _entry_point(self):
        entry = mock.Mock(load=lambda: type("Installed", (Toy,), {"__new__": lambda *_: self.toy}))
        entry.name = "toy"
        return entry

    def profile(self, name, project=None, **more):
        arguments = ProfileArguments(name=name, **{"harness": "claude", "experiment_mcp": True, **more})
        return profiles.save_profile(self.caller, project or self.project, arguments)

    def task(self, session=None, **more):
        arguments = TaskArguments(**{"prompt": "Study it.", "agent": "worker", **more})
        return create.create_task(self.caller, session or self.session, arguments)

    def turn(self, task, act=lambda agent: None, *, hears=True, connects=True, opens=None, seat=None):
        """Lets beat pass, then runs the Task's next turn. Gives what `act(agent)` gave."""
        reconcile.scan()
        turn, given, witnesses = task.turns.get(state__in=Turn.LIVE), [], []
        real_witness = turns.TurnRecorder

        class Puppet(i.Driver):
            def start(self):
                return mock.Mock()

            def turn(self, text):
                agent = Agent(self.launch, text, witnesses[0].see)
                yield i.Opened(opens or agent.conversation)
                if connects:
                    agent.connect()
                if hears:
                    agent.hear()
                try:
                    given.append(act(agent))
                except AssertionError as error:
                    raise Escape from error
                yield i.Said("Handoff.")

        def witness(*arguments):
            witnesses.append(real_witness(*arguments))
            return witnesses[0]

        if seat and seat.driver:  # a resident, whose process is kept
            seat.driver = Puppet(seat.driver.launch)
        with (
            mock.patch.dict("apps.agents.running.launch.DRIVERS", claude=Puppet),
            mock.patch.object(turns, "TurnRecorder", witness),
        ):
            try:
                turns.run(turn.id, seat)
            except Escape as escape:
                raise escape.__cause__ from None
        task.refresh_from_db()
        assert "could not run or follow" not in Turn.objects.get(pk=turn.pk).error
        return given[0] if given else None

    def poll(self):
        Resource.objects.exclude(due_at=None).update(due_at=timezone.now())
        for account in Account.objects.all():
            watch.poll(account.pk)

    def follow(self):
        """Reads the running jobs' files, as the next pass would."""
        Feed.objects.exclude(due_at=None).update(due_at=timezone.now(), searched_at=None)
        for account in Account.objects.all():
            follow.follow(account.pk)

    def end(self, *names, state="succeeded"):
        self.toy.states.update(dict.fromkeys(names, state))
        self.poll()

    def pass_time(self, **span):
        ago = timedelta(**span)
        Awaited.objects.update(checked_at=F("checked_at") - ago)
        Task.objects.update(due_at=F("due_at") - ago, retry_at=F("retry_at") - ago)
        reconcile.scan()

    def state(self, task):
        task.refresh_from_db()
        return task.attention_code or ("awake" if task.state in ("queued", "running") else task.state)


class Escape(BaseException):
    """Carries a test's own failure past the turn's handling of errors."""


def crash(agent=None):
    raise i.TurnFailed("It was killed.")


class Outsider:
    """An agent with a personal token, and a Task."""

    def __init__(self, fake_agents, **where):
        self.fake_agents, self.secret = fake_agents, tokens.issue(fake_agents.caller.user, experiment_mcp=True)[1]
        task = self("start_task", title="t", **where)
        self.task_id, self.directory = task["task_id"], Path(task["directory"])

    def __call__(self, tool, **arguments):
        return call(self.secret, tool, **arguments)

    def toy(self, name, kind="job", **more):
        return self(
            "sii_submit_experiment", **{"args": [kind], "name": name, "request_id": name, "platform": "toy", **more}
        )

    def get(self, reply):
        return self("sii_get_experiment", experiment_id=reply["experiment"]["id"])

    def shell(self, script, request_id="r", **more):
        return self("sii_submit_experiment", args=["sh", "-c", script], request_id=request_id, **more)

    def submit(self, platform, args, request_id, **more):
        return self("sii_submit_experiment", platform=platform, args=args, request_id=request_id, **more)

    def until(self, reply, reached):
        """Polls until its record satisfies `reached`, and gives that record."""
        return sample.eventually(
            lambda: self.fake_agents.poll() or (reached(now := self.get(reply)["experiment"]) and now), 60, pause=0.3
        )

    def ended(self, reply):
        return sample.eventually(
            lambda: self.fake_agents.poll() or ((now := self.get(reply))["experiment"]["ended_at"] and now)
        )
