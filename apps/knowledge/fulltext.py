"""Lexical search in the database's own index: FTS5 on SQLite, and tsvector on PostgreSQL."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection

from apps.knowledge.rules import terms

MOST_RANKED = 4000


def add(shelf: str, passages: Iterable[tuple[int, str]]) -> None:
    with connection.cursor() as cursor:
        cursor.executemany(
            _index().INSERT, [(id, _word_for(shelf), " ".join(terms.of_text(text))) for id, text in passages]
        )


def remove(document_id: str) -> None:
    _rows(
        "DELETE FROM knowledge_words WHERE rowid IN (SELECT id FROM knowledge_passage WHERE document_id = %s)",
        document_id,
    )


def search(shelves: Sequence[str], query: str, size: int, limit: int) -> list[int]:
    """Passages' ids, the best first. `size` is how many passages the shelves hold.

    Ranking is what takes time. So a passage is ranked only if it has one of the rarer terms; then all terms count.
    """
    index = _index()(list(map(_word_for, shelves)))
    counts = {term: count for term in terms.of_query(query) if (count := index.count(term))}
    rarer, total = [], 0
    for term in sorted(counts, key=counts.__getitem__):
        if (total := total + counts[term]) <= MOST_RANKED:
            rarer.append(term)
    weights = {term: math.log(1 + size / count) for term, count in counts.items()}
    if rarer or not counts:
        return index.ranked(rarer, False, weights, limit) if rarer else []
    return index.ranked(list(counts), True, weights, limit) or index.ranked(list(counts), False, weights, limit)


class _SQLite:
    INSERT = "INSERT INTO knowledge_words (rowid, shelf, words) VALUES (%s, %s, %s)"

    def __init__(self, shelves: list[str]) -> None:
        self._within = f"shelf:({' OR '.join(shelves)})"

    def count(self, term: str) -> int:
        sql = "SELECT count(*) FROM (SELECT 1 FROM knowledge_words WHERE knowledge_words MATCH %s LIMIT %s)"
        return int(_rows(sql, f"{self._within} AND {self._joined([term])}", MOST_RANKED + 1)[0])

    def ranked(self, needed: list[str], every: bool, weights: dict[str, float], limit: int) -> list[int]:
        """BM25 weighs the terms itself. A needed one is named twice, which favours the rarer."""
        match = f"{self._within} AND {self._joined(needed, every)}"
        match += f" AND {self._joined(weights)}" if len(weights) > len(needed) else ""
        order = "ORDER BY bm25(knowledge_words, 0, 1), rowid LIMIT %s"
        return _rows(f"SELECT rowid FROM knowledge_words WHERE knowledge_words MATCH %s {order}", match, limit)

    def _joined(self, some: Iterable[str], every: bool = False) -> str:
        quoted = (f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"' for term in some)
        return f"words:({(' AND ' if every else ' OR ').join(quoted)})"


class _PostgreSQL:
    INSERT = "INSERT INTO knowledge_words (rowid, shelf, words) VALUES (%s, %s, to_tsvector('english', %s))"
    _MATCHING = "FROM knowledge_words WHERE shelf = ANY(%s) AND words @@ to_tsquery('english', %s)"

    def __init__(self, shelves: list[str]) -> None:
        self._shelves = shelves

    def count(self, term: str) -> int:
        sql = f"SELECT count(*) FROM (SELECT 1 {self._MATCHING} LIMIT %s) AS some_of_them"
        return int(_rows(sql, self._shelves, self._joined([term]), MOST_RANKED + 1)[0])

    def ranked(self, needed: list[str], every: bool, weights: dict[str, float], limit: int) -> list[int]:
        """ts_rank knows nothing of how rare a term is, so each is ranked by itself and weighed."""
        score = " + ".join(["%s * ts_rank(words, to_tsquery('english', %s), 1)"] * len(weights))
        weighed = [value for term, weight in weights.items() for value in (weight, self._joined([term]))]
        sql = f"SELECT rowid {self._MATCHING} ORDER BY {score} DESC, rowid LIMIT %s"
        return _rows(sql, self._shelves, self._joined(needed, every), *weighed, limit)

    def _joined(self, some: Iterable[str], every: bool = False) -> str:
        return (" & " if every else " | ").join(
            f"'{term[:-1]}':*" if term.endswith("*") else f"'{term}'" for term in some
        )


def _index() -> type[_SQLite | _PostgreSQL]:
    return _SQLite if connection.vendor == "sqlite" else _PostgreSQL


def _word_for(shelf: str) -> str:
    """One token, which no stemmer shortens."""
    return f"{shelf.replace('_', '')}0"


def _rows(sql: str, *parameters: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return [row[0] for row in cursor.fetchall()] if cursor.description else []
