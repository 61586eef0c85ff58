"""DeepSeek Harness, over the JSON-RPC protocol of its SDK."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from apps.agents.harnesses import interface as i
from apps.agents.harnesses.pipe import Message, Pipe, RpcError

PROVIDER, MODEL = "deepseek-official", "deepseek-v4-flash"


class Dsh(i.Driver):
    json_config = list

    def start(self) -> Pipe:
        launch = self.launch
        self.position = launch.position
        clients = [_client(server) for server in launch.servers]
        patch = launch.private / "patch.json"
        patch.write_text(json.dumps([*self.read_config(launch.config), {"insert": clients}]))
        mode = "danger-full-access" if launch.sandboxed or launch.unrestricted else "workspace-write"
        environment = {"DSH_HOME": str(launch.home / ".dsh"), "DSH_PERMISSION_MODE": mode}
        return launch.spawn(["--profile", "sdk", "--patch", str(patch)], environment)

    def turn(self, text: str) -> Iterator[i.Event]:
        if not self.opened:
            self._open()
        yield i.Opened(self.conversation)
        self.pipe.ask("session/prompt", sessionId=self.conversation, contentBlocks=[{"type": "text", "text": text}])
        calls: dict[str, Message] = {}
        accepted = False
        for message in self.pipe.listen():
            params = message.get("params", {})
            if message.get("method") != "session.event" or params["sessionId"] != self.conversation:
                continue
            kind, number, data = (params["event"][key] for key in ("type", "seq", "data"))
            if self.position is not None and number <= self.position:
                raise i.ConversationLost(f"Its history ends before event {number}, and had reached {self.position}.")
            if kind == "user/message" and data["source"]["kind"] == "user":
                accepted = True
                yield i.Heard("native_event", self.conversation, i.text_of(data["content"]), {"sequence": number})
            elif kind == "turn/end" and (accepted or data["reason"]["kind"] != "completed"):
                _require_success(data["reason"])
                self.position = number
                yield i.Reached(number)
                return
            else:
                yield from self._work(kind, data, calls)

    def _open(self) -> None:
        provider, _, model = self.launch.model.rpartition("/")
        self.pipe.call("initialize", cwd=self.launch.directory, provider=provider or PROVIDER, model=model or MODEL)
        self.opened = True
        if not self.conversation:
            self.conversation = f"session-{secrets.token_hex(16)}"
            return
        # DSH starts a new conversation when it is prompted with an unknown id, so resume explicitly first.
        try:
            self.pipe.call("session/resume", sessionId=self.conversation)
        except RpcError as error:
            raise (i.ConversationLost if "not found" in str(error) else i.TurnFailed)(str(error)) from error
        directory = self.pipe.call("session/working-directory/get", sessionId=self.conversation)["cwd"]
        if not f"{directory}/".startswith(f"{self.launch.directory}/"):
            raise i.ConversationLost(f"It works in {directory}, and not in the Task's directory.")

    def _work(self, kind: str, data: Message, calls: dict[str, Message]) -> Iterator[i.Event]:
        if kind == "assistant/message":
            if said := i.text_of([block for block in data["message"]["content"] if block["type"] == "text"]):
                yield i.Said(said)
            if usage := data.get("usage"):
                cached = usage.get("cacheReadTokens", 0)
                fresh = usage["inputTokens"] + usage.get("cacheWriteTokens", 0)
                yield i.Used(fresh + cached, cached, usage["outputTokens"])
        elif kind == "tool/call":
            calls[data["callId"]] = data
        elif kind == "tool/result" and (call := calls.pop(data["message"]["toolCallId"], None)):
            server, tool = i.split_tool(call["name"], "mcp__", "__")
            text, failed = i.text_of(data["message"]["content"]), bool(data["message"].get("isError"))
            yield i.Called(self.conversation, server, tool, call["callId"], call["arguments"], text, failed)


def _client(server: i.Server) -> dict[str, Any]:
    config: dict[str, Any]
    if server.url:
        config = {"transport": "streamable-http", "url": server.url, "headers": server.headers}
    else:
        config = {"transport": "stdio", "command": server.command[0], "args": server.command[1:], "env": server.env}
    config["serverName"] = server.name
    return {"id": f"mcp-{server.name}", "name": "@deepseek-ai/dsh-mcp-client", "config": config}


def _require_success(reason: Message) -> None:
    if reason["kind"] != "completed":
        error = reason.get("error") or {}
        busy = error.get("code") == "RATE_LIMIT" or error.get("status") in i.BUSY
        raise (i.RateLimited if busy else i.TurnFailed)(error.get("message") or f"The turn ended as {reason['kind']}.")
