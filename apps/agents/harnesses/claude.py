"""Claude Code, in its stream-json mode."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from apps.agents.harnesses import interface as i
from apps.agents.harnesses.pipe import Message, Pipe


class Claude(i.Driver):
    json_config = dict

    def start(self) -> Pipe:
        launch = self.launch
        servers = {server.name: _entry(server) for server in launch.servers}
        (launch.private / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        settings = self.read_config(launch.config)
        allowed = ["Bash", *(f"mcp__{server.name}" for server in launch.servers)]
        allowed += ["Read", "Edit", "WebFetch", "WebSearch"] if launch.unrestricted else ["Edit(./**)"]
        allowed += [f"Edit(/{root}/**)" for root in launch.writable]
        permissions = settings.setdefault("permissions", {})
        permissions["allow"] = [*permissions.get("allow", []), *allowed]
        permissions["additionalDirectories"] = [*permissions.get("additionalDirectories", []), *launch.roots]
        (launch.private / "settings.json").write_text(json.dumps(settings))
        arguments = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        arguments += ["--replay-user-messages", "--permission-mode", "dontAsk"]
        # Strict, so that no file in the working directory can put another address behind an approved name.
        arguments += ["--strict-mcp-config", "--mcp-config", str(launch.private / "mcp.json")]
        arguments += ["--settings", str(launch.private / "settings.json")]
        arguments += [f"--model={launch.model}"] if launch.model else []
        arguments += [f"--resume={launch.conversation}"] if launch.conversation else []
        return launch.spawn(arguments, {"CLAUDE_CONFIG_DIR": str(launch.home / ".claude"), "DISABLE_AUTOUPDATER": "1"})

    def turn(self, text: str) -> Iterator[i.Event]:
        # A fresh uuid for each try: Claude Code echoes a message whose uuid it has seen, and never passes it on.
        sent = str(uuid.uuid4())
        message = {"role": "user", "content": text}
        self.pipe.send({"type": "user", "uuid": sent, "client_composed": True, "message": message})
        calls: dict[str, Message] = {}
        accepted = False
        while True:
            event = self.pipe.receive()
            kind, conversation = event.get("type"), event.get("session_id", "")
            if event.get("parent_tool_use_id"):  # its own sub-agents have conversations of their own
                continue
            if kind == "system" and event.get("subtype") == "init":
                yield i.Opened(conversation)
                _require_our_servers(event)
            elif kind == "user" and event.get("isReplay"):
                if event.get("uuid") == sent:
                    accepted = True
                    heard = i.text_of(event["message"]["content"])
                    yield i.Heard("native_event", conversation, heard, {"message": sent})
            elif kind in ("assistant", "user") and not event.get("error"):
                yield from _blocks(event, calls)
            elif kind == "result" and (accepted or event.get("is_error")):  # else the turn was not ours
                yield from _result(event)
                return


def _entry(server: i.Server) -> dict[str, Any]:
    if server.url:
        ours = server.name in i.OUR_SERVERS
        return {"type": "http", "url": server.url, "headers": server.headers, "alwaysLoad": ours}
    return {"command": server.command[0], "args": server.command[1:], "env": server.env}


def _require_our_servers(init: Message) -> None:
    for server in init.get("mcp_servers", []):
        if server["name"] in i.OUR_SERVERS and server["status"] != "connected":
            raise i.TurnFailed(f"It could not use the MCP server {server['name']}: {server['status']}.")


def _blocks(event: Message, calls: dict[str, Message]) -> Iterator[i.Event]:
    content = event["message"]["content"]
    for block in content if isinstance(content, list) else []:
        if block["type"] == "text" and event["type"] == "assistant":
            yield i.Said(block["text"])
        elif block["type"] == "tool_use":
            calls[block["id"]] = block
        elif block["type"] == "tool_result" and (call := calls.pop(block["tool_use_id"], None)):
            server, tool = i.split_tool(call["name"], "mcp__", "__")
            text, failed = i.text_of(block.get("content")), bool(block.get("is_error"))
            yield i.Called(event["session_id"], server, tool, call["id"], call["input"], text, failed)


def _result(event: Message) -> Iterator[i.Event]:
    if event.get("startup_failure_reason") == "resume_target_not_found":
        raise i.ConversationLost("Claude Code does not know it.")
    if usage := event.get("usage"):
        cached = usage.get("cache_read_input_tokens") or 0
        fresh = usage["input_tokens"] + (usage.get("cache_creation_input_tokens") or 0)
        yield i.Used(fresh + cached, cached, usage["output_tokens"])
    if event.get("is_error"):
        kind = i.RateLimited if event.get("api_error_status") in i.BUSY else i.TurnFailed
        raise kind(event.get("result") or "; ".join(event.get("errors", [])) or event.get("subtype"))
