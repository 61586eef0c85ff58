"""An Opentrons robot's HTTP API. No request is ever repeated here, and no message has the robot's address."""

import json
import ssl
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import httpx
from pydantic import Field, ValidationError

from apps.methods.coscientist.rules.commands import Analysis, Command, Equipment
from apps.schemas import Document, storable

T = TypeVar("T")
D = TypeVar("D", bound=Document)

API_VERSION = "4"
TIMEOUT_SECONDS = 20
PAGE_LENGTH = 200
MAX_COMMANDS = 50_000
MAX_REPLY_BYTES = 2**26


class NoAnswer(Exception):
    """The request may or may not have taken effect."""


class Rejected(Exception):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(f"The robot answered {status}: {storable(why)[:500] or 'it gave no reason'}")
        self.status = status


class Health(Document):
    name: str
    api_version: str
    robot_model: str
    robot_serial: str | None = None


class _Named(Document):
    id: str = Field(pattern=r"^[\w-]{1,100}$")  # it is put into URLs


class Upload(_Named):
    key: str | None = None
    analysis_summaries: list[_Named] = Field(min_length=1)


class _Action(Document):
    action_type: str


class RobotRun(_Named, Equipment):
    status: str = Field(pattern=r"^[\w-]{1,100}$")
    current: bool
    protocol_id: str | None = None
    actions: list[_Action] | None = None
    completed_at: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the run is over. A robot can continue only its current run."""
        return self.status in ("succeeded", "failed", "stopped") or not self.current

    @property
    def was_played(self) -> bool:
        return any(action.action_type == "play" for action in self.actions or [])


class RobotAnalysis(Analysis):
    status: str
    commands: list[Command] = []  # while it is pending


class _Body(Document, Generic[T]):
    data: T


class _Place(Document):
    cursor: int
    total_length: int


class _Page(_Body[list[Command]]):
    meta: _Place


class RobotApi(httpx.Client):
    def __init__(self, url: str) -> None:
        headers = {"Opentrons-Version": API_VERSION}
        super().__init__(
            base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False, verify=_tls_verify(url)
        )

    def health(self) -> Health:
        return self._ask(Health, "GET", "health")

    def upload(self, key: str, code: bytes) -> Upload:
        """Upload a protocol. A robot identifies one by its files' names and bytes, so `key` makes this idempotent."""
        files = {"files": (f"{key}.py", code, "text/x-python")}
        return self._ask(_Body[Upload], "POST", "protocols", files=files, data={"key": key}).data

    def analysis(self, protocol_id: str, analysis_id: str) -> RobotAnalysis:
        return self._ask(_Body[RobotAnalysis], "GET", f"protocols/{protocol_id}/analyses/{analysis_id}").data

    def runs(self) -> list[RobotRun]:
        return self._ask(_Body[list[RobotRun]], "GET", "runs").data

    def create_run(self, protocol_id: str) -> RobotRun:
        """Create a run, which stays idle until it is played."""
        return self._ask(_Body[RobotRun], "POST", "runs", json={"data": {"protocolId": protocol_id}}).data

    def run(self, run_id: str) -> RobotRun:
        return self._ask(_Body[RobotRun], "GET", f"runs/{run_id}").data

    def act(self, run_id: str, action: str) -> None:
        self._ask(_Body[_Action], "POST", f"runs/{run_id}/actions", json={"data": {"actionType": action}})

    def commands(self, run_id: str, cursor: int) -> Iterator[Command]:
        while cursor < MAX_COMMANDS:
            asked = {"cursor": cursor, "pageLength": PAGE_LENGTH}
            page = self._ask(_Page, "GET", f"runs/{run_id}/commands", params=asked)
            fresh = page.data[max(0, cursor - page.meta.cursor) :]  # a cursor past the end is moved back
            yield from fresh
            cursor += len(fresh)
            if not fresh or cursor >= page.meta.total_length:
                return

    def _ask(self, kind: type[D], method: str, path: str, **content: Any) -> D:
        body = bytearray()
        try:
            with self.stream(method, path, **content) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise NoAnswer("its reply was too large")
        except httpx.HTTPError as error:
            raise NoAnswer(type(error).__name__) from None
        if reply.is_client_error:
            raise Rejected(reply.status_code, _reason(body))
        if not reply.is_success:
            raise NoAnswer(f"status {reply.status_code}")
        try:
            return kind.model_validate_json(body)
        except ValidationError:
            raise NoAnswer("its reply was not what the API describes") from None


def _tls_verify(url: str) -> ssl.SSLContext | bool:
    """httpx's `verify`. Robots speak plain HTTP, and loading the certificates takes longer than a whole poll."""
    return url.startswith("https") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _reason(body: bytearray) -> str:
    try:
        return str(json.loads(body)["errors"][0]["detail"])
    except (ValueError, LookupError, TypeError):
        return ""
