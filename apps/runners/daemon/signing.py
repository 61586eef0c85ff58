"""A request is signed with a key that both sides hold. The Runner takes it only in time, and only once."""

from __future__ import annotations

import collections
import hashlib
import hmac
import os
import threading
import time
from typing import Callable

WINDOW_SECONDS = 30
TIME, NONCE, BODY, SIGNATURE = (f"X-Runner-{name}" for name in ("Time", "Nonce", "Body-SHA256", "Signature"))


class Refused(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def sign(key: str, method: str, path: str, body: bytes, *, now: float, instance: str) -> dict[str, str]:
    """The headers that sign a request. `now` is the Runner's time, and `instance` is from its greeting."""
    signed = {TIME: f"{now:.3f}", NONCE: f"{instance}.{os.urandom(12).hex()}", BODY: hashlib.sha256(body).hexdigest()}
    return {**signed, SIGNATURE: _signature(key, method, path, *signed.values())}


class Guard:
    """Verifies requests. A nonce begins with this process's id, so it cannot be replayed to another process."""

    def __init__(self, key: str) -> None:
        self.instance, self._key = os.urandom(8).hex(), key
        self._used: collections.OrderedDict[str, float] = collections.OrderedDict()
        self._lock = threading.Lock()

    def admit(self, method: str, path: str, header: Callable[[str], str], read_body: Callable[[], bytes]) -> bytes:
        """Verify a request, and return its body, which is not read until the headers have proved genuine."""
        expected = _signature(self._key, method, path, header(TIME), header(NONCE), header(BODY))
        if not hmac.compare_digest(expected.encode(), header(SIGNATURE).encode()):
            raise Refused("bad_signature", "The request is not signed with this Runner's token.")
        now, sent = time.time(), float(header(TIME))
        if not abs(now - sent) <= WINDOW_SECONDS:
            raise Refused("late", f"The request's time is more than {WINDOW_SECONDS} s from the Runner's clock.")
        with self._lock:
            while self._used and next(iter(self._used.values())) < now - WINDOW_SECONDS:
                self._used.popitem(last=False)
            if header(NONCE) in self._used or not header(NONCE).startswith(f"{self.instance}."):
                raise Refused("replayed", "The request was made before, or for another run of the Runner.")
            self._used[header(NONCE)] = sent
        body = read_body()
        if hashlib.sha256(body).hexdigest() != header(BODY):
            raise Refused("bad_signature", "The request's body is not the one that was signed.")
        return body


def _signature(key: str, *parts: str) -> str:
    return hmac.new(key.encode(), "\n".join(parts).encode(), "sha256").hexdigest()
