"""Codex: `codex exec` for one turn, and `codex app-server` for a resident."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from apps.agents.harnesses import interface as i
from apps.agents.harnesses import rollout
from apps.agents.harnesses.pipe import Gone, Message, Pipe, RpcError

_BUSY = re.compile(r"\b(429|529)\b|rate.?limit|usage.?limit|overloaded", re.IGNORECASE)


class Codex(i.Driver):
    @classmethod
    def read_config(cls, text: str) -> dict[str, Any]:
        return tomllib.loads(text)

    def start(self) -> Pipe:
        launch = self.launch
        environment = {"CODEX_HOME": str(launch.home)}
        servers = {server.name: _entry(server, n, environment) for n, server in enumerate(launch.servers)}
        ours = {
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access" if launch.sandboxed or launch.unrestricted else "workspace-write",
            "sandbox_workspace_write.writable_roots": launch.writable,
            "shell_environment_policy.exclude": ["MCP_HEADER_*"],
            # In code mode a script could call our tools, and keep the result from the model.
            "features.code_mode.direct_only_tool_namespaces": [f"mcp__{s}".replace("-", "_") for s in i.OUR_SERVERS],
            **{f"mcp_servers.{name}": entry for name, entry in servers.items()},
            **({"model": launch.model} if launch.model else {}),
        }
        settings = [f"--config={key}={_toml(value)}" for key, value in (self.read_config(launch.config) | ours).items()]
        if launch.resident:
            return launch.spawn(["app-server", *settings], environment)
        resume = ["resume", launch.conversation] if launch.conversation else []
        return launch.spawn(["exec", *settings, "--json", "--skip-git-repo-check", *resume, "-"], environment)

    def turn(self, text: str) -> Iterator[i.Event]:
        try:
            yield from self._resident_turn(text) if self.launch.resident else self._exec_turn(text)
        except (Gone, RpcError) as error:
            if "no rollout found" in str(error):
                raise i.ConversationLost("Codex does not know it.") from error
            raise

    def _exec_turn(self, text: str) -> Iterator[i.Event]:
        """Run a turn with `codex exec`. It prints no user message, so proof comes from the thread's transcript."""
        sessions = self.launch.home / "sessions"
        before = rollout.length(sessions, self.conversation) if self.conversation else 0
        self.pipe.write(text.encode(), last=True)
        unproved = bool(self.conversation)
        while True:
            event = self.pipe.receive()
            kind, item = event.get("type", ""), event.get("item", {})
            if kind == "thread.started":
                self.conversation = event["thread_id"]
                yield i.Opened(self.conversation)
            elif unproved and (heard := rollout.find(sessions, self.conversation, self.launch.directory, text, before)):
                unproved = False
                yield heard
            if kind == "item.completed":
                yield from _item(self.conversation, item, native_id=False)
            elif kind == "turn.failed":
                raise _failure(event["error"])
            elif kind == "turn.completed":
                used = event["usage"]
                yield i.Used(used["input_tokens"], used["cached_input_tokens"], used["output_tokens"], cumulative=True)
                return

    def _resident_turn(self, text: str) -> Iterator[i.Event]:
        if not self.opened:
            self.pipe.call("initialize", clientInfo={"name": i.TASK_SERVER, "version": "1"})
            self.pipe.send({"jsonrpc": "2.0", "method": "initialized"})
            resume = {"threadId": self.conversation, "excludeTurns": True} if self.conversation else {}
            thread = self.pipe.call("thread/resume" if resume else "thread/start", cwd=self.launch.directory, **resume)
            self.conversation, self.opened = thread["thread"]["id"], True
        yield i.Opened(self.conversation)
        self.pipe.ask("turn/start", threadId=self.conversation, input=[{"type": "text", "text": text}])
        for message in self.pipe.listen():
            method, params = message.get("method"), message.get("params", {})
            if params.get("threadId") != self.conversation:
                continue
            if method == "item/completed" and params["item"]["type"] == "userMessage":
                item = params["item"]
                yield i.Heard("native_event", self.conversation, i.text_of(item["content"]), {"message": item["id"]})
            elif method == "item/completed":
                yield from _item(self.conversation, params["item"], native_id=True)
            elif method == "thread/tokenUsage/updated":
                total = params["tokenUsage"]["total"]
                yield i.Used(total["inputTokens"], total["cachedInputTokens"], total["outputTokens"], cumulative=True)
            elif method == "turn/completed":
                if params["turn"]["status"] != "completed":
                    raise _failure(params["turn"]["error"] or {"message": f"The turn was {params['turn']['status']}."})
                return


def _entry(server: i.Server, number: int, environment: dict[str, str]) -> dict[str, Any]:
    """An MCP server's config. Credentials go into `environment`, since anyone can read a process's arguments."""
    entry: dict[str, Any] = {"default_tools_approval_mode": "approve"}
    entry["required"] = server.name in i.OUR_SERVERS
    if not server.url:
        environment.update(server.env)
        return entry | {"command": server.command[0], "args": server.command[1:], "env_vars": list(server.env)}
    variables = {header: f"MCP_HEADER_{number}_{n}" for n, header in enumerate(server.headers)}
    environment.update({variable: server.headers[header] for header, variable in variables.items()})
    return entry | {"url": server.url, "env_http_headers": variables}


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _item(conversation: str, item: Message, *, native_id: bool) -> Iterator[i.Event]:
    """The events for a completed item. `exec` and `app-server` spell the same items differently."""
    kind, failed = item["type"].replace("_", "").lower(), item.get("status") != "completed"
    if kind == "agentmessage":
        yield i.Said(item["text"])
    elif kind == "mcptoolcall":
        ours = item["server"] in i.OUR_SERVERS
        server, tool = (item["server"], item["tool"]) if ours else ("", f"{item['server']}: {item['tool']}")
        text = i.text_of((item.get("result") or {}).get("content")) or (item.get("error") or {}).get("message", "")
        yield i.Called(conversation, server, tool, item["id"], item["arguments"], text, failed, native_id)
    elif kind == "commandexecution":
        text = item.get("aggregated_output") or item.get("aggregatedOutput") or ""
        yield i.Called(conversation, "", "shell", item["id"], item["command"], text, failed)
    elif kind == "filechange":
        yield i.Called(conversation, "", "edit", item["id"], [change["path"] for change in item["changes"]], "", failed)


def _failure(error: Message) -> i.TurnFailed:
    busy = _BUSY.search(f"{error['message']} {error.get('codexErrorInfo')}")
    return i.RateLimited(error["message"]) if busy else i.TurnFailed(error["message"])
