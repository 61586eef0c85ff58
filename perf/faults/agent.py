"""A scripted agent that speaks ACP. It runs its prompt's experiments one after another, and sleeps during each.

It remembers only that plan. In every turn it sends its submissions again, so the server alone keeps them single.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

PASSING = ("database_unavailable", "runner_unavailable")


def rpc(server, method, **params):
    """It tries again for as long as the server lets it live."""
    _, _, address, path = server["url"].split("/", 3)
    headers = {pair["name"]: pair["value"] for pair in server["headers"]}
    headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    while True:
        try:
            connection = http.client.HTTPConnection(address, timeout=60)
            connection.request("POST", f"/{path}", body, headers)
            result = json.load(connection.getresponse()).get("result")
            if result and result.get("structuredContent", {}).get("code") not in PASSING:
                return result
        except (OSError, http.client.HTTPException, ValueError):
            pass
        time.sleep(0.5)


def call(server, tool, **arguments):
    result = rpc(server, "tools/call", name=tool, arguments=arguments)
    if result["isError"]:
        sys.exit(f"{tool} was refused: {result['structuredContent']}")
    return result["structuredContent"]


def turn(conversation, text, tasks, experiments):
    if plan := re.search(r"(?m)^PLAN (.*)$", text):
        Path(conversation).write_text(plan[1])
    markers = re.findall(r"rcpt_\w{32}", text)
    for submission in json.loads(Path(conversation).read_text()):
        thinking = submission.pop("thinking")
        report = call(experiments, "sii_submit_experiment", **submission)
        if not report.get("receipt_marker"):
            call(tasks, "defer_task", ids=[report["experiment"]["id"]], context="See the plan.", markers=markers)
            return
        markers.append(report["receipt_marker"])
        subprocess.run(thinking.split(), check=True)
    call(tasks, "finish_task", summary="Followed the plan.", markers=markers)


def main():
    servers = []
    for line in sys.stdin:
        request, result = json.loads(line), {}
        params = request["params"]
        if request["method"] == "initialize":
            result = {
                "protocolVersion": 1,
                "agentCapabilities": {"loadSession": True, "mcpCapabilities": {"http": True}},
            }
        elif request["method"] == "session/prompt":
            turn(params["sessionId"], params["prompt"][0]["text"], *servers)
            result = {"stopReason": "end_turn"}
        else:
            servers = params["mcpServers"]
            for server in servers:
                rpc(server, "tools/list")
            result = {"sessionId": params.get("sessionId") or os.urandom(8).hex()}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main()
