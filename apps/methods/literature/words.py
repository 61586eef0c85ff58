"""A user's plain words, as terms that none of the three query languages reads as syntax."""

import re
import unicodedata

from apps.errors import Invalid

MAX_QUERY = 500  # even at 12 bytes a character, within the 8,190 bytes that OpenAlex allows an address
_OPERATORS = {"and", "or", "not", "andnot"}
# Every term must match, and an index may leave these out.
_FILLERS = {"an", "are", "as", "at", "by", "for", "from", "in", "is", "of", "on", "the", "to", "with"}
_TERM = re.compile(r"[^ .'-]+(?:[.'-][^ .'-]+)*")


def terms_of(query: str) -> list[str]:
    """Split a query into terms. Punctuation is dropped, since neither arXiv nor OpenAlex documents an escape."""
    query = unicodedata.normalize("NFKC", query).lower().replace("’", "'")
    if len(query) > MAX_QUERY:
        raise Invalid("query_unusable", f"The query has more than {MAX_QUERY} characters. Give a few key words.")
    plain = "".join(sign if sign in ".'-" or unicodedata.category(sign)[0] in "LMN" else " " for sign in query)
    words = list(dict.fromkeys(word.removesuffix("'s") for word in _TERM.findall(plain)))
    if not words:
        raise Invalid("query_unusable", "The query has no letters or digits. Give a few key words.")
    content_words = [word for word in words if word not in _OPERATORS and word not in _FILLERS]
    return [_term(word) for word in content_words or words]


def _term(word: str) -> str:
    if word.isalnum() and word not in _OPERATORS:
        return word
    # arXiv has been seen to read a hyphen as "and not".
    return '"' + word.replace("-", " ") + '"'
