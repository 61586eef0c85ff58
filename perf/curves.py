"""Storing and drawing curves, beside a real MLflow server on SQLite: `python -m perf.curves [--mlflow PROGRAM]`."""

import argparse
import contextlib
import functools
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from apps.runners.daemon.execution.service import free_port
from perf.targets import finish, medians, report
from tests import sample
from tests.lab import Lab, sign_in

RUNS, POINTS, DRAWN, TARGET = 100, 10_000, 320, 5  # MLflow's own page asks for 320 points of each run
MLFLOW_BATCH = 1000  # the most that log_batch takes
COPY = 'cat {} >> "$SCIENCEDISCOVERY_METRICS"'
# Each point's value is the time at which it was written.
CLOCK = (
    """for n in $(seq 60); do echo "{\\"clock\\": $(date +%s.%N)}" >> "$SCIENCEDISCOVERY_METRICS"; sleep 0.37; done"""
)
WATCH_PAGE = """async () => {
  const shown = {}, end = Date.now() + 20000;
  while (Date.now() < end) {
    const drawn = document.querySelector("[aria-label=clock]")?.data?.[0].y ?? [];
    for (const written of drawn) shown[written] ??= Date.now() / 1000;
    await new Promise((resume) => setTimeout(resume, 20));
  }
  return Object.entries(shown).map(([written, at]) => at - written);
}"""


def losses(count):
    noise = random.Random(0)
    return ((step, 1 / (1 + step / 100) + noise.random() / 100) for step in range(count))


def submit(server, script, **more):
    order = {"args": ["sh", "-c", script], "directory": "curves", **more}
    return server.http.post("/api/experiments", json=order).raise_for_status().json()["experiment"]["id"]


def store(server, folder, runs, points, group):
    """The seconds from the first submission until all points are stored."""
    with (folder / "points").open("w") as file:
        file.writelines(json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in losses(points))
    began = time.perf_counter()
    ids = [submit(server, COPY.format("points"), group=group) for _ in range(runs)]
    while not server.http.post("/api/wait", json={"ids": ids}).json()["done"]:
        pass
    seconds = time.perf_counter() - began
    stored = server.http.get(f"/api/experiments/{ids[-1]}/metrics?name=loss&maxPoints={DRAWN}").json()
    assert stored["series"]["loss"]["count"] == points
    return seconds


def peak_mib(server):
    statuses = (Path(f"/proc/{server.pids()[name]}/status").read_text() for name in ("worker", "web"))
    return [int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024 for status in statuses]


def delays(server):
    """From each point's writing until the open page has drawn it."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        sign_in(page := browser.new_page(), server.sign_in_url)
        page.goto(f"{server.url}/experiments/{submit(server, f'sleep 4; {CLOCK}')}")
        return sorted(page.evaluate(WATCH_PAGE))


@contextlib.contextmanager
def mlflow_server(program, folder):
    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return http.get("/health").is_success

    port = free_port()
    options = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--port", port, "--workers", "1"]
    env = {"PATH": f"{Path(program).parent}:/usr/bin:/bin", "HOME": str(folder), "MLFLOW_DISABLE_TELEMETRY": "true"}
    env["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with (
        subprocess.Popen([program, "server", *options], cwd=folder, env=env, process_group=0, **quiet) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http,
    ):
        try:
            sample.eventually(is_up, 180, pause=0.5)
            yield http
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def store_in_mlflow(http):
    def post(route, **body):
        return http.post(f"/api/2.0/mlflow/runs/{route}", json=body).raise_for_status().json()

    points = [{"key": "loss", "value": loss, "step": step, "timestamp": step} for step, loss in losses(POINTS)]
    runs = [post("create", experiment_id="0")["run"]["info"]["run_id"] for _ in range(RUNS)]
    began = time.perf_counter()
    for run in runs:
        for start in range(0, POINTS, MLFLOW_BATCH):
            post("log-batch", run_id=run, metrics=points[start : start + MLFLOW_BATCH])
    return time.perf_counter() - began, runs


def fetch(http, path, **query):
    return http.get(path, params=query).raise_for_status()


def main(mlflow):
    with tempfile.TemporaryDirectory() as temporary:
        lab = Lab(Path(temporary), SCIENCEDISCOVERY_EMBEDDING_MODEL="off")
        with lab.up() as server:
            session = server.http.post("/api/default-session").json()
            (folder := lab.home / "workspaces" / session["id"] / "curves").mkdir(parents=True)
            late = delays(server)
            line = f"A point is drawn after {statistics.median(late):.2f} s, and at most {late[-1]:.2f} s (target 2 s)"
            report(f"{line}, over {len(late)} points", late[-1] <= 2)
            as_one, before = store(server, folder, 1, RUNS * POINTS, "one"), peak_mib(server)
            store(server, folder, 1, 10 * RUNS * POINTS, "tenfold")
            after = peak_mib(server)
            line = f"Peak MiB of the worker and the web process: {before}, and with ten times the points {after}"
            report(line, all(late <= 1.2 * early for early, late in zip(before, after, strict=True)))
            as_many = store(server, folder, RUNS, POINTS, "many")
            route = f"/api/projects/{session['projectId']}/curves"
            ours = functools.partial(fetch, server.http, route, group="many", name="loss", maxPoints=DRAWN)
            print(f"A million points are stored in {as_one:.1f} s as one run, and in {as_many:.1f} s as {RUNS}")
            if not mlflow:
                print(f"{RUNS} runs are ready to draw in {medians([ours], 5)[0]:.0f} ms")
                return
            with mlflow_server(mlflow, Path(temporary)) as http:
                seconds, runs = store_in_mlflow(http)
                ratios = f"{seconds / as_one:.1f} and {seconds / as_many:.1f} times as long (target {TARGET})"
                report(f"MLflow's log_batch takes {seconds:.1f} s: {ratios}", seconds >= TARGET * as_one)
                route = "/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval"
                theirs = functools.partial(fetch, http, route, run_ids=runs, metric_key="loss", max_results=DRAWN)
                our_ms, their_ms = medians([ours, theirs], 3)
                line = f"{RUNS} runs are ready to draw in {our_ms:.0f} ms, and from MLflow in {their_ms:.0f} ms"
                report(f"{line}: {their_ms / our_ms:.1f} times (target {TARGET})", their_ms >= TARGET * our_ms)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlflow", help="the full path of the mlflow program, from an environment of its own")
    main(parser.parse_args().mlflow)
    finish()
