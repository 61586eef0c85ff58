"""What a batch of short experiments costs the real server. Exits with 1 when a target is missed."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from perf.targets import finish, report
from tests.lab import Lab

BATCH, BATCHES = 100, 3


def cpu_seconds(server):
    """Of each of the server's processes, and of Redis. The jobs and their wrappers are not counted."""
    pids = server.pids() | {"up": server.process.pid}
    renderer = subprocess.run(["pgrep", "-P", str(pids["web"]), "-f", "spawn_main"], stdout=subprocess.PIPE).stdout
    pids |= {"pages": int(renderer)} if renderer else {}
    fields = {name: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for name, pid in pids.items()}
    return {name: (int(row[11]) + int(row[12])) / os.sysconf("SC_CLK_TCK") for name, row in fields.items()}


def start_task(server):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    body["params"] = {"name": "start_task", "arguments": {"title": "Batch"}}
    reply = server.http.post("/mcp", json=body, headers={"Accept": "application/json, text/event-stream"})
    return reply.json()["result"]["structuredContent"]["task_id"]


def run_batch(server, size):
    """The seconds until the batch is answered, and the CPU seconds of each process until all its jobs have ended."""
    task = start_task(server)
    jobs = [{"args": ["echo", str(number)], "requestId": f"r{number}"} for number in range(size)]
    before, began = cpu_seconds(server), time.perf_counter()
    reply = server.http.post(f"/api/tasks/{task}/experiments/batch", json={"experiments": jobs}).raise_for_status()
    answered = time.perf_counter() - began
    assert reply.text.count('"exp_') >= size, reply.text
    while server.http.get(f"/api/experiments?task={task}&status=succeeded&pageSize=1").json()["count"] < size:
        time.sleep(1)
    return answered, {name: seconds - before[name] for name, seconds in cpu_seconds(server).items()}


def main(folder):
    with Lab(folder).up() as server:
        run_batch(server, 5)  # so that every module is imported
        answers, costs = zip(*(run_batch(server, BATCH) for _ in range(BATCHES)), strict=True)
    answered = statistics.median(answers)
    report(f"A batch of {BATCH} is stored and answered in {answered:.2f} s (at most 2 s)", answered <= 2)
    each = {name: statistics.median(cost[name] for cost in costs) / BATCH for name in costs[0]}
    parts = ", ".join(f"{name} {1000 * seconds:.0f}" for name, seconds in each.items())
    total = 1000 * sum(each.values())
    report(f"Each costs the server {total:.0f} ms of CPU (at most 50): {parts}", total <= 50)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary).resolve())
    finish()
