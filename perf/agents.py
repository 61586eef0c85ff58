"""What sleeping and waking cost, with the real Claude Code on a scripted model. Exits with 1 if a target is missed."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import httpx

from perf.targets import finish, report
from tests import clis, isolation, sample
from tests.agents.live_agent_server import LiveAgentServer
from tests.agents.model import Call, found

ROOT = Path(__file__).resolve().parent.parent
WAKES, SLEEPERS, CALLS = 40, 1000, 300


def napper(count):
    yield
    for n in range(count):
        script = f"until [ -e go-{n} ]; do sleep 0.05; done; date +%s.%N > exited"
        reply = yield Call("sii_submit_experiment", {"args": ["sh", "-c", script], "request_id": f"r{n}"})
        yield Call("defer_task", {"ids": [found(r"exp_\w+", reply)], "context": ""})
        yield "Asleep."
    yield Call("finish_task", {"summary": "Rested."})
    yield "Done."


def waking(live_agent_server, kind):
    """From the job's own clock as it exits, to the harness's own as it starts, or to the write to a resident."""
    task, delays, rng = live_agent_server.task(kind, napper(WAKES), kind), [], random.Random(0)
    folder = Path(task["directory"])
    for n in range(WAKES):
        live_agent_server.until(task, "waiting", turns=n + 1)
        time.sleep(rng.random())  # out of step with every loop of the server's
        heard = len(live_agent_server.model.heard(kind))
        (folder / f"go-{n}").touch()
        sample.eventually(lambda heard=heard: len(live_agent_server.model.heard(kind)) > heard)
        written = datetime.fromisoformat(live_agent_server.turns(task)[-1]["launchedAt"]).timestamp()
        woke = written if kind == "resident" else float((folder / "launched").read_text())
        delays.append(woke - float((folder / "exited").read_text()))
    live_agent_server.until(task, "completed")
    p95 = statistics.quantiles(delays, n=20)[-1]
    report(f"Wake, {kind}: median {statistics.median(delays):.2f} s, p95 {p95:.2f} s of {WAKES} (target 1)", p95 <= 1)


def load(live_agent_server):
    """The server's processes with all their descendants, and its share of one core over 10 s."""

    def ticks():
        fields = (
            Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            for pid in live_agent_server.server.pids().values()
        )
        return sum(int(field[11]) + int(field[12]) for field in fields)

    before = ticks()
    time.sleep(10)
    share = (ticks() - before) / os.sysconf("SC_CLK_TCK") / 10
    family = [live_agent_server.server.process.pid]
    for pid in family:
        family += [
            int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    return len(family), share


def sleeping(live_agent_server):
    job = live_agent_server.post(
        "/api/experiments", args=["sleep", "3600"], name="long", session=live_agent_server.session
    )["experiment"]
    processes, share = load(live_agent_server)
    arguments = (SLEEPERS, live_agent_server.session, job["name"])
    seed = f"from perf.sleepers import put_to_sleep; put_to_sleep{arguments!r}"
    subprocess.run(
        [*live_agent_server.lab.program, "manage", "shell", "-v0", "-c", seed],
        env=live_agent_server.lab.env,
        cwd=ROOT,
        check=True,
    )
    time.sleep(5)
    processes_now, share_now = load(live_agent_server)
    waiting = live_agent_server.server.http.get("/api/tasks?state=waiting").json()["count"]
    counts = [waiting, sum(task["agent"] is not None for task in live_agent_server.get("/api/tasks?state=running"))]
    celery = [sys.executable, "-m", "celery", "--app", "sciencediscovery.celery", "inspect", "active", "--timeout=3"]
    workers = subprocess.check_output(celery, env=live_agent_server.lab.env, text=True).count("agents.turn")
    live_agent_server.until(
        live_agent_server.task("one-more", napper(0), "ordinary"), "completed"
    )  # in the lab's only slot
    held = f"{processes_now - processes} more processes, {workers} workers, {counts[1]} slots"
    report(f"{counts[0]:,} waiting Tasks: {held}", (counts, processes_now, workers) == ([SLEEPERS, 0], processes, 0))
    print(f"The idle server takes {share_now:.1%} of a core with them, and {share:.1%} without")


def reading(live_agent_server):
    token = live_agent_server.lab.run("token", "create", "--experiment-mcp")["token"]
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    web = [sys.executable, "-m", "uvicorn", "perf.with_empty_tool:application", "--port=8001", "--log-level=error"]
    with subprocess.Popen([*web, "--lifespan=off"], env=live_agent_server.lab.env, cwd=ROOT) as process:
        http = httpx.Client(base_url="http://127.0.0.1:8001", headers=headers, transport=httpx.HTTPTransport(retries=8))

        def call(tool, route="/mcp/sii", **arguments):
            began, params = time.perf_counter(), {"name": tool, "arguments": arguments}
            result = http.post(
                route, json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            ).json()["result"]
            assert not result["isError"], result
            return time.perf_counter() - began, result["structuredContent"]

        try:
            call("start_task", "/mcp", title="Reading")
            ids = {
                state: call("sii_submit_experiment", args=args, request_id=state)[1]["experiment"]["id"]
                for state, args in {"running": ["sleep", "3600"], "ended": ["seq", "1000"]}.items()
            }
            call("wait", "/mcp", ids=[ids["ended"]])
            for state, experiment in ids.items():
                pairs = [
                    (call("empty")[0], call("sii_get_experiment", experiment_id=experiment)[0]) for _ in range(CALLS)
                ]
                empty, read = map(statistics.median, zip(*pairs, strict=True))
                cost = f"{read * 1000:.1f} ms, {read / empty:.2f} times an empty tool (target 3)"
                report(f"sii_get_experiment, {state}: {cost}", read <= 3 * empty)
        finally:
            process.terminate()


def main():
    if isolation.INSIDE not in os.environ:
        clis.install()
        with tempfile.TemporaryDirectory() as home:
            sys.exit(
                subprocess.call(
                    isolation.command(sys.executable, "-m", "perf.agents", *sys.argv[1:], home=home), cwd=ROOT
                )
            )
    with LiveAgentServer(Path.home() / "lab", SCIENCEDISCOVERY_MODEL_SLOTS="1") as live_agent_server:
        live_agent_server.set_up("claude", "timed", before=["/bin/sh", "-c", 'date +%s.%N > launched; exec "$0" "$@"'])
        live_agent_server.profile("ordinary", "timed")
        live_agent_server.profile("resident", "timed", resident=True)
        parts = {"wake": lambda: [waking(live_agent_server, kind) for kind in ("ordinary", "resident")]}
        parts |= {"sleep": lambda: sleeping(live_agent_server), "read": lambda: reading(live_agent_server)}
        for name in sys.argv[1:] or parts:
            parts[name]()
    finish()


if __name__ == "__main__":
    main()
