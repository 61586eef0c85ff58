"""Tell the secrets among variables, headers and settings from ordinary values, by their names and their look."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

MAX_DEPTH = 20

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r".*(key|token|secret|password|passwd|passphrase)|keys|secrets|credentials?|auth|authorization|cookie|pass|pwd|pat"
)
# A name that ends in one of these, such as AUTH_MODE or apiKeyHelper, is about a secret and holds none.
_ABOUT_A_SECRET = re.compile(r"file|path|dir|helper|command|mode|method|type|store|name|var|ttl|ms|seconds|limit")
_OTHER_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}|\{(env|file):.*\}|[A-Z]+(_[A-Z]+\d*)+")
_PATH = re.compile(r"(~|\.{0,2})/[^+=]*")
_SCHEME = re.compile(r"(?:bearer|basic|token|apikey) +(\S+)", re.IGNORECASE)
_URL = re.compile(r"[a-z][a-z0-9+]*://\S+", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([\w-]{1,200})(?:=|: *)(\S.*)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def find(value: Any, name: str = "", depth: int = 0) -> Iterator[str]:
    """The secrets in a JSON or TOML value. A list may be a command line, in which a flag names the next word."""
    if depth > MAX_DEPTH:
        return
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from find(item, key, depth + 1)
    elif isinstance(value, list):
        for before, item in itertools.pairwise(["", *value]):
            is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
            yield from find(item, before if is_flag else name, depth + 1)
    elif isinstance(value, str):
        yield from _in_text(value.strip(), name, depth)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable is, or holds, a secret."""
    return any(find(value, name))


def _in_text(text: str, name: str, depth: int) -> Iterator[str]:
    words = [word.lower() for word in _WORD.findall(name)]
    if document := _json(text):
        yield from find(document, name, depth + 1)
    elif _URL.fullmatch(text):
        yield from _in_url(text, depth)
    elif credentials := _SCHEME.fullmatch(text):
        yield from find(credentials[1], "token", depth + 1)
    elif _OTHER_VARIABLE.fullmatch(text) or "model" in words[-1:]:
        return
    elif _is_secret_name(words):
        if not _PATH.fullmatch(text) or _looks_random(text):
            yield text
    elif assignments := list(filter(None, map(_ASSIGNMENT.fullmatch, text.splitlines()))):
        for assignment in assignments:  # such as --api-key=…, or headers in one variable
            yield from find(assignment[2], assignment[1], depth + 1)
        yield from filter(_looks_random, (found[1] for found in assignments))  # base64 that ends in "=="
    elif not _PATH.fullmatch(text):
        yield from filter(_looks_random, text.split())


def _in_url(text: str, depth: int) -> Iterator[str]:
    """The secrets in a URL's user, path and query. The host is not one."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        if url.password:
            yield unquote(url.password)
        yield from filter(_looks_random, [url.username or "", *url.path.split("/")])
        yield from find(dict(parse_qsl(url.query)), depth=depth + 1)


def _is_secret_name(words: list[str]) -> bool:
    return any(map(_SECRET_WORD.fullmatch, words)) and not _ABOUT_A_SECRET.fullmatch(words[-1])


def _looks_random(text: str) -> bool:
    """Whether the text looks like a key. Names of models, hosts and files mix letters and digits only in short runs."""
    runs = [run for run in re.findall(r"[A-Za-z0-9]{16,}", text) if re.search(r"\d", run)]
    return any(len(re.findall(r"\d+|[A-Z]+", run)) >= 3 for run in runs) or bool(_UUID.search(text))


def _json(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text) if text.startswith(("{", "[")) else None
    return None
