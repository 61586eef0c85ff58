"""Bounded values out of a reply. Third parties wrote its records, so a field of the wrong type counts as absent."""

import html
import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from apps.methods.literature.service import BadReply
from apps.schemas import storable

MAX_LINE, MAX_TITLE, MAX_ABSTRACT = 200, 1000, 10_000
MAX_AUTHORS, MAX_REFERENCES = 20, 200
# Named one by one, since abstracts also hold "p<0.05" and "a<b".
_INLINE = re.compile(r"</?(?:i|b|u|em|strong|sub|sup|scp?|italic|bold|span|a)>|<(?:a|span) [a-z]+=[^<>]*>", re.I)
_BLOCK = re.compile(r"</?(?:p|br|h[1-6]|ul|ol|li|title|sec) ?/?>", re.I)


def json_object(body: bytes) -> dict[str, Any]:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise BadReply("it is not a JSON object")
    return found


def at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def text(value: object, max_length: int = MAX_LINE) -> str:
    return " ".join(storable(value).split())[:max_length] if isinstance(value, str) else ""


def prose(value: object, max_length: int) -> str:
    """Text in which a publisher's HTML may be left."""
    marked = html.unescape(text(value, 4 * max_length))
    return text(_INLINE.sub("", _BLOCK.sub(" ", marked)), max_length)


def number(value: object) -> int | None:
    digits = str(value).strip()
    return int(digits) if re.fullmatch(r"[0-9]{1,12}", digits) else None


def year(value: object) -> int | None:
    found = number(value)
    return found if found and found < 10_000 else None


def doi(value: object) -> str | None:
    found = re.search(r"10\.[0-9.]+/\S+", text(value, 500).lower())
    return found[0] if found else None


def link(value: object) -> str | None:
    """An HTTP or HTTPS address, or None. Pages show it as a link, so no other scheme is allowed."""
    address = text(value, 3000)
    return address if re.fullmatch(r"https?://\S{1,2000}", address) and address.isprintable() else None


def authors(names: Iterable[object]) -> list[str]:
    return list(islice(filter(None, map(text, names)), MAX_AUTHORS))
