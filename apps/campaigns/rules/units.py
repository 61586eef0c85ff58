"""Is a reported metric a time or a rate? Only those can be held against our own clock."""

import itertools
import re
from typing import Literal, NamedTuple

_SPELLINGS = {
    3600.0: "h hr hour hours",
    60.0: "min mins minute minutes",
    1.0: "s sec secs second seconds",
    1e-3: "ms msec millis millisecond milliseconds",
    1e-6: "us μs usec micros microsecond microseconds",
    1e-9: "ns nsec nanos nanosecond nanoseconds",
}
SECONDS_IN = {word: seconds for seconds, words in _SPELLINGS.items() for word in words.split()}
_CLOCKS = {"cpu", "gpu", "core", "wall", "clock", "real", "user", "mean", "median", "time", "in"}
_TIMES = {"time", "times", "timing", "timings", "runtime", "walltime", "latency", "duration", "elapsed"}
_RATES = {"throughput", "bandwidth", "speed", "speedup", "hz", "khz", "mhz", "fps", "qps", "rps", "tps", "iops"}
_RATES |= {f"{size}{what}" for size in ("", *"kmgt") for what in ("flops", "bps", "ops")}
# In the name of a key these are more often something else: a minimum, a height, an index.
_UNCLEAR_IN_A_KEY = {"min", "mins", "h", "hr", "s"}


class Timing(NamedTuple):
    kind: Literal["time", "rate"]
    seconds: float | None  # in one unit of the time, or of the time that the rate is per; None where that is not said


def timing_of(key: str, unit: str, direction: str) -> Timing | None:
    """Classify a metric as a time or a rate by its unit or, if it has none, by the words of its key."""
    words = _words(unit or key)
    named = [word for word in words if word in SECONDS_IN and word not in _UNCLEAR_IN_A_KEY]
    if direction == "minimize":
        if unit:  # such as ms, CPU seconds or ns/op
            first = next((word for word in words if word not in _CLOCKS), "")
            return Timing("time", SECONDS_IN[first]) if first in SECONDS_IN else None
        if words[-1:] == ["s"] and len(words) > 1:
            return Timing("time", 1.0)
        return Timing("time", SECONDS_IN[named[-1]] if named else None) if named or _TIMES & {*words} else None
    per = [after for before, after in itertools.pairwise(words) if before == "per" and after in SECONDS_IN]
    if per or _RATES & {*words} or words == ["rate"]:
        return Timing("rate", SECONDS_IN[per[0]] if per else None)
    return None


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).replace("/", " per ")
    return re.findall(r"[^\W\d_]+", spaced.casefold())  # which also makes the micro sign a mu
