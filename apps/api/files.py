from collections.abc import Iterator
from typing import NamedTuple, Self


class File(NamedTuple):
    """What an operation takes or gives that is not a document."""

    name: str
    size: int
    chunks: Iterator[bytes]

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        return cls(name, len(content), iter([content]))
