"""A scope's actors. `Cast` posts envelopes in this process; `bridged` goes through our bridge to a real server."""

import contextlib
import functools
import hashlib
import json
import shutil
import subprocess
import threading
import uuid
from pathlib import Path

from django.test import Client

from apps.methods import scopes
from apps.methods.arguments import CreateArguments
from apps.methods.contract import METHODS
from apps.methods.contract.terms import Mode
from apps.methods.execution import running
from apps.methods.models import Scope
from tests import sample

EXAMPLES = Path(__file__).parents[2] / "examples" / "methods"


def example(method, folder, *changes, files=None):
    """A copy of the method's example, with pairs of old and new text replaced in scope.toml."""
    path = shutil.copytree(EXAMPLES / method, folder) / "scope.toml"
    for old, new in changes:
        assert old in path.read_text(), old
        path.write_text(path.read_text().replace(old, new))
    sample.write(folder, files or {})
    return path


class Actor:
    """`actor.get_job(jobId=...)` gives the data of a reply that must be ok."""

    def __init__(self, cast, name):
        self.cast, self.name = cast, name

    def __getattr__(self, operation):
        return functools.partial(self._ok, operation)

    def send(self, operation, /, **arguments):
        """The whole reply. A write gets a new id and the current revision, unless they are given."""
        cast, known = self.cast, METHODS[self.cast.method].operation(operation)
        if not known or known.mode is Mode.READ or "expectedRevision" in arguments:
            return cast.heard(self.name, cast.exchange(self.name, operation, arguments))
        arguments.setdefault("requestId", str(uuid.uuid4()))
        while True:
            reply = self.send(operation, **arguments, expectedRevision=cast.revision)
            if reply["data"].get("code") != "revision_conflict":
                return reply

    def refused(self, operation, /, **arguments):
        reply = self.send(operation, **arguments)
        assert reply["status"] != "ok", reply
        return reply["status"], reply["data"]["code"]

    def finish(self, queued):
        """What get_job says once the job has ended."""

        def ended():
            self.cast.work(queued["jobId"])
            return (job := self.get_job(jobId=queued["jobId"]))["terminal"] and job

        return sample.eventually(ended, 240, self.cast.pause)

    def result(self, queued):
        job = self.finish(queued)
        assert job["state"] == "succeeded", job
        return job["receipt"]["result"]

    def text(self, artifact_id):
        return self.read_artifact(artifactId=artifact_id)["text"]

    def _ok(self, operation, /, **arguments):
        reply = self.send(operation, **arguments)
        assert reply["status"] == "ok", reply
        return reply["data"]


class Cast:
    """`cast.judge` is that actor. `replies` has all that any of them was told."""

    pause = 0.02

    def __init__(self, issued):
        self.issued, self.method, self.tokens = issued, issued["method"], issued["tokens"]
        self.revision, self.replies, self.evidence = 0, [], {}
        self.client = Client(enforce_csrf_checks=True)
        for name in self.tokens:
            setattr(self, name, Actor(self, name))

    @classmethod
    def create(cls, caller, method, config=None, **more):
        """Of the example, without a `config`."""
        given = {"config": str(config)} if config else {"example": True}
        arguments = CreateArguments.parse({"method": method, "scope_id": f"s-{uuid.uuid4()}", **given, **more})
        return cls(scopes.create(caller, arguments).plain())

    @property
    def scope(self):
        return Scope.objects.get(pk=self.issued["id"])

    def envelope(self, actor, operation, arguments):
        named = {"method": self.method, "scopeId": self.issued["scope_id"], "actor": actor, "operation": operation}
        return {"schemaVersion": 1, **named, "requestId": arguments.get("requestId", "read"), "arguments": arguments}

    def headers(self, actor):
        return {"Authorization": f"Bearer {self.tokens[actor]}"}

    def post(self, actor, body):
        return self.client.post("/task-backend", body, content_type="application/json", headers=self.headers(actor))

    def exchange(self, actor, operation, arguments):
        return self.post(actor, self.envelope(actor, operation, arguments)).json()

    def heard(self, actor, reply):
        assert "data" in reply, reply
        self.revision = max(self.revision, reply["data"].get("revision", 0))
        self.replies.append(reply)
        self.evidence |= {entry["uri"]: (actor, entry["sha256"]) for entry in reply["evidence"]}
        return reply

    def work(self, job_id):
        """What a worker would do."""
        running.advance(job_id)


class Bridged(Cast):
    """Each actor's bridge is started when that actor first speaks."""

    pause = 0.2

    def __init__(self, issued, server):
        super().__init__(issued)
        self.server, self.bridges, self.locks = server, {}, {name: threading.Lock() for name in self.tokens}

    def exchange(self, actor, operation, arguments):
        with self.locks[actor]:
            if actor not in self.bridges:
                settings = (f"{self.server.url}/task-backend", self.tokens[actor], self.issued["scope_id"])
                self.bridges[actor] = Bridge(self.server.lab, self.method, actor, *settings)
            failed, text = self.bridges[actor].call(operation, arguments)
        assert text.startswith("{"), text
        assert failed == (json.loads(text)["status"] != "ok")
        return json.loads(text)

    def work(self, job_id):
        """The server has workers."""

    def check_evidence(self):
        """Every entry of every reply, fetched from its address. Gives their number."""
        for uri, (actor, sha256) in self.evidence.items():
            fetched = self.server.http.get(uri, headers=self.headers(actor)).raise_for_status()
            assert hashlib.sha256(fetched.content).hexdigest() == sha256
        return len(self.evidence)

    def close(self):
        for bridge in self.bridges.values():
            bridge.process.stdin.close()
        for bridge in self.bridges.values():
            bridge.close()
        self.bridges = {}


@contextlib.contextmanager
def bridged(server, method, config=None):
    given = ("--config", config) if config else ("--example",)
    issued = server.lab.run("methods", "scope", "create", "--method", method, "--scope-id", uuid.uuid4().hex, *given)
    with contextlib.closing(Bridged(issued, server)) as cast:
        yield cast


class Bridge:
    """An MCP client of `sciencediscovery methods bridge`."""

    def __init__(self, lab, method, actor, url, token, scope):
        settings = {"BACKEND_URL": url, "BACKEND_TOKEN": token, "SCOPE_ID": scope}
        env = {**lab.env, **{f"SCIENCEEVOLVE_TASK_{name}": value for name, value in settings.items()}}
        command = [*lab.program, "methods", "bridge", "--method", method, "--actor", actor]
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "t", "version": "1"})
        self._say({"method": "notifications/initialized"})

    def ask(self, method, **params):
        self._say({"id": 1, "method": method, "params": params})
        return json.loads(self.process.stdout.readline())

    def call(self, tool, arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)["result"]
        (item,) = result["content"]
        return result["isError"], item["text"]

    def close(self):
        with self.process:
            pass

    def _say(self, message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)
