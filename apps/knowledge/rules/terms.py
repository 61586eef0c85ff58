"""The words that the database indexes and is asked for. It does the stemming."""

import re
import unicodedata

MAX_ASKED = 32
_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_RUNS = re.compile(rf"([{_CJK}]+)|([^\W_{_CJK}]+)")
_COLOUR_CODES = re.compile(r"\x1b\[[\d;]*m")  # of a saved log
_WRAPPED = re.compile(rf"(?<=[{_CJK}])\n(?=[{_CJK}])")
_HYPHENATED = re.compile(r"\b(\w+)[-\u00ad\u2010]\n(\w+)")
_STOP_WORDS = """a about an and are as at be but by can could do does for from had has have how i if in into is it its
me my of on or our should so than that the their them then there these they this to was we were what when where which
who why will with would you your"""
_STOP = frozenset(_STOP_WORDS.split())


def of_text(text: str) -> list[str]:
    """Chinese, Japanese and Korean give each pair of neighbours, and a run's last character by itself.

    A line may end within a word, as in most PDFs. A hyphen there may belong to the word, so both readings are given.
    """
    terms = []
    for cjk, word in _runs(_HYPHENATED.sub(r"\1 \2 \1\2", _WRAPPED.sub("", text))):
        terms += [_spelt(cjk[place : place + 2]) for place in range(len(cjk))] or [word]
    return terms


def of_query(query: str) -> list[str]:
    """One that ends in * is a prefix. Common words and lone characters count only where there is nothing else."""
    telling, others = [], []
    for cjk, word in _runs(query):
        if len(cjk) == 1 or word in _STOP:
            others.append(word or f"{_spelt(cjk)}*")
        else:
            telling += [_spelt(cjk[place : place + 2]) for place in range(len(cjk) - 1)] or [word]
    return list(dict.fromkeys(telling or others))[:MAX_ASKED]


def quote_for_fts5(term: str) -> str:
    return f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"'


def _runs(text: str) -> list[tuple[str, str]]:
    folded = unicodedata.normalize("NFKC", _COLOUR_CODES.sub("", text)).casefold()
    return [(cjk, _without_accents(word)[:60]) for cjk, word in _RUNS.findall(folded)]


def _without_accents(word: str) -> str:
    return word if word.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))


def _spelt(characters: str) -> str:
    """In ASCII, since what PostgreSQL takes for a letter depends on its locale. The 0 keeps the stemmer off."""
    return "".join(f"x{ord(character):05x}0" for character in characters)
