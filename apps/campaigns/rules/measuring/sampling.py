"""Take pairs from one look to the next, and turn them into a decision."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

from apps.campaigns import decision
from apps.campaigns.decision import Decision, Direction, Scale
from apps.campaigns.rules import orders
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Kind, Order, Pair, Phase

# Sides on one core share its caches, which can move the ratio of their times. So an interval from concurrent pairs is
# widened by this share of each end, but by no more than the cap (both on the log scale).
CACHE_ALLOWANCE, CACHE_ALLOWANCE_CAP = 0.25, 0.1
LAYOUT_ALLOWANCE = 0.002  # the least widening: a longer comment moves data in memory, and a time by nearly this much


def sample(reading: Reading, phase: Phase, gate: float, *, concurrent: bool = False) -> list[Order] | Decision:
    """The pairs up to the next look, or the decision. One that still says `continue` means that time ran out."""
    result = decide(reading.plan, reading.pairs(phase, concurrent=concurrent), gate)
    return (result.outcome == "continue" and up_to_next_look(reading, phase, concurrent=concurrent)) or result


def up_to_next_look(reading: Reading, phase: Phase, *, concurrent: bool = False) -> list[Order]:
    """The pairs to run before the next look. Empty if no look is left, or no time for it."""
    plan, have = reading.plan, len(reading.pairs(phase, concurrent=concurrent))
    if have >= plan.most_pairs or reading.seconds_left <= 0:
        return []
    wanted = next(look for look in plan.looks if look > have) - have
    room = reading.pairs_that_fit()
    if room is None or room < wanted:
        if not reading.has_ordered_pairs:
            wanted = 1  # warm-ups can be far slower than pairs, so time one before giving up
        elif reading.facts.kind is Kind.FINAL and room and have < plan.looks[0]:
            wanted = room  # too few to decide, but the next try keeps them
        else:
            return []
    return orders.pairs(plan, reading.facts, phase, range(have + 1, have + wanted + 1), concurrent=concurrent)


def decide(plan: Plan, pairs: list[Pair], gate: float) -> Decision:
    """The decision on the goal metric."""
    values, metric = [(pair.baseline, pair.candidate) for pair in pairs], plan.metric
    return compare(plan, values, metric.direction, metric.scale, gate, concurrent=is_concurrent(pairs))


def by_own_clock(plan: Plan, pairs: list[Pair]) -> Decision:
    """The decision on the time of the whole process."""
    values = [(pair.baseline_seconds or 1e-6, pair.candidate_seconds or 1e-6) for pair in pairs]
    return compare(plan, values, "minimize", "ratio", concurrent=is_concurrent(pairs))


def is_concurrent(pairs: list[Pair]) -> bool:
    return bool(pairs) and pairs[0].concurrent


def compare(
    plan: Plan,
    values: Sequence[tuple[float, float]],
    direction: Direction,
    scale: Scale,
    gate: float = 0,
    *,
    concurrent: bool = False,
) -> Decision:
    baseline, candidate = [value for value, _ in values], [value for _, value in values]
    if plan.repetitions:
        if len(values) < plan.repetitions:
            return Decision("continue")
        return decision.compare_medians(baseline, candidate, direction=direction, scale=scale, gate=gate)
    allowance = _Allowance(direction, scale, baseline) if concurrent and values else None
    bar = allowance.bar_for(gate) if allowance else gate
    gates = {"min_improvement_pct": bar, "min_improvement": bar}
    result = decision.decide(baseline, candidate, direction=direction, scale=scale, max_pairs=plan.max_pairs, **gates)
    if allowance and result.interval:
        low, high = allowance.around(*result.interval)
        reason = "gain_not_established" if result.reason == "regression" and high >= 0 else result.reason
        return dataclasses.replace(result, interval=(low, high), reason=reason)
    return result


class _Allowance:
    def __init__(self, direction: Direction, scale: Scale, baseline: list[float]) -> None:
        self._ratio, self._sign = scale == "ratio", 1 if direction == "maximize" else -1
        level = 1 if self._ratio else abs(statistics.median(baseline))
        self._floor, self._cap = LAYOUT_ALLOWANCE * level, CACHE_ALLOWANCE_CAP * level

    def around(self, low: float, high: float) -> tuple[float, float]:
        return self._moved(low, -1), self._moved(high, 1)

    def bar_for(self, gate: float) -> float:
        """What an interval must clear to lie above the gate once it is widened."""
        additive = self._additive(gate)
        return self._reported(max(additive + self._floor, min(additive / (1 - CACHE_ALLOWANCE), additive + self._cap)))

    def _moved(self, gain: float, way: int) -> float:
        additive = self._additive(gain)
        return self._reported(additive + way * max(self._floor, min(CACHE_ALLOWANCE * abs(additive), self._cap)))

    def _additive(self, gain: float) -> float:
        return self._sign * math.log(max(1 + self._sign * gain / 100, 1e-15)) if self._ratio else gain

    def _reported(self, gain: float) -> float:
        return 100 * self._sign * math.expm1(self._sign * gain) + 0.0 if self._ratio else gain
