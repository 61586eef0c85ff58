"""A real server, real agent CLIs and a scripted model. Only for a process that `tests.isolation` has cut off."""

import contextlib
import os
import re
import shlex
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from tests import clis, isolation, sample
from tests.agents.model import Model
from tests.lab import Lab, sign_in


class LiveAgentServer:
    def __init__(self, folder, **env):
        isolation.require()
        self.model = Model()
        self.lab = Lab(folder, **{"SCIENCEDISCOVERY_SANDBOX": "required", **env}).migrated()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._running = contextlib.ExitStack()

    def __enter__(self):
        self.start()
        self.browser = httpx.Client(base_url=self.url, trust_env=False)
        sign_in(self.browser, urlsplit(self.server.sign_in_url).path)
        for cli in clis.PROGRAMS:
            self.set_up(cli)
        self.project = self.post("/api/projects", name="Lab")["id"]
        self.session = self.post(f"/api/projects/{self.project}/sessions", title="Work")["id"]
        return self

    def __exit__(self, *_):
        self._running.close()
        for execution in self.lab.home.glob("runner/executions/*"):
            (execution / "cancel").touch()
        print(
            *re.findall(r"(?ms)^(?:WARNING|ERROR|Traceback).*?\n(?=\S)", self.server.log()),
            *self.model.errors[:1],
            sep="\n",
        )

    def start(self):
        self.server = self._running.enter_context(self.lab.up("--port", self.port))
        self.server.http.base_url = self.url

    def kill(self):
        """All of it at once, with no warning. The private Redis keeps nothing on disk, so it comes back empty."""
        pids = [self.server.process.pid, *self.server.pids().values()]
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._running.close()

    def set_up(self, cli, name=None, *arguments, protocol=None, before=(), **more):
        """Through the admin's form."""
        variables, config = clis.settings(cli, self.model.url)
        form = {
            "name": name or cli,
            "protocol": protocol or cli,
            "program": shlex.join([*before, str(clis.PROGRAMS[cli]), *arguments]),
            "variables": "\r\n".join(
                f"{key}={value}" for key, value in {**variables, **more, "DO_NOT_TRACK": 1}.items()
            ),
            "config": config,
            # All that the scripts run, in case it lies in /tmp, where a sandbox has a folder of its own.
            "folders": "\r\n".join([str(clis.FOLDER.parent), sys.prefix, sys.base_prefix]),
            "csrfmiddlewaretoken": self.browser.cookies["sciencediscovery_csrf"],
        }
        assert self.browser.post("/admin/agents/harness/add/", data=form).status_code == 302

    def post(self, path, **body):
        reply = self.server.http.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def get(self, path):
        document = self.server.http.get(path).raise_for_status().json()
        return document.get("results", document)

    def profile(self, name, harness, **more):
        self.post(f"/api/projects/{self.project}/agents", name=name, harness=harness, **{"experimentMcp": True, **more})

    def task(self, cue, script, agent, **more):
        self.model.play(cue, script)
        return self.post(
            f"/api/sessions/{self.session}/tasks", prompt=f"Do {cue}.", title="A study", agent=agent, **more
        )

    def until(self, task, state, turns=None):
        """Waits until it is in this state with no turn live, after so many turns that ended well."""

        def reached():
            assert not self.model.errors, self.model.errors[0]
            now = self.get(f"/api/tasks/{task['id']}")
            assert state == "paused" or not now["attention"], now["attention"]
            states = [row["state"] for row in self.turns(task)] if now["state"] == state else []
            settled = now["state"] == state and not {"starting", "running"} & set(states)
            return settled and turns in (None, states.count("ended")) and self.get(f"/api/tasks/{task['id']}")

        try:
            return sample.eventually(reached, 240, pause=0.5)
        except AssertionError:
            print([(row["purpose"], row["state"], row["error"], row["reply"]) for row in self.turns(task)])
            raise

    def turns(self, task):
        return self.get(f"/api/tasks/{task['id']}/turns")

    def first_turn(self, task):
        return sample.eventually(lambda: [turn for turn in self.turns(task) if turn["endedAt"]], 240, pause=0.5)[0]

    def agent_pids(self, task):
        """The processes that our server started for this Task's harness."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if str((process / "cwd").readlink()) == task["directory"] and str(clis.FOLDER) in str(
                    (process / "exe").readlink()
                ):
                    found.append(int(process.name))
        return sorted(found)
