"""Any agent that speaks the Agent Client Protocol. It has no event for a user message, and no names for tools."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apps.agents.harnesses import interface as i
from apps.agents.harnesses.pipe import Message, Pipe, RpcError
from apps.version import __version__

VERSION = 1
AUTH_REQUIRED = -32000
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
        message_id = None
        try:
            for message in self.pipe.listen(lambda asked: self._permit(asked, calls)):
                update = message["params"]["update"] if message.get("method") == "session/update" else {}
                kind = update.get("sessionUpdate")
                is_new_message = kind == "agent_message_chunk" and update.get("messageId") not in (None, message_id)
                if words and (message.get("id") == request or kind == "tool_call" or is_new_message):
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
                    message_id = update.get("messageId") or message_id
                elif kind in ("tool_call", "tool_call_update"):
                    yield from self._call(update, calls)
        except RpcError as error:
            raise (i.RateLimited if _BUSY.search(str(error)) else i.TurnFailed)(str(error)) from error

    def open(self) -> None:
        if self.opened:
            return
        client = {"name": "sciencediscovery", "version": __version__}
        agreed = self.pipe.call("initialize", protocolVersion=VERSION, clientCapabilities={}, clientInfo=client)
        if (version := agreed.get("protocolVersion")) != VERSION:
            raise i.TurnFailed(f"This agent speaks version {version} of ACP, and the server only version {VERSION}.")
        supported = _given(agreed.get("agentCapabilities"))
        resumes = "resume" in _given(supported.get("sessionCapabilities"))
        if not supported.get("mcpCapabilities", {}).get("http") or not (resumes or supported.get("loadSession")):
            raise i.TurnFailed("This agent cannot both use an MCP server over HTTP and resume a session.")
        servers = [_entry(server, self.launch.directory) for server in self.launch.servers]
        place = {"cwd": self.launch.directory, "mcpServers": servers}
        if not self.conversation:
            session = self.pipe.call("session/new", **place)
            self.conversation = session["sessionId"]
        else:
            method = "session/resume" if resumes else "session/load"
            try:
                session = self.pipe.call(method, sessionId=self.conversation, **place)
            except RpcError as error:
                raise (i.TurnFailed if error.code == AUTH_REQUIRED else i.ConversationLost)(str(error)) from error
        self.choose_model((session or {}).get("configOptions") or [])
        self.opened = True

    def choose_model(self, options: list[Message]) -> None:
        """Set the option that offers the model. A category is only a hint, which an agent may leave out."""
        if not (model := self.launch.model):
            return
        labelled = [option for option in options if "model" in (option.get("category"), option["id"])]
        chosen = next((option for option in (*labelled, *options) if model in _values(option)), None)
        if chosen is None and labelled:
            offered = ", ".join(_values(labelled[0])[:30])
            raise i.TurnFailed(f"This agent has no model {model!r}. It offers: {offered}.")
        if chosen is None:
            raise i.TurnFailed("This agent offers no choice of model. Name none, in its profile or the settings.")
        self.pipe.call("session/set_config_option", sessionId=self.conversation, configId=chosen["id"], value=model)

    def answering(self, text: str) -> Iterator[i.Event]:
        """Hook for subclasses, called whenever the agent's output shows that it is answering the text."""
        return iter(())

    def ended(self, result: Message) -> Iterator[i.Event]:
        if (usage := result.get("usage") or {}).keys() >= {"inputTokens", "outputTokens"}:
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
        call.update(_given(update))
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
        answer = "allow" if self.allows(calls.get(asked["toolCallId"], {}) | _given(asked)) else "reject"
        offered = {option["kind"]: option["optionId"] for option in reversed(request["params"]["options"])}
        chosen = offered.get(f"{answer}_once") or offered.get(f"{answer}_always")
        return {"outcome": {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}}

    def allows(self, call: Message) -> bool:
        named = any(server.name in (call.get("title") or "") for server in self.launch.servers)
        return self.launch.unrestricted or named or call.get("kind") in _OWN_KINDS


def _given(fields: Message | None) -> Message:
    """An object without its nulls, which in ACP mean the same as absent fields."""
    return {key: value for key, value in (fields or {}).items() if value is not None}


def _values(option: Message) -> list[str]:
    """The values that a config option offers. They may come in groups."""
    return [one["value"] for entry in option.get("options") or [] for one in entry.get("options", [entry])]


def _entry(server: i.Server, directory: str) -> dict[str, Any]:
    def pairs(values: Any) -> list[dict[str, str]]:
        return [{"name": name, "value": value} for name, value in values.items()]

    if server.url:
        return {"type": "http", "name": server.name, "url": server.url, "headers": pairs(server.headers)}
    program, *args = server.command  # ACP wants its absolute path
    if "/" in program:
        program = str(Path(directory, program))
    else:
        program = shutil.which(program, path=server.env.get("PATH")) or program
    return {"name": server.name, "command": program, "args": args, "env": pairs(server.env)}
