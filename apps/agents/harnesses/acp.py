"""Any agent that speaks the Agent Client Protocol. It has no event for a user message, and no names for tools."""

import re
from collections.abc import Iterator
from typing import Any

from apps.agents.harnesses import interface as i
from apps.agents.harnesses.pipe import Message, Pipe, RpcError

_BUSY = re.compile(r"\b(429|529)\b|rate.?limit|too many requests", re.IGNORECASE)
# What an agent's own tools may do without asking. MCP tools are of the kind `other`.
_OWN_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think")


class Acp(i.Driver):
    def start(self) -> Pipe:
        return self.launch.spawn([], {})

    def turn(self, text: str) -> Iterator[i.Event]:
        self.open()
        yield i.Opened(self.conversation)
        request = self.pipe.ask("session/prompt", sessionId=self.conversation, prompt=[{"type": "text", "text": text}])
        calls: dict[str, Message] = {}
        words: list[str] = []
        try:
            for message in self.pipe.listen(lambda asked: self._permit(asked, calls)):
                update = message.get("params", {}).get("update", {})
                kind = update.get("sessionUpdate")
                if words and (message.get("id") == request or kind == "tool_call"):
                    yield i.Said("".join(words))
                    words.clear()
                if message.get("id") == request:
                    yield from self.ended(message["result"])
                    return
                if not kind or message["params"]["sessionId"] != self.conversation:
                    continue
                if kind in ("agent_message_chunk", "tool_call"):
                    yield from self.answering(text)
                if kind == "agent_message_chunk":
                    words.append(i.text_of([update["content"]]))
                elif kind in ("tool_call", "tool_call_update"):
                    yield from self._call(update, calls)
        except RpcError as error:
            raise (i.RateLimited if _BUSY.search(str(error)) else i.TurnFailed)(str(error)) from error

    def open(self) -> None:
        if self.opened:
            return
        supported = self.pipe.call("initialize", protocolVersion=1, clientCapabilities={}).get("agentCapabilities", {})
        resumes = "resume" in supported.get("sessionCapabilities", {})
        if not supported.get("mcpCapabilities", {}).get("http") or not (resumes or supported.get("loadSession")):
            raise i.TurnFailed("This agent cannot both use an MCP server over HTTP and resume a session.")
        servers = [_entry(server) for server in self.launch.servers]
        place = {"cwd": self.launch.directory, "mcpServers": servers}
        if not self.conversation:
            session = self.pipe.call("session/new", **place)
            self.conversation = session["sessionId"]
        else:
            method = "session/resume" if resumes else "session/load"
            try:
                session = self.pipe.call(method, sessionId=self.conversation, **place)
            except RpcError as error:
                raise i.ConversationLost(str(error)) from error
        self.choose_model((session or {}).get("configOptions") or [])
        self.opened = True

    def choose_model(self, options: list[Message]) -> None:
        if self.launch.model:
            option = next((option for option in options if option.get("category") == "model"), None)
            if option is None:
                raise i.TurnFailed("This agent offers no choice of model. Name none, in its profile or the settings.")
            choice = {"configId": option["id"], "value": self.launch.model}
            self.pipe.call("session/set_config_option", sessionId=self.conversation, **choice)

    def answering(self, text: str) -> Iterator[i.Event]:
        """Hook for subclasses, called whenever the agent's output shows that it is answering the text."""
        return iter(())

    def ended(self, result: Message) -> Iterator[i.Event]:
        if usage := result.get("usage"):
            cached = usage.get("cachedReadTokens") or 0
            yield i.Used(usage["inputTokens"] + cached, cached, usage["outputTokens"])
        if result["stopReason"] != "end_turn":
            raise i.TurnFailed(f"The turn stopped with {result['stopReason']}.")

    def name(self, title: str) -> tuple[str, str]:
        """Split a call's title into server and tool. ACP titles are free text, so by default no server is known."""
        return "", title

    def _call(self, update: Message, calls: dict[str, Message]) -> Iterator[i.Event]:
        call_id = update["toolCallId"]
        call = calls.setdefault(call_id, {"name": update.get("title") or "tool"})
        call.update({key: value for key, value in update.items() if value is not None})
        if call.get("status") in ("completed", "failed"):
            del calls[call_id]
            text = i.text_of([part["content"] for part in call.get("content", []) if part["type"] == "content"])
            server, tool = self.name(call["name"]) if call.get("kind", "other") == "other" else ("", call["name"])
            failed = call["status"] == "failed"
            yield i.Called(self.conversation, server, tool, call_id, call.get("rawInput"), text, failed)

    def _permit(self, request: Message, calls: dict[str, Message]) -> Message | None:
        if request["method"] != "session/request_permission":
            return None
        asked = request["params"]["toolCall"]
        wanted = "allow_once" if self.allows(calls.get(asked["toolCallId"], {}) | asked) else "reject_once"
        chosen = next((option["optionId"] for option in request["params"]["options"] if option["kind"] == wanted), None)
        return {"outcome": {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}}

    def allows(self, call: Message) -> bool:
        named = any(server.name in (call.get("title") or "") for server in self.launch.servers)
        return self.launch.unrestricted or named or call.get("kind") in _OWN_KINDS


def _entry(server: i.Server) -> dict[str, Any]:
    def pairs(values: Any) -> list[dict[str, str]]:
        return [{"name": name, "value": value} for name, value in values.items()]

    if server.url:
        return {"type": "http", "name": server.name, "url": server.url, "headers": pairs(server.headers)}
    return {"name": server.name, "command": server.command[0], "args": server.command[1:], "env": pairs(server.env)}
