"""Tokenise texts and queries for the full-text index. The database does the stemming."""

import re
import unicodedata

from apps.knowledge.rules import typography
from apps.knowledge.rules.typography import CJK

MAX_QUERY_TERMS = 32
_RUNS = re.compile(rf"([{CJK}]+)|([^\W_{CJK}]+)")
_STOP_WORDS = """a about an and are as at be but by can could do does for from had has have how i if in into is it its
me my of on or our should so than that the their them then there these they this to was we were what when where which
who why will with would you your"""
_STOP = frozenset(_STOP_WORDS.split())


def of_text(text: str) -> list[str]:
    """The terms to index. Chinese, Japanese and Korean give bigrams, and each run's last character by itself."""
    terms = []
    for cjk, word in _runs(typography.rejoin(text)):
        terms += [_as_ascii(cjk[place : place + 2]) for place in range(len(cjk))] or [word]
    return terms


def of_query(query: str) -> list[str]:
    """The terms to search for; * marks a prefix. Stop words and lone CJK characters count only if nothing else does."""
    content_words, others = [], []
    for cjk, word in _runs(typography.fold(query)):
        if len(cjk) == 1 or word in _STOP:
            others.append(word or f"{_as_ascii(cjk)}*")
        else:
            content_words += [_as_ascii(cjk[place : place + 2]) for place in range(len(cjk) - 1)] or [word]
    return list(dict.fromkeys(content_words or others))[:MAX_QUERY_TERMS]


def quote_for_fts5(term: str) -> str:
    return f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"'


def _runs(folded: str) -> list[tuple[str, str]]:
    return [(cjk, _without_accents(word)[:60]) for cjk, word in _RUNS.findall(folded)]


def _without_accents(word: str) -> str:
    return word if word.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))


def _as_ascii(characters: str) -> str:
    """Spell characters in ASCII, since PostgreSQL's idea of a letter depends on its locale. The 0 prevents stemming."""
    return "".join(f"x{ord(character):05x}0" for character in characters)
