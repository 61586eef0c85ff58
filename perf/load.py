"""50 agents on MCP and 200 open pages, on the default `up`: `python -m perf.load`. Exits with 1 on a miss."""

import argparse
import asyncio
import contextlib
import functools
import os
import random
import re
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx
import websockets
from playwright.async_api import async_playwright

from perf.experiments import cpu_seconds
from perf.targets import finish, in_shell, report
from tests.lab import Lab
from tests.live_page import LivePage
from tests.programs import postgres_server

AGENTS, PROJECTS, PAGE_TARGET_MS, CALL_TARGET_MS = 50, 10, 1000, 500
SETTLE_SECONDS = 30  # that pages get, after the last experiment, to show it
# In Chromium: report the rows of the document itself whenever it has changed.
OBSERVER = """() => new MutationObserver(() => {
  const rows = [...document.querySelectorAll("#live :is(tr, li):has(a[href^='/experiments/exp_'])")];
  holds(rows.map((row) => row.outerHTML).join(""), Date.now() / 1000);
}).observe(document.getElementById("live"), { subtree: true, childList: true, characterData: true })"""


class Watcher:
    """When one page first showed each experiment, and when it first no longer showed it as live."""

    def __init__(self, member, path, *, in_chromium):
        self.member, self.path, self.in_chromium = member, path, in_chromium
        self.appeared, self.ended, self.live = {}, {}, set()

    def holds(self, parts, at):
        rows = [row for html in parts for row in experiments_in(html)]
        for experiment, _ in rows:
            self.appeared.setdefault(experiment, at)
        live = {experiment for experiment, has_ended in rows if not has_ended}
        for experiment in (self.live | {experiment for experiment, _ in rows}) - live:
            self.ended.setdefault(experiment, at)
        self.live = live


@functools.lru_cache(1000)
def experiments_in(html):
    rows = [(re.search(r'href="/experiments/(exp_\w+)', row), row) for row in re.split(r"<(?:tr|li)\b", html)]
    return [(link[1], "succeeded" in row) for link, row in rows if link]


class Load:
    def __init__(self, server, members, pages, tabs, seconds):
        self.server, self.members, self.seconds, self.random = server, members, seconds, random.Random(0)
        self.calls, self.experiments, self.watchers, self.errors = defaultdict(list), defaultdict(list), [], []
        for number in range(pages):
            member = members[number % AGENTS]
            path = f"/projects/{member['project']}" if (number + number // PROJECTS) % 2 else "/"
            self.watchers.append(Watcher(member, path, in_chromium=number < tabs))

    async def run(self):
        async with contextlib.AsyncExitStack() as stack:
            if tabs := [watcher for watcher in self.watchers if watcher.in_chromium]:
                playwright = await stack.enter_async_context(async_playwright())
                program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
                browser = await stack.enter_async_context(await playwright.chromium.launch(executable_path=program))
                for watcher in tabs:
                    await self.open_tab(browser, watcher)
            others = self.watchers[len(tabs) :]
            for start in range(0, len(others), 100):
                await asyncio.gather(*(self.open_socket(stack, watcher) for watcher in others[start : start + 100]))
            before, began = cpu_seconds(self.server), time.time()
            self.ends = began + self.seconds
            self.errors += filter(None, await asyncio.gather(*map(self.agent, self.members), return_exceptions=True))
            after, took = cpu_seconds(self.server), time.time() - began
            self.cpu, self.took = {name: seconds - before.get(name, 0) for name, seconds in after.items()}, took
            deadline = time.time() + SETTLE_SECONDS
            while self.unshown() and time.time() < deadline:
                await asyncio.sleep(0.5)
            self.errors += [f"{self.unshown()} experiments did not end on a page"] * bool(self.unshown())

    def unshown(self):
        return sum(len({*self.experiments[one.member["project"]]} - one.ended.keys()) for one in self.watchers)

    async def agent(self, member):
        """It submits a job of 5 s, waits for it, reads the result, and thinks for 5 to 25 s."""

        async def call(tool, **arguments):
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            message["params"] = {"name": tool, "arguments": arguments}
            began, route = time.time(), "/mcp/sii" if tool.startswith("sii_") else "/mcp"
            result = (await http.post(route, json=message)).raise_for_status().json()["result"]
            assert not result["isError"], result
            self.calls[tool].append(time.time() - began)
            return result["structuredContent"]

        headers = {"Authorization": member["headers"]["Authorization"], "Accept": "application/json, text/event-stream"}
        options = {"timeout": 120, "trust_env": False, "verify": False}  # plain HTTP needs no certificates loaded
        async with httpx.AsyncClient(base_url=self.server.url, headers=headers, **options) as http:
            await asyncio.sleep(self.random.uniform(0, 20))
            under = {"task_id": (await call("start_task", title="Load", session_id=member["session"]))["task_id"]}
            while time.time() < self.ends:
                reply = await call("sii_submit_experiment", args=["sleep", "5"], request_id=str(time.time()), **under)
                while reply["experiment"]["status"] in ("submission_unknown", "queued", "running"):
                    await call("wait", ids=[reply["experiment"]["id"]], **under)
                    reply = await call("sii_get_experiment", experiment_id=reply["experiment"]["id"], **under)
                assert reply["experiment"]["status"] == "succeeded", reply
                self.experiments[member["project"]].append(reply["experiment"]["id"])
                await asyncio.sleep(min(self.random.uniform(5, 25), self.ends - time.time()))

    async def open_tab(self, browser, watcher):
        page = await browser.new_page()
        name, _, value = watcher.member["headers"]["Cookie"].partition("=")
        await page.context.add_cookies([{"name": name, "value": value, "url": self.server.url}])
        page.on("pageerror", self.errors.append)
        await page.expose_function("holds", lambda html, at: watcher.holds([html], at))
        async with page.expect_websocket():
            await page.goto(self.server.url + watcher.path)
        await page.evaluate(OBSERVER)

    async def open_socket(self, stack, watcher):
        """What static/live.js does, short of drawing."""
        url, page = self.server.url, LivePage()
        address = url.replace("http", "ws") + ("/ws/overview" if watcher.path == "/" else f"/ws{watcher.path}")
        options = {"additional_headers": {"Cookie": watcher.member["headers"]["Cookie"]}, "open_timeout": 120}
        socket = await stack.enter_async_context(websockets.connect(address, origin=url, proxy=None, **options))
        await socket.send(watcher.path)
        page.receive(await socket.recv())

        async def listen():
            with contextlib.suppress(websockets.ConnectionClosed):
                async for message in socket:
                    page.receive(message)
                    watcher.holds(page.parts.values(), time.time())
            self.errors.append(f"A socket was closed with the code {socket.close_code}")

        stack.callback(asyncio.create_task(listen()).cancel)

    def delays(self, stamps, watchers):
        """From the commit of each experiment's submission, and of its end, until each of these pages held it."""
        made, ended = {}, {}
        for subject, kind, at in sorted(stamps, key=lambda stamp: stamp[2]):
            if kind.startswith("experiment."):
                (ended if kind == "experiment.succeeded" else made).setdefault(subject, at)
        return [
            shown[experiment] - committed[experiment]
            for watcher in watchers
            for experiment in self.experiments[watcher.member["project"]]
            for shown, committed in ((watcher.appeared, made), (watcher.ended, ended))
            if experiment in shown
        ]


def spread(seconds):
    return f"median {1000 * statistics.median(seconds):,.0f} ms, p95 {1000 * p95(seconds):,.0f} ms of {len(seconds):,}"


def p95(values):
    return statistics.quantiles(values, n=20)[-1]


def judge(what, seconds, target_ms):
    report(f"{what}: {spread(seconds)} (target {target_ms:,})", 1000 * p95(seconds) <= target_ms)


def main(postgres, pages, tabs, seconds):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        settings = {"SCIENCEDISCOVERY_EMBEDDING_MODEL": "off"}
        if postgres:
            settings["DATABASE_URL"] = stack.enter_context(postgres_server("-c track_commit_timestamp=on"))()
        server = stack.enter_context((lab := Lab(Path(folder), **settings).migrated()).up())
        load = Load(server, in_shell(lab, f"members({AGENTS}, {PROJECTS})"), pages, tabs, seconds)
        asyncio.run(load.run())
        count, stamps = sum(map(len, load.experiments.values())), in_shell(lab, "stamps()")
        print(f"{count} experiments in {load.took:.0f} s. The load average is {os.getloadavg()[0]:.1f}.")
        used = ", ".join(f"{name} {1000 * seconds / count:.0f}" for name, seconds in load.cpu.items())
        print(f"Processor time for each experiment, in ms: {used}")
        errors = load.errors + [line for line in server.log().splitlines() if re.search("Traceback|ERROR", line)]
        report(f"{len(errors)} errors" + f", such as {errors[:3]}" * bool(errors), not errors)
        for what, watchers in {"a page": load.watchers, "a Chromium tab": load.watchers[:tabs]}.items():
            if watchers:
                judge(f"From commit until {what} holds it", load.delays(stamps, watchers), PAGE_TARGET_MS)
        calls = {tool: times for tool, times in load.calls.items() if tool != "wait"}
        judge("MCP calls that do not wait", [one for times in calls.values() for one in times], CALL_TARGET_MS)
        for tool, times in calls.items():
            print(f"  {tool}: {spread(times)}")
    finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--tabs", type=int, default=4, help="how many of the pages are real tabs in Chromium")
    parser.add_argument("--seconds", type=int, default=120, help="for which agents submit. They start in the first 20")
    main(**vars(parser.parse_args()))
