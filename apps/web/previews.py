"""How a user's file is shown in a page. Its content is only ever text or an <img>, so none of it can run."""

import base64
import contextlib
import csv
import io
import itertools
import json
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

MAX_BYTES = 2**18  # of text
MAX_PICTURE_BYTES = 2**24
MAX_ROWS, MAX_COLUMNS = 200, 50
PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
DELIMITERS = {".csv": ",;\t", ".tsv": "\t"}


@dataclass(frozen=True)
class Preview:
    kind: Literal["text", "table", "picture", "none"]
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    data_url: str = ""  # of a picture that cannot be shown from its download address
    note: str = ""  # what is left out


def of(name: str, size: int, head: bytes) -> Preview:
    """`head` is the file's first MAX_BYTES."""
    suffix, is_cut = PurePosixPath(name).suffix.lower(), size > len(head)
    if suffix in PICTURES:
        too_large = Preview("none", note="A picture of more than 16 MiB is not shown.")
        return Preview("picture") if size <= MAX_PICTURE_BYTES else too_large
    if suffix == ".svg" and not is_cut:  # an <img> runs no script, and a data URL is not of our origin
        return Preview("picture", data_url=f"data:image/svg+xml;base64,{base64.b64encode(head).decode()}")
    if b"\0" in head:
        return Preview("none", note="It is not text, so it is not shown.")
    text = head.decode("utf-8-sig", errors="replace")
    if suffix in DELIMITERS:
        with contextlib.suppress(csv.Error):
            return _table(text, _delimiter(text, DELIMITERS[suffix]), is_cut=is_cut)
    if suffix == ".json" and not is_cut and "\n" not in text.strip():
        with contextlib.suppress(ValueError, RecursionError):
            indented = json.dumps(json.loads(text), indent=2, ensure_ascii=False).encode(errors="replace")
            text = indented.decode() if len(indented) <= 4 * MAX_BYTES else text
    return Preview("text", text, note="Only its first 256 KiB are shown." if is_cut else "")


def _delimiter(text: str, candidates: str) -> str:
    """The commonest in the header, which is the first line that has any."""
    header = next((line for line in text.splitlines() if set(line) & set(candidates)), "")
    return max(candidates, key=header.count)


def _table(text: str, delimiter: str, *, is_cut: bool) -> Preview:
    rows = list(itertools.islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), MAX_ROWS + 2))
    shown = [row[:MAX_COLUMNS] for row in (rows[:-1] if is_cut else rows)[: MAX_ROWS + 1]]  # a cut row would mislead
    note = f"Only a part is shown: at most {MAX_ROWS} rows and {MAX_COLUMNS} columns." if shown != rows else ""
    return Preview("table", rows=shown, note=note)
