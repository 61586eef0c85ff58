"""Which evidence is still cited.

No list of the places that may cite is kept, since a new one would be forgotten. A hash counts wherever it is spelt out:
in any column of any table, in a sealed value, in a file that the caller names, or in evidence that is itself cited.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from django.db import connection

from apps.accounts import vault
from apps.errors import Unavailable
from apps.ledger import evidence
from apps.ledger.models import Evidence

DIGITS = 64
# With every digit turned into 0, a run is found by a literal, which is far quicker than by a class of characters.
_AS_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_RUN = re.compile(b"0" * DIGITS + b"0*")
_SEALED = re.compile(rb"gAAAAA[\w-]{90,}=*")


def cited(files: Iterable[Iterable[bytes]] = ()) -> set[str]:
    """The hashes of all cited evidence. Refuses if some is damaged, since what that cites cannot be known."""
    pending = {sha256 for chunks in chain([_rows()], files) for sha256 in _hashes(chunks)}
    # After the rows, since bytes are stored before they are cited. A row with no file is what shows a loss.
    uncited = {*Evidence.objects.values_list("sha256", flat=True), *(path.name for path in evidence.files())}
    found, pending = set[str](), pending & uncited
    while pending:
        found |= pending
        uncited -= pending
        pending = {inner for sha256 in pending for inner in _hashes(evidence.chunks([sha256])) if inner in uncited}
    return found


def _hashes(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        # Digits may run into a hash from either side, as those of the escape before it do in "\u00e9".
        for run in _RUN.finditer((text := rest + chunk).translate(_AS_ZEROS)):
            yield text[run.start() : run.start() + DIGITS].decode()
            yield text[run.end() - DIGITS : run.end()].decode()
        rest = text[-DIGITS:]


def _rows() -> Iterator[bytes]:
    """Every row as text. One statement reads one snapshot, so a citation that moves between rows is not missed."""
    tables = set(connection.introspection.table_names()) - {Evidence._meta.db_table}
    everything = " UNION ALL ".join(map(_as_text, sorted(tables)))
    with connection.chunked_cursor() as cursor:
        cursor.execute(everything)
        while rows := cursor.fetchmany(200):
            text = "\n".join(row[0] for row in rows).encode()
            yield b"\n".join([text, *_unsealed(text), b""])


def _unsealed(text: bytes) -> Iterator[bytes]:
    for sealed in _SEALED.findall(text):
        with contextlib.suppress(Unavailable):  # it only looked like one, or is of no use to this lab
            yield ascii(vault.unseal(sealed.decode())).encode()


def _as_text(table: str) -> str:
    quote = connection.ops.quote_name
    if connection.vendor == "postgresql":
        return f"SELECT whole_row::text FROM {quote(table)} whole_row"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {quote(table)} LIMIT 0")
        columns = " || ' ' || ".join(f"quote({quote(column[0])})" for column in cursor.description)
    return f"SELECT {columns} FROM {quote(table)}"
