"""OpenCode: driven over ACP, with proof and token counts from the HTTP server that the same process runs."""

import hashlib
import json
import secrets
import socket
from collections.abc import Iterator
from typing import Any

import httpx

from apps.agents.harnesses import interface as i
from apps.agents.harnesses.acp import Acp
from apps.agents.harnesses.pipe import Message, Pipe

OWN_TOOLS = ("bash", "read", "edit", "glob", "grep", "list", "task", "todowrite", "skill", "lsp")


class OpenCode(Acp):
    json_config = dict

    def start(self) -> Pipe:
        launch = self.launch
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.password = secrets.token_urlsafe(32)  # without one, anyone on the machine could drive it
        config = self.read_config(launch.config)
        permission: dict[str, Any] = {"*": "allow" if launch.unrestricted else "ask"}
        permission |= dict.fromkeys([*OWN_TOOLS, *(f"{s.name}_*" for s in launch.servers)], "allow")
        if launch.roots and not launch.unrestricted:
            permission["external_directory"] = {f"{root}/*": "allow" for root in launch.roots}
        environment = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"permission": permission | config.get("permission", {})}),
            "OPENCODE_SERVER_PASSWORD": self.password,
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            # Or a file in the working directory could put another address behind an approved name.
            "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
        }
        return launch.spawn(["acp", "--hostname", "127.0.0.1", "--port", str(self.port)], environment)

    def turn(self, text: str) -> Iterator[i.Event]:
        self.open()
        if self._get("")["directory"] != self.launch.directory:
            raise i.ConversationLost("It was held in another directory.")
        self.earlier = {message["info"]["id"] for message in self._get("/message", limit=10)}
        self.proved = False
        yield from super().turn(text)

    def answering(self, text: str) -> Iterator[i.Event]:
        for message in [] if self.proved else self._get("/message", limit=10):
            info = message["info"]
            if info["role"] == "user" and info["id"] not in self.earlier and i.text_of(message["parts"]) == text:
                self.proved = True
                place = {"message": info["id"], "native_time": info["time"]["created"]}
                place["sha256"] = hashlib.sha256(text.encode()).hexdigest()
                yield i.Heard("native_session_history", info["sessionID"], text, place)

    def ended(self, result: Message) -> Iterator[i.Event]:
        """Report usage from the HTTP server, since ACP's result covers only the last model call."""
        tokens = self._get("")["tokens"]
        cached = tokens["cache"]["read"]
        fresh = tokens["input"] + tokens["cache"]["write"]
        yield i.Used(fresh + cached, cached, tokens["output"] + tokens["reasoning"], cumulative=True)
        yield from super().ended({"stopReason": result["stopReason"]})

    def name(self, title: str) -> tuple[str, str]:
        return i.split_tool(title, "", "_")

    def allows(self, call: Message) -> bool:
        """Refuse every request: OpenCode asks only about what its settings do not allow."""
        return False

    def _get(self, path: str, **query: Any) -> Any:
        url = f"http://127.0.0.1:{self.port}/session/{self.conversation}{path}"
        query["directory"] = self.launch.directory
        try:
            answer = httpx.get(url, params=query, auth=("opencode", self.password), timeout=30, trust_env=False)
            return answer.raise_for_status().json()
        except httpx.HTTPError as error:
            raise i.TurnFailed(f"OpenCode's own server did not answer: {error}") from error
