"""Sixteen writers race for the same nodes, replay, send stale revisions, and hang up before the reply."""

import json
import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx

from tests.methods.cast import bridged

WRITERS, NODES = 16, 3


def writers(server):
    with bridged(server, "internagent-1-5") as cast, httpx.Client(timeout=120, trust_env=False) as http:

        def post(actor, operation, arguments):
            request = cast.envelope(actor, operation, arguments)
            return http.post(f"{server.url}/task-backend", json=request, headers=cast.headers(actor)).json()["data"]

        def hang_up(actor, operation, arguments):
            body, url = json.dumps(cast.envelope(actor, operation, arguments)), urlsplit(server.url)
            head = f"POST /task-backend HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            with socket.create_connection((url.hostname, url.port)) as link:
                link.sendall(f"{head}Authorization: Bearer {cast.tokens[actor]}\r\n\r\n{body}".encode())
                link.recv(1)

        def write(chance, actor, operation, **arguments):
            revision = 0  # stale
            while True:
                sent = arguments | {"expectedRevision": revision}
                if chance.random() < 0.2:
                    hang_up(actor, operation, sent)
                if (data := post(actor, operation, sent)).get("code") != "revision_conflict":
                    break
                revision = data["revision"]
            assert "code" in data or post(actor, operation, sent) == data
            return data.get("code", "ok")

        def writer(number):
            chance, node = random.Random(number), str(number % NODES)
            record = {"text": str(number), "evidenceIds": ["configuration"]}
            claim = write(chance, "research_a", "claim_flow_node", nodeId=node, instanceId="i", requestId=f"c{number}")
            saved = write(chance, "evolution", "save_memory", memoryType="TEM", record=record, requestId=f"m{number}")
            return node, claim, saved

        nodes = [{"id": str(number), "type": "solve", "task": "t"} for number in range(NODES)]
        plan = {"graph": {"nodes": nodes}, "assignments": {node["id"]: "research_a" for node in nodes}}
        write(random.Random(0), "flow_planner", "plan_flow", **plan, requestId="plan")
        with ThreadPoolExecutor(WRITERS) as pool:
            outcomes = Counter(pool.map(writer, range(WRITERS)))
        assert [outcomes[node["id"], "ok", "ok"] for node in nodes] == [1] * NODES
        assert {outcome[1:] for outcome in outcomes} == {("ok", "ok"), ("node_unavailable", "ok")}

        ledger, state = (
            server.http.get(f"/api/scopes/{cast.issued['id']}/ledger").json()["results"],
            post("main", "get_state", {}),
        )
        assert [entry["revision"] for entry in ledger] == list(range(1, 2 + NODES + WRITERS))
        assert len({entry["requestId"] for entry in ledger}) == len(ledger)
        assert [entry["previous"] for entry in ledger[1:]] + [state["head"]] == [entry["sha256"] for entry in ledger]
        assert state["state"]["memories"]["TEM"] == WRITERS
