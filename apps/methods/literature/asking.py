"""Requests to a service, with rate limits, redirects and retries. Every failure is raised as Unavailable."""

import contextlib
import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import TypeVar

import httpx

from apps.methods.literature import fields, transfer
from apps.methods.literature.records import Access
from apps.methods.literature.service import BadReply, Rejected, Service, Transient
from apps.methods.literature.transfer import Reply
from apps.version import __version__

T = TypeVar("T")

TRIES, TRIES_IF_THROTTLED, MAX_REDIRECTS = 3, 6, 4
FIRST_PAUSE = 0.5
_REDIRECTS = {301, 302, 303, 307, 308}


def ask(
    service: Service, access: Access, address: str, query: dict[str, str], max_bytes: int, read: Callable[[bytes], T]
) -> tuple[T, bytes]:
    """Fetch a URL, and return `read(body)` and the body. `read` may raise Transient to have it retried."""
    url, tries = _url(service, address, query), count(1)
    while True:
        try:
            body = _body(service, access, _follow(service, access, url, max_bytes))
            return read(body), body
        except Transient as failure:
            _pause(service, access, failure, next(tries))
        except TimeoutError:
            raise service.failure("literature_timeout", "took longer than the time allowed. Try again") from None
        except Rejected as error:
            raise service.failure("literature_refused", f"refused the request ({error})") from None
        except (ValueError, httpx.InvalidURL) as error:
            why = error if isinstance(error, BadReply) else "it holds a malformed value"
            raise service.failure("literature_bad_reply", f"sent a reply that cannot be used: {why}") from None


def key_of(service: Service, access: Access) -> str:
    key = access.keys.get(service.name, "").strip() if service.takes_key else ""
    if not re.fullmatch(r"[!-~]*", key):
        raise service.failure("literature_key_needed", "has an API key set that no header can hold. Copy it again")
    return key


def _url(service: Service, address: str, query: dict[str, str]) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        url = httpx.URL(address, params=query or None)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise service.failure("literature_unreachable", "has a base URL set that is no HTTP address. Correct it")


def _follow(service: Service, access: Access, first: httpx.URL, max_bytes: int) -> Reply:
    contact = re.sub(r"[^!-~]|[()]", "", access.contact)
    headers = {"User-Agent": f"ScienceDiscovery/{__version__}" + (f" (mailto:{contact})" if contact else "")}
    if key := key_of(service, access):
        headers["Authorization"] = f"Bearer {key}"  # not in the address, which logs keep
    origins = {(first.scheme, first.netloc)}
    if not access.urls.get(service.name):
        origins |= {("https", host.encode()) for host in service.hosts}
    url = first
    for _ in range(MAX_REDIRECTS + 1):
        if time.monotonic() >= access.deadline:
            raise TimeoutError
        access.wait_turn(service.name, service.interval)
        reply = transfer.get(url, headers, max_bytes, access.deadline)
        if reply.status not in _REDIRECTS or "location" not in reply.headers:
            # An error may quote the key, and bodies are kept as evidence.
            return replace(reply, body=reply.body.replace(key.encode(), b"*" * len(key))) if key else reply
        url = url.join(reply.headers["location"])
        if (url.scheme, url.netloc) not in origins:
            raise BadReply("it redirects away from the service's own hosts")
    raise BadReply(f"it redirects more than {MAX_REDIRECTS} times")


def _body(service: Service, access: Access, reply: Reply) -> bytes:
    if reply.status == 200:
        return reply.body
    said = f"HTTP {reply.status}"
    with contextlib.suppress(ValueError):  # a proxy's error page is not in the service's form
        said = ": ".join(filter(None, (said, service.error_message(reply.body))))
    seconds = _retry_after(reply.headers.get("retry-after", ""))
    if reply.status in service.throttles_with:
        if service.takes_key and not key_of(service, access):
            said += "; an API key raises the allowance"
        if seconds is None and reply.headers.get("x-ratelimit-remaining") == "0":  # the day's budget is spent
            seconds = fields.number(reply.headers.get("x-ratelimit-reset"))
        raise Transient(f"is limiting our requests ({said})", throttled=True, seconds=seconds)
    if reply.status >= 500 or reply.status == 408:
        raise Transient(f"is failing ({said})", seconds=seconds)
    if reply.status in (401, 403) and service.takes_key:
        raise service.failure("literature_key_needed", f"wants a valid API key ({said}). Ask an admin to set one")
    if reply.status in (404, 410):
        raise service.failure("literature_not_found", f"does not have what was asked for ({said})")
    raise Rejected(said)


def _retry_after(header: str) -> float | None:
    """Parse a Retry-After header, which holds seconds or a date."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", header):
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return max(0, mktime_tz(date) - time.time())
    return None


def _pause(service: Service, access: Access, failure: Transient, tries: int) -> None:
    seconds = FIRST_PAUSE * 2 ** (tries - 1) if failure.seconds is None else failure.seconds
    if tries < (TRIES_IF_THROTTLED if failure.throttled else TRIES) and time.monotonic() + seconds < access.deadline:
        time.sleep(seconds)
        return
    code = "literature_rate_limited" if failure.throttled else "literature_unreachable"
    if not failure.seconds:
        raise service.failure(code, f"{failure}. Try again later") from None
    wait = math.ceil(failure.seconds)
    raise service.failure(code, f"{failure}. Try again in {wait} s", retry_after=wait) from None
