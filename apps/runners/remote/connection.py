"""One connection to a Runner, which carries one call at a time. See daemon/serve.py for the other end."""

import contextlib
import http.client
import json
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from apps.accounts import vault
from apps.errors import Unavailable
from apps.runners.daemon import serve, signing
from apps.runners.daemon.filesystem.transfer import CHUNK
from apps.runners.daemon.wire import PROTOCOL, Parcel
from apps.runners.models import Host
from apps.runners.remote.failures import LinkFailed, cause

SILENT_SECONDS = 15  # a Runner at work sends a heartbeat every few seconds
SILENT_SECONDS_WITH_FILES = 60  # a disk may stall
MAX_REPLY_BYTES = 2**27


class Connection:
    def __init__(self, host: Host, note: Callable[[str], None] = lambda _: None) -> None:
        self.generation, self.busy, self.used_at = host.generation, False, time.monotonic()
        held = contextlib.ExitStack()
        self.close = weakref.finalize(self, held.close)
        with self._guarded("It cannot be reached"):
            try:
                secrets = vault.unseal(host.sealed_secrets)
            except Unavailable as refusal:
                raise LinkFailed(refusal.message, Host.State.REFUSED) from None
            self._key = secrets["token"]
            kind = http.client.HTTPSConnection if host.protocol == "https" else http.client.HTTPConnection
            self._http = kind(host.address, host.port, timeout=SILENT_SECONDS)
            self._http.auto_open = 0
            held.callback(self._http.close)
            if host.kind == Host.Kind.SSH:
                from apps.runners.remote import deploy

                self._http.sock = deploy.start(host, secrets, held, note)
            else:
                self._http.connect()
                note(f"Connected to {host.protocol}://{host.address}:{host.port}.")
        self.greet()

    def greet(self) -> None:
        """Learn the Runner's clock from the quicker of two calls that do nothing."""
        samples = []
        with self._guarded():
            for _ in range(2):
                began = time.time()
                self._set_timeout(SILENT_SECONDS)
                self._http.request("GET", "/hello")
                content, ended = self._http.getresponse().read(2**16), time.time()
                try:
                    hello = json.loads(content)
                    samples.append((ended - began, hello["time"] - (began + ended) / 2))
                    self.version, self._instance, protocol = str(hello["version"]), hello["instance"], hello["protocol"]
                except (ValueError, LookupError, TypeError):
                    raise LinkFailed("What answers at that address is not a Runner.") from None
            if protocol != PROTOCOL:
                message = (
                    f"Its Runner program, {self.version}, does not suit this server. Restart it with this server's."
                )
                raise LinkFailed(message, Host.State.UNUSABLE)
        self.clock_offset: float = min(samples)[1]

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        """Make a call. Raises OSError if it fails on the Runner. A returned Parcel keeps this `busy` until read."""
        parcel = arguments[-1] if arguments and isinstance(arguments[-1], Parcel) else None
        body = json.dumps(arguments[:-1] if parcel else arguments).encode()
        now = time.time() + self.clock_offset
        headers = signing.sign(self._key, "POST", f"/{name}", body, now=now, instance=self._instance)
        headers["Content-Length"] = str(len(body) + (parcel.size if parcel else 0))
        if parcel:
            headers[serve.PARCEL_SIZE] = str(parcel.size)
        with self._guarded():
            self._set_timeout(SILENT_SECONDS_WITH_FILES if parcel else SILENT_SECONDS)
            self._http.request("POST", f"/{name}", body, headers)
            for chunk in parcel.chunks if parcel else ():
                self._http.send(chunk)
            response = self._http.getresponse()
            if response.status != 200:
                raise _refusal(response)
            reply = json.loads(response.readline(MAX_REPLY_BYTES))
            if "parcel" in reply:
                self.busy = True
                return Parcel(reply["parcel"], self._read(response))
            response.read()
        if reply.get("errno"):
            raise OSError(reply["errno"], reply["error"], reply["filename"])
        if "error" in reply:
            raise OSError(reply["error"])
        return reply["value"]

    def _read(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with self._guarded():
            self._set_timeout(SILENT_SECONDS_WITH_FILES)
            while chunk := response.read(CHUNK):
                yield chunk
        self.busy = False

    def _set_timeout(self, silent_seconds: float) -> None:
        if self._http.sock is None:
            raise ConnectionError
        self._http.sock.settimeout(silent_seconds)
        self.used_at = time.monotonic()

    @contextlib.contextmanager
    def _guarded(self, what: str = "The connection was lost") -> Iterator[None]:
        """Close the connection on any error, since an interrupted exchange leaves the stream in an unknown state."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | http.client.HTTPException | ValueError):
                raise LinkFailed(f"{what}: {cause(error)}.") from error
            raise


def _refusal(response: http.client.HTTPResponse) -> LinkFailed:
    if response.status != 401:
        return LinkFailed(f"It answered with the status {response.status}.")
    refusal = json.loads(response.read(2**16))
    if refusal.get("code") == "bad_signature":
        return LinkFailed("The Runner refused our signature. Its token is not the one stored here.", Host.State.REFUSED)
    return LinkFailed(f"The Runner refused a request. {refusal.get('error')}")
