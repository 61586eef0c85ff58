"""50 agents on MCP and 200 open pages: `python -m perf.load [--postgres] [--one-process]`. Exits with 1 on a miss."""

import argparse
import asyncio
import contextlib
import json
import os
import random
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx
import websockets

from perf.targets import finish, in_shell, report
from tests.lab import Lab
from tests.programs import postgres_server
from tests.sshd import free_port

AGENTS, PAGES, PROJECTS, TARGET_MS = 50, 200, 10, 250
PAUSE = 0.7  # between redraws, as in live.js


class Load:
    def __init__(self, url, sockets_url, seconds):
        self.url, self.sockets_url, self.seconds, self.random = url, sockets_url, seconds, random.Random(0)
        self.http = httpx.AsyncClient(base_url=url, timeout=120, trust_env=False, limits=httpx.Limits())
        self.notices, self.redraws, self.calls, self.experiments = [], [], [], 0

    async def run(self, members):
        """Gives the errors."""
        self.ends = time.time() + 3600
        pages = []
        for number in range(PAGES):
            member = members[number % PROJECTS]
            path = f"/projects/{member['project']}" if number // PROJECTS % 2 else "/"
            address = self.sockets_url.replace("http", "ws") + ("/ws/overview" if path == "/" else f"/ws{path}")
            cookie = {"Cookie": member["headers"]["Cookie"]}
            socket = await websockets.connect(address, origin=self.sockets_url, additional_headers=cookie, proxy=None)
            pages.append(asyncio.create_task(self.page(socket, path, cookie)))
        self.ends = time.time() + self.seconds
        agents = [self.agent(members[number % PROJECTS]) for number in range(AGENTS)]
        return [error for error in await asyncio.gather(*agents, *pages, return_exceptions=True) if error]

    async def agent(self, member):
        """It submits a job of 5 s, waits for it, reads the result, and thinks for 5 to 25 s."""

        async def call(tool, **arguments):
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            message["params"] = {"name": tool, "arguments": arguments}
            headers = {"Authorization": member["headers"]["Authorization"], "Accept": "application/json"}
            headers["Accept"] += ", text/event-stream"
            began, route = time.time(), "/mcp/sii" if tool.startswith("sii_") else "/mcp"
            result = (await self.http.post(route, json=message, headers=headers)).raise_for_status().json()["result"]
            assert not result["isError"], result
            self.calls += [time.time() - began] * (tool != "wait")
            return result["structuredContent"]

        await asyncio.sleep(self.random.uniform(0, 20))
        under = {"task_id": (await call("start_task", title="Load", session_id=member["session"]))["task_id"]}
        while time.time() < self.ends:
            reply = await call("sii_submit_experiment", args=["sleep", "5"], request_id=str(time.time()), **under)
            while reply["experiment"]["status"] in ("submission_unknown", "queued", "running"):
                await call("wait", ids=[reply["experiment"]["id"]], **under)
                reply = await call("sii_get_experiment", experiment_id=reply["experiment"]["id"], **under)
            assert reply["experiment"]["status"] == "succeeded", reply
            self.experiments += 1
            await asyncio.sleep(min(self.random.uniform(5, 25), self.ends - time.time()))

    async def page(self, socket, path, cookie):
        """What live.js does in a tab that is in view."""
        unseen = asyncio.Queue()

        async def listen():
            async for message in socket:
                self.notices.append((json.loads(message), time.time()))
                unseen.put_nowait(time.time())
            raise ConnectionError("a websocket was closed")

        async def redraw():
            while True:
                heard = [await unseen.get(), *(unseen.get_nowait() for _ in range(unseen.qsize()))]
                (await self.http.get(path, headers=cookie | {"X-Redraw": "1"})).raise_for_status()
                self.redraws.append(time.time() - heard[0])
                await asyncio.sleep(PAUSE)

        work = asyncio.gather(listen(), redraw())
        while not work.done() and time.time() < self.ends:
            await asyncio.wait([work], timeout=1)
        if work.done():
            await work
        work.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await work
        await socket.close()


def spread(seconds):
    return f"median {1000 * statistics.median(seconds):,.0f} ms, p95 {1000 * p95(seconds):,.0f} ms of {len(seconds):,}"


def p95(values):
    return statistics.quantiles(values, n=20)[-1]


def main(postgres, one_process, seconds):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        database = stack.enter_context(postgres_server("-c track_commit_timestamp=on")) if postgres else str
        settings = {"DATABASE_URL": database(), "SCIENCEDISCOVERY_EMBEDDING_MODEL": "off"}
        lab = Lab(Path(folder), **settings)
        port = free_port()
        server = stack.enter_context(lab.up() if one_process else lab.up("--socket-port", port))
        load = Load(server.url, server.url if one_process else f"http://127.0.0.1:{port}", seconds)
        errors = asyncio.run(load.run(in_shell(lab, f"members({PROJECTS})")))
        print(f"{load.experiments} experiments. The load average is {os.getloadavg()[0]:.1f}.")
        stamps = defaultdict(list)
        for subject, kind, stamp in in_shell(lab, "stamps()"):
            stamps[subject, kind].append(stamp)
        delays = [
            heard - stamp[0] for one, heard in load.notices if len(stamp := stamps[one["subject"], one["kind"]]) == 1
        ]
        errors += [line for line in server.log().splitlines() if "Traceback" in line or "ERROR" in line]
        report(f"{len(errors)} errors" + f", such as {errors[:3]}" * bool(errors), not errors)
        line = f"From commit to a page's socket: {spread(delays)} (target {TARGET_MS})"
        report(line, 1000 * p95(delays) <= TARGET_MS)
        print(f"From there until the page is fetched again: {spread(load.redraws)}")
        print(f"MCP calls that do not wait: {spread(load.calls)}")
    finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--one-process", action="store_true", help="as `up` runs without --socket-port")
    parser.add_argument("--seconds", type=int, default=120)
    main(**vars(parser.parse_args()))
