import base64
import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.utils import timezone

from apps.projects import webhooks
from apps.projects.models import WebhookCall


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.status = [], 500
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_finished_work_and_what_needs_a_person_are_announced_signed_and_until_taken(fake_agents, api_of, receiver):
    api, route = api_of(fake_agents.caller), f"/api/projects/{fake_agents.project.id}/webhook"
    assert api.put(route, {"url": "file:///etc/passwd"}).status_code == 400
    secret = api.put(route, {"url": f"http://127.0.0.1:{receiver.server_port}/hook"}).json()["secret"]
    fake_agents.turn(fake_agents.task(max_turns=1), lambda agent: agent.submit("a"))
    fake_agents.end("a")

    def send_what_is_due():
        for row in WebhookCall.objects.order_by("created_at"):
            webhooks.call(row.id)

    send_what_is_due(), send_what_is_due()
    assert (len(receiver.calls), api.get(route).json()["secret"]) == (2, None)
    assert "500" in api.get(route).json()["lastProblem"]
    receiver.status = 204
    WebhookCall.objects.update(due_at=timezone.now())
    send_what_is_due()
    assert not WebhookCall.objects.exclude(due_at=None).exists()
    assert {json.loads(body)["type"] for _, body in receiver.calls} == {"experiment.ended", "task.needs_person"}
    assert len({headers["webhook-id"] for headers, _ in receiver.calls}) == 2
    for headers, body in receiver.calls:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        expected = hmac.new(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256).digest()
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(expected).decode()}"
