"""The interface of a literature service's connector. It builds requests and parses replies, and sends nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from apps.errors import Unavailable
from apps.methods.literature.records import Source

PDF, XML = "application/pdf", "application/xml"


class BadReply(ValueError):
    """A reply is not of the documented form."""


class Rejected(Exception):
    """The service reported an error inside a reply of status 200."""


class Transient(Exception):
    """A failure that is worth a retry."""

    def __init__(self, cause: str, *, throttled: bool = False, seconds: float | None = None) -> None:
        super().__init__(cause)
        self.throttled, self.seconds = throttled, seconds


@dataclass(frozen=True)
class Batch:
    """One reply to a search."""

    records: list[Source | None]  # None for one with no usable id
    total: int | None
    following: str | None  # the cursor of the next batch


class Service(ABC):
    name: str
    title: str
    hosts: tuple[str, ...]
    interval: float
    search_base: str
    search_path: str
    first_cursor: str
    full_text_base: str
    full_text_type: str
    throttles_with: tuple[int, ...] = (429,)  # the statuses with which it turns a busy client away
    takes_key = False  # if so, its full texts need one

    @abstractmethod
    def parameters(self, terms: list[str], size: int, cursor: str) -> dict[str, str]: ...

    @abstractmethod
    def read(self, body: bytes, size: int, cursor: str) -> Batch: ...

    @abstractmethod
    def error_message(self, body: bytes) -> str:
        """The error message in an error reply."""

    @abstractmethod
    def full_text_path(self, source: Source) -> str | None:
        """The path of the full text under `full_text_base`, if the service itself holds an open copy."""

    def failure(self, code: str, cause: str, **details: object) -> Unavailable:
        return Unavailable(code, f"{self.title} {cause}.", service=self.name, **details)
