"""An OT-2 on loopback, with the requests and fields of the robot server's source. A real one has never been seen.

Its commands are those that the real simulator gave for the uploaded bytes. It carries them out when a test says so.
"""

import contextlib
import email
import json
import re
import threading
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

EQUIPMENT = ("labware", "modules", "pipettes")
NOW = "2026-01-01T00:00:00Z"
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Refused(Exception):
    pass


def with_new_ids(analysis):
    ids = defaultdict(lambda: str(uuid.uuid4()))
    return json.loads(UUID.sub(lambda found: ids[found[0]], analysis))


class Run:
    def __init__(self, protocol_id, analysis):
        self.id, self.protocol_id, self.analysis = str(uuid.uuid4()), protocol_id, with_new_ids(analysis)
        self.status, self.current, self.completed_at = "idle", True, None
        self.actions, self.errors, self.commands = [], [], []

    def work(self, until=None, error=None):
        """To its end, or until it has begun the first further command that `until` holds for. That one may fail."""
        assert self.status == "running"
        self.commands = [command for command in self.commands if command["status"] == "succeeded"]
        for command in self.analysis["commands"][len(self.commands) :]:
            self.commands.append({key: command[key] for key in ("id", "commandType", "params", "status")})
            if until and until(command):
                self.commands[-1]["status"] = "running"
                if error:
                    self.errors = [{"errorType": "PipetteOverpressureError", "detail": error}]
                    self.commands[-1] |= {"status": "failed", "error": self.errors[0]}
                    self.end("failed")
                return
        self.end("succeeded")

    def end(self, status):
        self.status, self.completed_at = status, NOW

    def shown(self):
        named = {"id": self.id, "protocolId": self.protocol_id, "status": self.status, "current": self.current}
        history = {"actions": [{"actionType": action} for action in self.actions], "errors": self.errors}
        loaded = {kind: self.analysis[kind] if self.commands else [] for kind in EQUIPMENT}
        return named | history | loaded | ({"completedAt": self.completed_at} if self.completed_at else {})


class Robot:
    """`cut[name]` ends the connection "before" or "after" the next such request takes effect, until `online` again."""

    def __init__(self):
        self.url, self.online, self.door_open, self.cut = "", True, False, {}
        self.about = {"name": "mock-ot2", "robot_model": "OT-2 Standard", "api_version": "9.0.0"}
        self.analyses = {}  # the simulator's JSON, for each source that a test will send
        self.protocols, self.runs, self.requests = {}, [], []

    @property
    def plays(self):
        """Every start that reached it, whether or not it was accepted."""
        return self.requests.count("play")

    def restart(self):
        """It keeps a run's id and its actions, and nothing of what it did."""
        for run in self.runs:
            run.current = False
            if not run.completed_at:
                run.status, run.commands = "stopped", []

    def answer(self, method, address, headers, body):
        """The status and the body, or None for no answer."""
        name, handler = self._route(method, urlsplit(address), headers, body)
        if not self.online:
            return None
        cut = self.cut.pop(name, None)
        self.online = cut is None
        if cut == "before":
            return None
        self.requests.append(name)
        try:
            if not headers.get("Opentrons-Version", "").isdigit():
                raise Refused(422, "The header Opentrons-Version is missing.")
            reply = (200 if method == "GET" else 201), handler()
        except Refused as refused:
            reply = refused.args[0], {"errors": [{"detail": refused.args[1]}]}
        return None if cut else reply

    def _route(self, method, address, headers, body):
        match [method, *address.path.split("/")[1:]]:
            case ["GET", "health"]:
                return "health", lambda: self.about
            case ["POST", "protocols"]:
                return "upload", lambda: {"data": self._upload(headers["Content-Type"], body)}
            case ["GET", "protocols", protocol_id, "analyses", _]:
                return "analysis", lambda: {"data": self._analysis(protocol_id)}
            case ["GET", "runs"]:
                return "runs", lambda: {"data": [run.shown() for run in self.runs]}
            case ["POST", "runs"]:
                return "create", lambda: {"data": self._create(json.loads(body)["data"]["protocolId"]).shown()}
            case ["GET", "runs", run_id]:
                return "run", lambda: {"data": self._run(run_id).shown()}
            case ["POST", "runs", run_id, "actions"]:
                action = json.loads(body)["data"]["actionType"]
                return action, lambda: {"data": self._act(self._run(run_id), action)}
            case ["GET", "runs", run_id, "commands"]:
                return "commands", lambda: self._commands(self._run(run_id), **dict(parse_qsl(address.query)))

    def _upload(self, content_type, body):
        form = email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body).get_payload()
        parts = {part.get_param("name", header="content-disposition"): part for part in form}
        name, code = parts["files"].get_filename(), parts["files"].get_payload(decode=True).decode()
        new = {"key": parts["key"].get_payload(), "code": code, "pending": True}
        key = self.protocols.setdefault(protocol_id := str(uuid.uuid5(uuid.NAMESPACE_OID, name + code)), new)["key"]
        return {"id": protocol_id, "key": key, "analysisSummaries": [{"id": "first", "status": "pending"}]}

    def _analysis(self, protocol_id):
        if self.protocols[protocol_id].pop("pending", False):
            return {"id": "first", "status": "pending"}
        analysis = with_new_ids(self.analyses[self.protocols[protocol_id]["code"]])
        return {"id": "first", "status": "completed"} | {k: analysis[k] for k in (*EQUIPMENT, "commands", "errors")}

    def _create(self, protocol_id):
        if any(run.status == "running" for run in self.runs):
            raise Refused(409, "The current run is not idle or stopped.")
        for run in self.runs:
            run.current = False
        self.runs.append(Run(protocol_id, self.analyses[self.protocols[protocol_id]["code"]]))
        return self.runs[-1]

    def _run(self, run_id):
        if not (found := [run for run in self.runs if run.id == run_id]):
            raise Refused(404, "No such run.")
        return found[0]

    def _act(self, run, action):
        if run.completed_at or not run.current:
            raise Refused(409, "The run has ended.")
        if action == "play" and self.door_open:
            raise Refused(409, "The door is open.")
        run.actions.append(action)
        if action == "play":
            run.status = "running"
        else:
            run.end("stopped")
        return {"actionType": action}

    def _commands(self, run, cursor, pageLength):
        start = max(0, min(int(cursor), len(run.commands) - 1))
        page = run.commands[start : start + int(pageLength)]
        return {"data": page, "meta": {"cursor": start, "totalLength": len(run.commands)}}


@contextlib.contextmanager
def serving():
    robot = Robot()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := robot.answer(self.command, self.path, self.headers, body):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        robot.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield robot
        finally:
            server.shutdown()
