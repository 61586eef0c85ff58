"""The arguments and results of a literature search."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from apps.schemas import Document


@dataclass(frozen=True)
class Access:
    urls: Mapping[str, str]  # by service name, in place of the real base URL
    keys: Mapping[str, str] = field(repr=False)
    contact: str
    deadline: float  # of the whole call, by time.monotonic()
    wait_turn: Callable[[str, float], None]  # given the service's name and least interval, before every request


class Source(Document):
    id: str
    service: str
    url: str
    version: str | None = None
    title: str = ""
    authors: list[str] = []
    year: int | None = None
    doi: str | None = None
    abstract: str = ""
    references: list[str] = []
    full_text_url: str | None = None
    license: str | None = None


@dataclass(frozen=True)
class Page:
    sources: list[Source]
    total: int | None
    raw: list[bytes]


@dataclass(frozen=True)
class FullText:
    text: str
    url: str
    raw: bytes
    media_type: str
