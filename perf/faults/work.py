"""What the lab is asked to do, by careful clients: each repeats a call, with its request id, until it is answered."""

import itertools
import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from perf.faults import agent
from sciencediscovery.home import BUNDLED
from tests import sample

BOX = "box"
STAGES = 3  # experiments of each Task
PROTOCOL = {
    "protocol/witness.sh": 'echo $$ >> "$WITNESSES/step$(echo "$1" | sed "s|.*/stages||; s|/|-|g")"',
    "protocol/measure.sh": 'sh "${0%/*}/witness.sh" "$1"; . ./solver.sh; echo "{\\"score\\": $SCORE}" > "$1"',
    "protocol/quality.sh": 'sh "${0%/*}/witness.sh" "$1"; echo \'{"passed": true}\' > "$1"',
    "repo/solver.sh": "SCORE=1000",
}


class Work:
    def __init__(self, cluster, gates, size, random):
        self.cluster, self.gates, self.size, self.random = cluster, gates, size, random
        self.witnesses = cluster.folder / "witnesses"
        self.exit_codes = {}  # what each experiment will exit with, by its request id
        self.method_jobs, self.clients, self.submissions = [], [], {}
        self.repeats, self._closed = 0, threading.Event()
        self._urls, self._http = itertools.cycle(cluster.urls), httpx.Client(timeout=60, trust_env=False, verify=False)
        self._pool = ThreadPoolExecutor(size.campaigns + 12)

    def start(self):
        self.witnesses.mkdir()
        self.witnesses.chmod(0o777)  # for the SSH account
        self.session = self.call("POST", "/api/default-session")
        self.call("POST", "/api/remote-hosts", self.cluster.sshd.arguments(BOX, self.cluster.parts["ssh"].port))
        self.call("PATCH", f"/api/sessions/{self.session['id']}", {"remoteRunnerHostIds": [BOX]})
        self._start_tasks()
        self._start_campaigns()
        self._start_scope()
        self._start_experiments()

    def close(self):
        self._closed.set()
        self.gates.close()
        self._pool.shutdown(cancel_futures=True)
        self._http.close()

    def call(self, method, path, body=None, token=None):
        headers = {"Authorization": f"Bearer {token or self.cluster.token}"}
        while not self._closed.is_set():
            try:
                response = self._http.request(method, next(self._urls) + path, json=body, headers=headers)
                reply = response.json()
                if reply.get("data", reply).get("code") not in agent.PASSING:
                    assert response.is_success, f"{path}: {response.text}"
                    return reply
            except httpx.TransportError:
                pass
            self.repeats += 1
            self._closed.wait(0.3)
        raise TimeoutError(f"{path} was never answered")

    def _job(self, name, gate):
        """One in seven fails, so that a result which was guessed would show."""
        code = self.exit_codes[name] = self.random.choice([0] * 6 + [7])
        return ["sh", "-c", f"echo $$ >> {self.witnesses}/{name}; {self.gates.command(gate)}; exit {code}"]

    def _some_gates(self, count):
        """In order. Some would lie past the last, so that work of each kind is left when the last blow falls."""
        return sorted(min(self.random.randint(1, self.gates.last * 9 // 8 + 1), self.gates.last) for _ in range(count))

    def _start_tasks(self):
        program = ["--program", sys.executable, "--arg=-IS", "--arg", agent.__file__]
        self.cluster.lab.run("harness", "set", "scripted", "--protocol", "acp", *program)
        for name in ("ordinary", "resident"):
            profile = {"name": name, "harness": "scripted", "experimentMcp": True, "resident": name == "resident"}
            self.call("POST", f"/api/projects/{self.session['projectId']}/agents", profile)
        for number in range(self.size.tasks):
            plan = [self._stage(f"task-{number}-{n}", gate) for n, gate in enumerate(self._some_gates(STAGES))]
            task = {
                "prompt": f"PLAN {json.dumps(plan)}",
                "agent": "resident" if number % 5 == 0 else "ordinary",
                "runner": BOX if number % 4 == 1 else "local",
            }
            self.call("POST", f"/api/sessions/{self.session['id']}/tasks", task)

    def _stage(self, name, gate):
        """The agent dwells on its result for a blow or two, so that blows fall on live turns."""
        thinking = self.gates.command(gate + self.random.randint(1, 2))
        return {"request_id": name, "args": self._job(name, gate), "thinking": thinking}

    def _start_experiments(self):
        def submit(gate, body):
            self.gates.wait_until_near(gate)
            self.call("POST", "/api/experiments", body)

        count = self.size.experiments - STAGES * self.size.tasks
        for number in range(count):
            name, gate = f"hand-{number}", 1 + number * self.gates.last // count
            args = self._job(name, gate + self.random.randint(0, 4))
            body = {"requestId": name, "args": args, "runner": BOX if number % 4 == 1 else "local"}
            self.clients.append(self._pool.submit(submit, gate, body))
            self.submissions.setdefault(gate, []).append(self.clients[-1])

    def _start_campaigns(self):
        sample.write(Path(self.session["workspace"]), PROTOCOL)
        settings = {
            **sample.SETTINGS,
            **{f"{kind}_command": f"sh {{protocol}}/{kind}.sh {{result}}" for kind in ("measure", "quality")},
            "repo": "repo",
            "protocol": "protocol",
            "include": ["solver.sh"],
            "python": None,
            "env": {"WITNESSES": str(self.witnesses)},
            "shared": True,  # or it would wait for all the jobs that are waiting at gates
        }
        for number in range(self.size.campaigns):
            campaign = self.call("POST", "/api/campaigns", settings | {"runner": "local" if number % 2 else BOX})
            gates = self._some_gates(self.size.rounds)
            self.clients.append(self._pool.submit(self._campaign, f"/api/campaigns/{campaign['id']}", gates))

    def _campaign(self, path, gates):
        """Each round is better than the last, so every verdict must be PASS."""

        def attempt(kind, body):
            self.call("POST", f"{path}/{kind}", body)
            while self.call("GET", f"{path}?waitSeconds=5")["pending"]:
                pass

        for number, gate in enumerate(gates, 1):
            self.gates.wait_until_near(max(1, gate - 2))
            solver = f"SCORE={1000 // 2**number}; {self.gates.command(gate)}"
            attempt("rounds", {"requestId": f"round-{number}", "files": {"solver.sh": solver}})
        attempt("final", {"requestId": "final", "reason": "The rounds are used."})

    def _start_scope(self):
        folder = shutil.copytree(BUNDLED / "examples/methods/raven-host", Path(self.session["workspace"], "raven"))
        config = folder / "scope.toml"
        config.write_text(config.read_text().replace("timeout_seconds = 60", "timeout_seconds = 900"))
        scope = {"method": "raven-host", "scopeId": "faults", "config": str(config)}
        tokens = self.call("POST", "/api/scopes", scope)["tokens"]
        self.method_jobs = [f"method-{number}" for number in range(self.size.method_jobs)]
        self.clients.append(self._pool.submit(self._scope, tokens))

    def _scope(self, tokens):
        revisions = itertools.count()  # a write that was applied twice would put them out of step

        def ask(actor, operation, /, **arguments):
            envelope = {"schemaVersion": 1, "method": "raven-host", "scopeId": "faults", "actor": actor}
            envelope |= {"operation": operation, "requestId": arguments.get("requestId", "read")}
            reply = self.call("POST", "/task-backend", envelope | {"arguments": arguments}, tokens[actor])
            assert reply["status"] == "ok", reply
            return reply["data"]

        def write(actor, operation, /, **arguments):
            revision = next(revisions)
            return ask(actor, operation, requestId=f"write-{revision}", expectedRevision=revision, **arguments)

        graph = {"nodes": [{"id": "a", "task": "Run"}]}
        write("main", "record_host_plan", graph=graph, assignments={"a": "specialist_b"})
        for number, name in enumerate(self.method_jobs, 1):
            gate = self.gates.command(number * self.gates.last // len(self.method_jobs))
            payload = {"code": f"import os; os.system('echo $$ >> {self.witnesses}/{name}; {gate}')"}
            step = {"nodeId": "a", "instanceId": "a", "operation": "run_python", "payload": payload}
            job = write("specialist_b", "specialist_step", **step)["jobId"]
            while not ask("specialist_b", "get_job", jobId=job)["terminal"]:
                self._closed.wait(1)
