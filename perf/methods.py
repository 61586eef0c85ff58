"""What a write to the task backend costs, in a young scope and in one with 100,000 events."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import httpx

from perf.targets import finish, medians, report
from sciencediscovery import startup
from tests.lab import Lab

SMALL, LARGE, CALLS, PORT = 100, 100_000, 300, 8011
WIDE = "😀" * 2000  # the longest that a short string can be, in bytes


def memory(number):
    return {"memoryType": "TEM", "record": {"text": f"Note {number}", "evidenceIds": ["configuration"]}}


def fill(cast, writes):
    """Real writes, without HTTP. The first make the largest graph, and the most ideas that get_state lists."""
    from django.db import transaction

    from apps.methods import access
    from apps.methods.protocol import envelope

    names = [f"{number:02}{WIDE[:98]}" for number in range(100)]
    edges = [
        {"from": names[i % 10], "to": names[50 + i // 10], "type": "requires", "source": WIDE[:100]} for i in range(500)
    ]
    graph = {"nodes": [{"id": name, "type": "solve", "task": WIDE[:400]} for name in names], "edges": edges}
    idea = {"title": WIDE, "sourceIds": ["configuration"], "testPlan": "t"}
    first = [("flow_planner", "plan_flow", {"graph": graph, "assignments": dict.fromkeys(names, "research_a")})]
    first += [("generation", "register_ideas", {"ideas": [idea] * 20})] * 3
    tokens = {actor: access.token_for(secret) for actor, secret in cast.tokens.items()}
    for start in range(0, writes, 100):
        with transaction.atomic():
            for number in range(start, start + 100):
                actor, operation, given = (
                    first[number] if first[number:] else ("evolution", "save_memory", memory(number))
                )
                given = given | {"requestId": str(uuid.uuid4()), "expectedRevision": number}
                reply = envelope.answer(tokens[actor], cast.envelope(actor, operation, given))
                assert b'"status":"ok"' in reply, reply


def make(name, writes, folder):
    """Each in a lab of its own, so that the young scope's tables are small too."""
    script = f"from perf.methods import prepare; prepare({name!r}, {writes})"
    lab = Lab(folder / name, SCIENCEDISCOVERY_EMBEDDING_MODEL="off")
    return lab, subprocess.check_output([sys.executable, "-c", script], env=lab.env)


def prepare(name, writes):
    startup.prepare()
    from apps.accounts.users import console_caller
    from tests.methods.cast import Cast

    (config := Path(os.environ["SCIENCEDISCOVERY_HOME"]).with_name("scope.json")).write_text(
        '{"budget": {"writes": 1000000}}'
    )
    fill(cast := Cast.create(console_caller(), "internagent-1-5", config, scope_id=name), writes)
    print(json.dumps(cast.issued | {"revision": writes}))


class Side:
    def __init__(self, issued, port, headers):
        self.issued, self.revision, self.headers = issued, issued["revision"], headers
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=httpx.HTTPTransport(retries=8))

    def empty(self):
        return self.http.post("/empty", json={}, headers=self.headers).raise_for_status()

    def write(self):
        given = memory(self.revision) | {"requestId": str(uuid.uuid4()), "expectedRevision": self.revision}
        self.revision += 1
        return self.send("save_memory", given)

    def state(self):
        return self.send("get_state", {})

    def send(self, operation, given):
        named = {"method": self.issued["method"], "scopeId": self.issued["scope_id"], "actor": "evolution"}
        request = {"schemaVersion": 1, **named, "operation": operation, "requestId": given.get("requestId", "r")}
        token = {"Authorization": f"Bearer {self.issued['tokens']['evolution']}"}
        reply = self.http.post("/task-backend", json=request | {"arguments": given}, headers=token)
        assert b'"status":"ok"' in reply.content[:400], reply.text
        return reply


def main():
    large, sides = int(sys.argv[1]) if sys.argv[1:] else LARGE, []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for port, writes in enumerate((SMALL, large), PORT):
            lab, issued = make(f"s{writes}", writes, Path(folder))
            headers = stack.enter_context(lab.up()).headers
            web = [sys.executable, "-m", "uvicorn", "perf.with_empty_view:application", "--port", str(port)]
            process = stack.enter_context(
                subprocess.Popen([*web, "--lifespan=off", "--log-level=warning"], env=lab.env)
            )
            stack.callback(process.terminate)
            sides.append(Side(json.loads(issued), port, headers))
        young, old = sides
        empty, write, _, late = medians([young.empty, young.write, old.empty, old.write], CALLS)
        report(f"A write: {write:.1f} ms, {write / empty:.2f} times an empty request (target 4)", write <= 4 * empty)
        report(
            f"At {large:,} events: {late:.1f} ms, {late / write:.2f} times that (target 1, ±0.1)", late <= 1.1 * write
        )
        for side, cost in zip(sides, medians([young.state, old.state], 10), strict=True):
            size = len(side.state().content)
            report(
                f"get_state at {side.revision:,} events: {size / 2**20:.2f} MiB in {cost:.0f} ms (target 2)",
                size < 2**21,
            )
    finish()


if __name__ == "__main__":
    main()
