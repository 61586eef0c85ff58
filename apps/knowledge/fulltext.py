"""Lexical search in the database's own index: FTS5 on SQLite, and tsvector on PostgreSQL."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection

from apps.knowledge.rules import terms

MAX_RANKED = 4000
_BEST = "ORDER BY score DESC, rowid LIMIT %s"

Ranking = list[tuple[int, float]]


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


def search(shelves: Sequence[str], query: str, size: int, limit: int) -> dict[int, float]:
    """Relevance from 0 to 1 by passage id, the best first. `size` is the number of passages on the shelves.

    Each database scores on a scale of its own. So the best passage gets the share of the query that it holds, with
    rare terms weighing more, and the others get less in proportion to their scores.
    """
    index = _index()(list(map(_word_for, shelves)))
    counts = {term: count for term in terms.of_query(query) if (count := index.count(term)) is not None}
    weights = {term: math.log((size + 1) / (min(count, size) + 0.5)) for term, count in counts.items()}
    present = {term: weight for term, weight in weights.items() if counts[term]}
    if not present or not (ranked := _ranked(index, counts, present, limit)):
        return {}
    best, top_score = ranked[0]
    share = sum(weight for term, weight in present.items() if index.holds(best, term)) / sum(weights.values())
    return {id: share * score / top_score for id, score in ranked}


def _ranked(index: "_SQLite | _PostgreSQL", counts: dict[str, int], weights: dict[str, float], limit: int) -> Ranking:
    """Rank only the passages with one of the rarer terms, since ranking is the slow part. All terms are scored."""
    rarer, total = [], 0
    for term in sorted(weights, key=counts.__getitem__):
        if (total := total + counts[term]) <= MAX_RANKED:
            rarer.append(term)
    if rarer:
        return index.ranked(rarer, False, weights, limit)
    return index.ranked(list(weights), True, weights, limit) or index.ranked(list(weights), False, weights, limit)


class _SQLite:
    INSERT = "INSERT INTO knowledge_words (rowid, shelf, words) VALUES (%s, %s, %s)"
    _MATCHING = "FROM knowledge_words WHERE knowledge_words MATCH %s"

    def __init__(self, shelves: list[str]) -> None:
        self._within = f"shelf:({' OR '.join(shelves)})"

    def count(self, term: str) -> int | None:
        sql = f"SELECT count(*) FROM (SELECT 1 {self._MATCHING} LIMIT %s)"
        return int(_rows(sql, f"{self._within} AND {self._joined([term])}", MAX_RANKED + 1)[0][0])

    def holds(self, id: int, term: str) -> bool:
        return bool(_rows(f"SELECT 1 {self._MATCHING} AND rowid = %s", self._joined([term]), id))

    def ranked(self, needed: list[str], every: bool, weights: dict[str, float], limit: int) -> Ranking:
        """Rank by BM25, which weighs the terms itself. A needed term is named twice, which favours the rarer ones."""
        match = f"{self._within} AND {self._joined(needed, every)}"
        match += f" AND {self._joined(weights)}" if len(weights) > len(needed) else ""
        return _rows(f"SELECT rowid, -bm25(knowledge_words, 0, 1) AS score {self._MATCHING} {_BEST}", match, limit)

    def _joined(self, some: Iterable[str], every: bool = False) -> str:
        return f"words:({(' AND ' if every else ' OR ').join(map(terms.quote_for_fts5, some))})"


class _PostgreSQL:
    INSERT = "INSERT INTO knowledge_words (rowid, shelf, words) VALUES (%s, %s, to_tsvector('english', %s))"
    _QUERY = "to_tsquery('english', %s)"
    _MATCHING = f"FROM knowledge_words WHERE shelf = ANY(%s) AND words @@ {_QUERY}"
    # BM25's discount for length, with its usual constants, where a usual passage has 60 different words.
    _LENGTH = "(1.3 + 0.9 * length(words)::float / 60)"

    def __init__(self, shelves: list[str]) -> None:
        self._shelves = shelves

    def count(self, term: str) -> int | None:
        """The number of matching passages, or None for one of PostgreSQL's stop words."""
        counted = f"SELECT count(*) FROM (SELECT 1 {self._MATCHING} LIMIT %s) AS some_of_them"
        sql, asked = f"SELECT ({counted}) WHERE numnode({self._QUERY}) > 0", self._joined([term])
        rows = _rows(sql, self._shelves, asked, MAX_RANKED + 1, asked)
        return int(rows[0][0]) if rows else None

    def holds(self, id: int, term: str) -> bool:
        return bool(_rows(f"SELECT 1 {self._MATCHING} AND rowid = %s", self._shelves, self._joined([term]), id))

    def ranked(self, needed: list[str], every: bool, weights: dict[str, float], limit: int) -> Ranking:
        """Rank by a weighted sum of each term's ts_rank, which knows nothing of how rare a term is.

        ts_rank's own length normalisation would count the passage's words again for each term.
        """
        score = " + ".join([f"%s * ts_rank(words, {self._QUERY})"] * len(weights))
        weighed = [value for term, weight in weights.items() for value in (weight, self._joined([term]))]
        sql = f"SELECT rowid, ({score}) / {self._LENGTH} AS score {self._MATCHING} {_BEST}"
        return _rows(sql, *weighed, self._shelves, self._joined(needed, every), limit)

    def _joined(self, some: Iterable[str], every: bool = False) -> str:
        return (" & " if every else " | ").join(
            f"'{term[:-1]}':*" if term.endswith("*") else f"'{term}'" for term in some
        )


def _index() -> type[_SQLite | _PostgreSQL]:
    return _SQLite if connection.vendor == "sqlite" else _PostgreSQL


def _word_for(shelf: str) -> str:
    """A shelf's name as one token that no stemmer shortens."""
    return f"{shelf.replace('_', '')}0"


def _rows(sql: str, *parameters: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []
