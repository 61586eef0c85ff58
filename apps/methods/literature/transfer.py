"""One HTTP request, bounded in time and size."""

import functools
import ssl
import time
import zlib
from dataclasses import dataclass

import httpx

from apps.methods.literature.deadline import within
from apps.methods.literature.service import BadReply, Transient

_LOOPBACK = {"127.0.0.1", "::1", "localhost"}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes


def get(url: httpx.URL, headers: dict[str, str], max_bytes: int, deadline: float) -> Reply:
    def receive() -> Reply:
        body = bytearray()
        with client.stream("GET", url, headers=headers | {"Accept-Encoding": "gzip"}) as response:
            for chunk in response.iter_raw():  # httpx would inflate without a limit
                body += chunk
                _require_size(len(body), max_bytes)
        packed = body and response.headers.get("content-encoding", "").lower() == "gzip"
        return Reply(response.status_code, response.headers, _inflate(body, max_bytes) if packed else bytes(body))

    seconds = max(deadline - time.monotonic(), 0.001)
    try:
        # Closing the client also ends a transfer that the deadline left behind.
        with httpx.Client(verify=_tls(), timeout=seconds, trust_env=url.host not in _LOOPBACK) as client:
            return within(deadline, receive)
    except httpx.TimeoutException:
        raise TimeoutError from None
    except httpx.HTTPError as error:
        # A protocol error quotes what was sent or received, which may hold the key.
        cause = str(error) if isinstance(error, httpx.NetworkError) else ""
        raise Transient(f"cannot be reached ({cause or type(error).__name__})") from None


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _inflate(packed: bytearray, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        body = inflater.decompress(packed, max_bytes + 1)
    except zlib.error:
        raise BadReply("its compression is broken") from None
    _require_size(len(body), max_bytes)
    if not inflater.eof:
        raise BadReply("it is cut short")
    return body


def _require_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BadReply(f"it is larger than {max_bytes // 2**20} MiB")
