"""Replace credentials in what agents and jobs print, before it is stored or shown."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from django.conf import settings
from django.utils.module_loading import import_string

from apps import memo

PLACEHOLDER = "[masked]"
MIN_LENGTH = len(PLACEHOLDER)  # a shorter value would match ordinary words, and masking it would lengthen the text
PIECE_LENGTH = 12
MAX_INDEXED_CHARACTERS = 200_000  # past this, secrets are only matched whole
_STRIDE = PIECE_LENGTH // 2
# Tokens and turns' keys are stored hashed, so they are known by their form.
_OWN_TOKEN = re.compile(r"sd[amt]?_(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])", re.ASCII)


class Mask:
    """Replaces secrets in text, also where they are JSON-escaped, URL-quoted or in base64.

    A `readable` secret is one that whoever writes the text can read anyway. Any piece of it is masked too, since logs
    are cut, wrapped and coloured before they get here. The `others` are matched only whole: otherwise one could work
    out a key from its well-known prefix, a character at a time, by seeing which guess gets masked.
    """

    def __init__(self, readable: Iterable[str] = (), others: Iterable[str] = ()) -> None:
        self._whole = set(_spellings(others))
        self._pieces: set[str] = set()
        self._seeds: set[str] = set()
        budget = MAX_INDEXED_CHARACTERS
        for spelling in _spellings(readable):
            if PIECE_LENGTH <= len(spelling) <= budget:
                budget -= len(spelling)
                self._pieces.update(_windows(spelling, PIECE_LENGTH))
                self._seeds.update(_windows(spelling, _STRIDE))
            else:
                self._whole.add(spelling)

    def text(self, text: str) -> str:
        parts: list[str] = []
        masked_to = 0
        for start, end in sorted(self._spans(text)):
            if start > masked_to or not parts:
                parts += [text[masked_to:start], PLACEHOLDER]
            masked_to = max(masked_to, end)
        return "".join([*parts, text[masked_to:]])

    def content(self, content: bytes) -> bytes:
        """Mask bytes. All but the secrets stay as they are, whether or not they are UTF-8."""
        return self.text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def document(self, value: Any) -> Any:
        """A copy of a JSON value, with its keys and strings masked."""
        if isinstance(value, dict):
            return {self.document(key): self.document(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.document(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        yield from (found.span() for found in _OWN_TOKEN.finditer(text))
        for spelling in self._whole:
            end = 0
            while (start := text.find(spelling, end)) >= 0:
                yield start, (end := start + len(spelling))
        # Every piece contains a seed that starts at a multiple of the stride, so only those places are looked up.
        for at in range(0, len(text), _STRIDE) if self._seeds else ():
            if text[at : at + _STRIDE] in self._seeds:
                for start in range(max(0, at - _STRIDE + 1), at + 1):
                    if text[start : start + PIECE_LENGTH] in self._pieces:
                        yield start, start + PIECE_LENGTH


@memo.in_a_pass
def for_project(project_id: str | None) -> Mask:
    """The mask for what a Project's editors, agents or jobs wrote. With no Project, it has only harnesses' keys."""
    mask: Mask = import_string(settings.CREDENTIAL_MASK)(project_id)
    return mask


def _spellings(secrets: Iterable[str]) -> Iterator[str]:
    for secret in secrets:
        if len(secret) < MIN_LENGTH:
            continue
        raw, escaped = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
        found = {secret, escaped, escaped.replace("/", r"\/"), quote(raw), quote(raw, safe=""), quote_plus(raw)}
        for before in range(3):  # base64 depends on how many bytes come first, and at each end on the neighbours
            inner = slice((8 * before + 5) // 6, 8 * (before + len(raw)) // 6)
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                found.add(encode(bytes(before) + raw).decode()[inner])
        yield from sorted(found)


def _windows(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))
