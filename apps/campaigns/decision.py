"""The decision rule: a group-sequential signed-rank test on paired samples. docs/decision.md explains it.

A coin flip orders each pair, so when both sides are alike, each paired gain is as likely to be positive as negative,
whatever the noise. That alone gives the statistic its exact distribution. The 1% error rate is split between a few
looks that are fixed in advance, so it holds wherever, and for whatever reason, the sampling stops.
"""

import bisect
import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Direction = Literal["minimize", "maximize"]
Scale = Literal["ratio", "difference"]
Outcome = Literal["pass", "fail", "continue"]

ERROR_RATE = 0.01  # for each end of the interval, all looks together
MIN_PAIRS = 7  # six wins in a row happen by chance more than once in a hundred
FIRST_LOOKS = (10, 16, 26, 40, 60)
MAX_SCORES = 20
ROUNDING = 1e-9


@dataclass(frozen=True)
class Decision:
    """Gains are in per cent on the ratio scale, and in the metric's unit on the difference scale."""

    outcome: Outcome
    reason: str | None = None
    pairs: int = 0
    estimate: float | None = None
    interval: tuple[float, float] | None = None
    worse_in_total: bool = False


def decide(
    baseline: Sequence[float],
    candidate: Sequence[float],
    *,
    direction: Direction,
    min_improvement_pct: float = 0,
    max_pairs: int = 60,
    scale: Scale = "ratio",
    min_improvement: float = 0,
) -> Decision:
    """Judge the pairs up to the latest look that the samples reach."""
    if len(baseline) != len(candidate):
        raise ValueError("the samples must be paired")
    pairs = max((look for look in looks(max_pairs) if look <= len(baseline)), default=0)
    if not pairs:
        return Decision("continue")
    gains = _Gains(baseline[:pairs], candidate[:pairs], direction, scale)
    last = pairs == max_pairs
    gate = gains.from_reported(min_improvement_pct if scale == "ratio" else min_improvement)
    # A coarse timer puts many pairs exactly on the gate, and rounding must not lift them over it.
    # Only a metric with no noise at all can be shown to reach the gate exactly.
    bar = gate - gains.rounding if gate and gains.is_noiseless() else gate + gains.rounding

    averages = sorted((a + b) / 2 for a, b in itertools.combinations_with_replacement(gains.values, 2))
    estimate = statistics.median(averages)
    allowed = _allowed_losses(max_pairs)[pairs]
    if allowed < 0:
        return Decision("fail", "gain_not_established", pairs, gains.reported(estimate))
    steps = sorted(set(averages))
    low = min(estimate, _lower_end(gains.values, steps, allowed))
    high = max(estimate, -_lower_end([-g for g in gains.values], [-s for s in reversed(steps)], allowed))
    worse_in_total = estimate > 0 and gains.total_loss() > 0

    outcome: Outcome = "continue"
    reason = None
    if low > bar and not worse_in_total:
        outcome, reason = "pass", "gain_established"
    elif low > bar:
        # Only more pairs can tell a stall of the machine from a habit of the candidate.
        if last and gains.stalls(estimate):
            outcome, reason = "fail", "gain_not_established"
        elif last:
            outcome, reason = "pass", "gain_established"
    elif high < -gains.rounding:
        outcome, reason = "fail", "regression"
    elif last or _hopeless(gains.values, bar, pairs / max_pairs):
        outcome, reason = "fail", "gain_not_established"
    interval = (gains.reported(low), gains.reported(high))
    return Decision(outcome, reason, pairs, gains.reported(estimate), interval, worse_in_total)


def compare_medians(
    baseline: Sequence[float], candidate: Sequence[float], *, direction: Direction, scale: Scale, gate: float
) -> Decision:
    """The fixed-size comparison for costly or deterministic metrics. It has no interval, and no error rate."""
    medians = _Gains([statistics.median(baseline)], [statistics.median(candidate)], direction, scale)
    gain = medians.values[0]
    met = gain > medians.rounding and gain >= medians.from_reported(gate) - medians.rounding
    return Decision(
        "pass" if met else "fail",
        "gate_met" if met else "gain_not_established",
        len(baseline),
        medians.reported(gain),
        worse_in_total=gain > 0 and _Gains(baseline, candidate, direction, scale).total_loss() > 0,
    )


def smallest_detectable_gain(
    first: Sequence[float], second: Sequence[float], *, direction: Direction, scale: Scale, max_pairs: int
) -> float:
    """Roughly the gain that passes four times in five, from pairs in which both sides were the same code."""
    gains = _Gains(first, second, direction, scale)
    spread = statistics.median(map(abs, gains.values)) / 0.6745
    return gains.reported(4 * spread / math.sqrt(max_pairs))


@functools.cache
def looks(max_pairs: int) -> tuple[int, ...]:
    """The numbers of pairs at which the rule looks at the samples."""
    planned = list(FIRST_LOOKS)
    while planned[-1] < max_pairs:
        planned.append(planned[-1] * 3 // 2)
    return (*(look for look in planned if look <= 0.85 * max_pairs), max_pairs)


def cost(value: float, direction: Direction, scale: Scale) -> float:
    """A value as a cost that can be summed over runs. For a rate, that is the time for each unit of work."""
    return value if direction == "minimize" else 1 / value if scale == "ratio" else -value


class _Gains:
    """Each pair's gain on an additive scale, on which better is positive."""

    def __init__(self, baseline: Sequence[float], candidate: Sequence[float], direction: Direction, scale: Scale):
        if direction not in ("minimize", "maximize"):
            raise ValueError(f"direction is minimize or maximize, not {direction!r}")
        self.ratio = scale == "ratio"
        self.sign = 1 if direction == "maximize" else -1
        samples = [*baseline, *candidate]
        if not all(math.isfinite(x) and (x > 0 or not self.ratio) for x in samples):
            raise ValueError("samples must be finite, and positive on the ratio scale")
        axis = math.log if self.ratio else float
        self.values = [self.sign * (axis(c) - axis(b)) for b, c in zip(baseline, candidate, strict=True)]
        self.rounding = ROUNDING * (1 if self.ratio else max(map(abs, samples), default=0) / 1000)
        self.baseline, self.candidate = baseline, candidate
        self.cost = functools.partial(cost, direction=direction, scale=scale)

    def reported(self, gain: float) -> float:
        return (100 * self.sign * math.expm1(self.sign * gain) if self.ratio else gain) + 0.0

    def from_reported(self, gain: float) -> float:
        return self.sign * math.log1p(self.sign * gain / 100) if self.ratio else gain

    def total_loss(self) -> float:
        return math.fsum(self.cost(c) - self.cost(b) for b, c in zip(self.baseline, self.candidate, strict=True))

    def stalls(self, typical: float) -> bool:
        """Whether the candidate, more than once, fell far below the baseline's worst. Noise hits both sides alike."""
        noise = max(self.values) - typical
        return sum(typical - gain > 1.5 * noise + self.rounding for gain in self.values) > 1

    def is_noiseless(self) -> bool:
        return len(set(self.baseline)) == len(set(self.candidate)) == 1


@functools.cache
def _scores(pairs: int) -> tuple[int, ...]:
    """Rank scores, capped at a third: noise comes in bursts, so a large difference says no more than a medium one."""
    cap = math.ceil(pairs / 3)
    top = min(cap, MAX_SCORES)
    return tuple(math.ceil(min(rank, cap) * top / cap) for rank in range(1, pairs + 1))


@functools.cache
def _allowed_losses(max_pairs: int) -> dict[int, int]:
    """For each look, the largest score of lost pairs that still shows a gain; -1 where none does."""
    allowed, unspent, ahead = {}, ERROR_RATE, list(looks(max_pairs))
    while ahead:
        share = unspent * math.sqrt(ahead[0]) / sum(map(math.sqrt, ahead))
        pairs = ahead.pop(0)
        chances = [1.0]
        for score in _scores(pairs):
            padding = [0.0] * score
            chances = [(a + b) / 2 for a, b in zip(chances + padding, padding + chances, strict=True)]
        at_most = list(itertools.accumulate(chances))
        # Winning every pair always counts, as long as it is rare enough.
        allowed[pairs] = bisect.bisect_right(at_most, min(unspent, max(share, at_most[0]))) - 1
        unspent -= at_most[allowed[pairs]] if allowed[pairs] >= 0 else 0
    return allowed


def _lost(gains: Sequence[float], against: float) -> int:
    """The score of the pairs that do not beat `against`. Ties count against the candidate."""
    by_size = sorted((abs(gain - against), gain <= against) for gain in gains)
    return sum(score for score, (_, lost) in zip(_scores(len(gains)), by_size, strict=True) if lost)


def _lower_end(gains: Sequence[float], steps: Sequence[float], allowed: int) -> float:
    """The interval's lower end. The score rises only at the pairwise averages, so the test is tried between them."""
    gaps = range(len(steps) - 1)
    return steps[bisect.bisect_right(gaps, allowed, key=lambda i: _lost(gains, (steps[i] + steps[i + 1]) / 2))]


def _hopeless(gains: Sequence[float], bar: float, progress: float) -> bool:
    """The futility boundary. Stopping early can only lower the error rate, so it merely saves time."""
    scores = _scores(len(gains))
    z = (sum(scores) - 2 * _lost(gains, bar)) / math.hypot(*scores)
    return z < 3.5 * progress - 1.4
