"""Which of the jobs that share a directory wrote a TensorBoard file. The file itself does not say."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

_MARK = re.compile(r"/(started|ended)\.([0-9]+(?:\.[0-9]+)?)[^/]*$")
_NAMED_TIME = re.compile(r"/events\.out\.tfevents\.([0-9]+)[^/]*$")


@dataclass(frozen=True)
class Job:
    id: str
    start: float
    end: float
    words: frozenset[str]  # that it may name a folder after


def time_in_name(path: str) -> float:
    """When an event file was made, to the second. A name that has no time could be of any."""
    return int(found[1]) if (found := _NAMED_TIME.search(path)) else math.inf


def span(paths: Iterable[str], ended_at: float | None) -> tuple[float, float]:
    """When a job ran, from the files in its curves' folder. A killed job marks no end, so `ended_at` stands in."""
    marks = [(found[1], float(found[2])) for found in map(_MARK.search, paths) if found]
    starts, ends = ([at for kind, at in marks if kind == wanted] for wanted in ("started", "ended"))
    end = max(ends) if ends and len(ends) >= len(starts) else ended_at or math.inf
    return min(starts, default=math.inf), end


def words_of(args: Sequence[str], *names: str) -> frozenset[str]:
    """A job's names, and the words and path components of its command. A bare number could be anything's."""
    whole = (word for argument in args for word in re.split(r"""[\s/'";]+""", argument))
    words = {part for word in whole for part in (word, word.partition("=")[2])}
    return frozenset({word for word in words if re.search(r"[^\W\d]", word)} | set(filter(None, names)))


def possible_authors(path: str, made_at: float, jobs: Iterable[Job]) -> list[str]:
    """The jobs that were running when the file was made, less any that names fewer of its folders than another."""
    folders = set(PurePosixPath(path).parent.parts)
    named = {job.id: job.words & folders for job in jobs if job.start <= made_at <= job.end}
    return [one for one, own in named.items() if not any(own < other for other in named.values())]
