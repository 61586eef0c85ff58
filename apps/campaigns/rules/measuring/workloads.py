"""Read the several workloads of one result: by a key with `*`, or as a benchmark harness writes them."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from apps.campaigns.rules.plan import Metric
from apps.campaigns.rules.units import SECONDS_IN
from apps.runners.daemon.execution import results
from apps.runners.daemon.execution.results import Unusable
from apps.schemas import storable

MAX_WORKLOADS = 1000
MAX_NAME_LENGTH = 300
_Found = tuple[list[tuple[str, Any]], float | None, float]
PYTEST_SECONDS_A_ROUND = 2e-5  # at most, for its own bookkeeping and for writing the round's time


class Workloads(NamedTuple):
    values: dict[str, float]
    timed_seconds: float | None = None  # of all the rounds that a harness counted
    untimed_seconds: float = 0  # the most that it spent besides, where that depends on the code's speed


def read(content: bytes | None, metric: Metric, *, cpu_time: bool) -> Workloads:
    """The workloads in a result, without those that were skipped or failed. Raises Unusable."""
    result = results.parse(content)
    try:
        if metric.format == "pytest-benchmark":
            found, timed, untimed = _of_pytest_benchmark(result, metric)
        elif metric.format == "google-benchmark":
            found, timed, untimed = _of_google_benchmark(result, "cpu_time" if cpu_time else "real_time")
        else:
            found, timed, untimed = list(_matches(result, metric.name.split("."), ())), None, 0.0
    except (LookupError, TypeError, AttributeError, ArithmeticError, ValueError) as error:
        raise Unusable("metric_invalid", f"its result is not what {metric.format} writes ({error!r})") from None
    if len(found) > MAX_WORKLOADS:
        raise Unusable("metric_invalid", f"its result has {len(found):,} workloads, and may have {MAX_WORKLOADS:,}")
    values: dict[str, float] = {}
    for given, value in found:
        name = storable(given)[:MAX_NAME_LENGTH]
        if name in values:
            raise Unusable("metric_invalid", f"two of its workloads are named {name!r}")
        if type(value) not in (int, float) or not 1e-300 <= value <= 1e300:
            wanted = "must be a finite positive number"
            raise Unusable("metric_invalid", f"the workload {name!r} is {results.show(value)}, and {wanted}")
        values[name] = float(value)
    return Workloads(values, timed, untimed)


def fits(pattern: str, name: str) -> bool:
    """Whether a name matches a pattern. Only `*` is special, since the names of workloads are full of brackets."""
    first, *middle = pattern.split("*")
    if not middle:
        return name == pattern
    last, position = middle.pop(), len(first)
    for part in middle:
        position = name.find(part, position) + len(part) if part in name[position:] else len(name) + 1
    return name.startswith(first) and name.endswith(last) and position <= len(name) - len(last)


def _matches(value: Any, parts: list[str], names: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """The values at a dotted pattern, named by what its stars matched. A list item goes by its `name`, if any."""
    star = next((index for index, part in enumerate(parts) if "*" in part), len(parts))
    try:
        value = results.find(value, ".".join(parts[:star])) if star else value
    except LookupError:
        return
    if star == len(parts):
        yield "/".join(names), value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else _named(value):
            if fits(parts[star], key):
                yield from _matches(item, parts[star + 1 :], (*names, key))


def _named(items: list[Any]) -> Iterator[tuple[str, Any]]:
    for index, item in enumerate(items):
        yield str(item.get("name", index) if isinstance(item, dict) else index), item


def _of_pytest_benchmark(result: dict[str, Any], metric: Metric) -> _Found:
    """Each benchmark's median. `fullname` holds the path of a side's copy, which is cut off."""
    benchmarks = result["benchmarks"]
    if metric.clock == "cpu" and (timers := {one["options"]["timer"] for one in benchmarks} - {"process_time"}):
        raise Unusable("metric_invalid", f"it timed with {min(timers)}; add --benchmark-timer=time.process_time")
    names = [str(one["name"]) for one in benchmarks]
    if len(set(names)) < len(names):
        names = [re.sub(r"^[^:]*side-\d/", "", one["fullname"]) for one in benchmarks]
    timed = sum(one["stats"]["mean"] * one["stats"]["rounds"] * one["stats"]["iterations"] for one in benchmarks)
    untimed = PYTEST_SECONDS_A_ROUND * sum(one["stats"]["rounds"] for one in benchmarks)
    return list(zip(names, (one["stats"]["median"] for one in benchmarks), strict=True)), float(timed), untimed


def _of_google_benchmark(result: dict[str, Any], field: str) -> _Found:
    """Each benchmark's median repetition, which is all that --benchmark_report_aggregates_only writes."""
    runs, medians, timed, untimed = defaultdict(list), {}, 0.0, 0.0
    for row in result["benchmarks"]:
        name = str(row.get("run_name", row["name"]))
        if row.get("error_occurred") or row.get("skipped"):
            continue
        if row.get("run_type", "iteration") == "iteration":
            runs[name].append(row[field] * SECONDS_IN[row["time_unit"]])
            timed += runs[name][-1] * row["iterations"]
            if len(runs[name]) == 1 and row["iterations"] > 1:  # it first tried 1, 10, 100... iterations
                untimed += runs[name][0] * 10 ** math.floor(math.log10(row["iterations"] - 1)) / 0.9
        elif row.get("aggregate_name") == "median":
            medians[name] = row[field] * SECONDS_IN[row["time_unit"]]
    values = medians | {name: statistics.median(times) for name, times in runs.items()}
    return list(values.items()), timed if values.keys() == runs.keys() else None, untimed
