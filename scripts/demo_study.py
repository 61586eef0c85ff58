"""The demo's stand-in for an agent: a scripted MCP client that submits, sleeps and wakes. No model takes part."""

import asyncio
import subprocess
from pathlib import Path

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

PROGRAM = Path(__file__).resolve().parent.parent / "examples" / "time-step" / "orbit.py"
STEPS = (0.0003, 0.001, 0.003, 0.01)


def study(url: str, token: str, cli: list[str], python: str) -> str:
    """Gives the address of the Task's page."""

    def call(tool: str, **arguments: object) -> dict:
        return asyncio.run(_call(f"{url}/mcp/sii" if tool.startswith("sii_") else f"{url}/mcp", token, tool, arguments))

    print("\nA scripted MCP client now plays an agent. It is no model and needs no key; the experiments are real.")
    task = call("start_task", title="How large may the time step be? (scripted client)")
    call("workspace_write", files={f"tasks/{task['task_id']}/orbit.py": PROGRAM.read_text()})
    experiments = [
        {
            "args": [python, "orbit.py", str(step), f"{step}.json"],
            "request_id": f"step {step}",
            "completion_file": f"{step}.json",
            "group": f"Time step, {task['task_id'][-4:]}",
            "params": {"step": step},
        }
        for step in STEPS
    ]
    ids = [entry["id"] for entry in call("sii_submit_batch", experiments=experiments)["experiments"]]
    print(f"  Submit: {len(ids)} runs of examples/time-step/orbit.py.")
    print(f"  Finish too early: refused ({call('finish_task', summary='Nothing is known yet.')['code']}).")
    call(
        "sii_defer_task",
        experiment_ids=ids,
        context="Choose the largest step whose error is under 0.1%.",
        wake_on="all",
    )
    print("  Sleep: `sciencediscovery wait` returns when they have ended.")
    subprocess.run([*cli, "wait", *ids], stdout=subprocess.DEVNULL, check=True)

    results = call("wait", ids=ids, wake_on="all")["results"]
    errors = {result["facts"]["params"]["step"]: result["facts"]["metrics"]["energy_error"] for result in results}
    print("  Wake: the energy strays by " + ", ".join(f"{error:.1e} at {step}" for step, error in errors.items()) + ".")
    summary = f"The largest step with an error under 0.1% is {max(s for s, error in errors.items() if error < 1e-3)}."
    finished = call("finish_task", summary=summary, markers=[result["receipt_marker"] for result in results])
    print(f"  Finish: {finished['state']}. {summary}")
    return task["url"]


async def _call(url: str, token: str, tool: str, arguments: dict) -> dict:
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        return (await session.call_tool(tool, arguments)).structuredContent
