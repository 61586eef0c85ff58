"""The indices of an array, as Slurm spells them: 0-30:2,45%4."""

import itertools
import re
from collections.abc import Iterable

MAX_ELEMENTS = 10_000


def read(text: str) -> list[int]:
    found: set[int] = set()
    for part in text.strip("[]").partition("%")[0].split(","):
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", part.strip())):
            raise ValueError(f"{text[:100]!r} is not a list of indices, such as 0-9,12")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))[: MAX_ELEMENTS + 1])
        if len(found) > MAX_ELEMENTS:
            raise ValueError(f"an array may have at most {MAX_ELEMENTS:,} elements")
    return sorted(found)


def spell(indices: Iterable[int]) -> str:
    runs = (list(run) for _, run in itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
