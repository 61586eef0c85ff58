"""A candidate can be better on most inputs and far worse on a few. Replaying a seed tells that from a stall."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from apps.campaigns.decision import ERROR_RATE, ROUNDING
from apps.campaigns.rules import orders
from apps.campaigns.rules.measuring.metrics import WORKLOAD_TOLERANCE_PCT
from apps.campaigns.rules.plan import Metric
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Both, Kind, Order, Pair, Phase, Side

OUTLIER_SIGMAS = 4
WORKLOAD_OUTLIER_FACTOR = 2  # among many workloads, some always have smaller outliers
REPLAYS = 3  # of one seed, of which most must lose again
MAX_SUSPECTS = 3  # at one look, for the goal and for the workloads each
CHANCE_TO_FIND = 0.95
EXTRA_SEED_SECONDS = 10


@dataclass(frozen=True)
class SlowCase:
    seed: int
    values: Both
    workload: str | None  # None for the goal
    count: int  # the number of seeds with such an outlier
    bar: float  # a replay that loses more than this confirms the case
    beyond_hope: bool  # it would outweigh the rest even if all the pairs to come were free of it


def seen(reading: Reading, concurrent: bool) -> list[list[Pair]]:
    """Every pair that has the metric, whether or not a look counted it. Each pairing has a noise of its own."""
    deciding = reading.pairs(Phase.PAIR, concurrent=concurrent) + reading.pairs(Phase.EXTRA_SEED, concurrent=concurrent)
    solo = reading.pairs(Phase.PAIR) if concurrent else []
    return [deciding, solo] if solo else [deciding]


def suspects(reading: Reading, concurrent: bool) -> list[SlowCase]:
    """The outliers that could cost more than all the other seeds save, the worst first."""
    series = seen(reading, concurrent)
    names = list(series[0][0].workloads)
    of_workloads = [case for name in names if len(names) > 1 for case in _outliers(reading, series, name)]
    of_workloads.sort(key=lambda case: min(case.values) / max(case.values))
    return [*list(_outliers(reading, series, None))[:MAX_SUSPECTS], *of_workloads[:MAX_SUSPECTS]]


def replays_needed(reading: Reading, case: SlowCase, concurrent: bool) -> list[Order]:
    if any(order.phase is Phase.REPLAY and order.seed == case.seed for order in reading.orders):
        return []
    room = reading.pairs_that_fit()
    count = REPLAYS if room is None else min(REPLAYS, room)
    return orders.replays(reading.facts, case.seed, reading.replays_ordered, count, concurrent=concurrent)


def is_confirmed(reading: Reading, case: SlowCase, concurrent: bool) -> bool | None:
    """Whether most replays of the seed lost again. None if there was no time to replay it."""
    replays = [pair for pair in reading.pairs(Phase.REPLAY, concurrent=concurrent) if pair.seed == case.seed]
    lost = sum(_loss(reading.plan.metric, _values(pair, case.workload)) > case.bar for pair in replays)
    return 2 * lost > len(replays) if replays else None


def extra_seeds(reading: Reading, pairs: list[Pair]) -> list[Order]:
    """More pairs after a final's last look: if runs are quick, up to as many seeds again."""
    plan, seconds = reading.plan, reading.seconds_per_pair()
    wanted = reading.facts.kind is Kind.FINAL and plan.is_seeded and not plan.repetitions
    if not (wanted and seconds) or reading.ordered(Phase.EXTRA_SEED, Side.CANDIDATE):
        return []
    count = min(len(pairs), int(EXTRA_SEED_SECONDS / seconds), (reading.pairs_that_fit() or 0) - MAX_SUSPECTS * REPLAYS)
    return orders.pairs(plan, reading.facts, Phase.EXTRA_SEED, range(1, count + 1), concurrent=pairs[0].concurrent)


def one_in(seeds: int) -> int:
    """The N such that this many seeds meet a 1-in-N case with probability CHANCE_TO_FIND."""
    return int(1 / (1 - (1 - CHANCE_TO_FIND) ** (1 / seeds)))


def highest_share(count: int, total: int) -> float:
    """The upper confidence limit of a proportion (Clopper and Pearson's), by bisection."""
    ways = [math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1) for k in range(count + 1)]
    low, high = min(count / total, 0.999), 1.0
    for _ in range(30):
        share = (low + high) / 2
        chance = sum(math.exp(w + k * math.log(share) + (total - k) * math.log1p(-share)) for k, w in enumerate(ways))
        low, high = (share, high) if chance > ERROR_RATE else (low, share)
    return high


def _outliers(reading: Reading, series: list[list[Pair]], workload: str | None) -> Iterator[SlowCase]:
    metric, slow, usual = reading.plan.metric, [], []
    for pairs in series:
        values = [_values(pair, workload) for pair in pairs]
        losses = [_loss(metric, both) for both in values]
        typical = statistics.median(losses)
        spread = statistics.median(abs(loss - typical) for loss in losses) / 0.6745
        bar = max(0, typical + OUTLIER_SIGMAS * spread) + ROUNDING * max(map(abs, losses))
        for pair, both, loss in zip(pairs, values, losses, strict=True):
            if loss > bar and (workload is None or max(both) > WORKLOAD_OUTLIER_FACTOR * min(both)):
                slow.append((loss, pair.seed, both))
            elif pairs is series[0]:
                usual.append(loss)
    level = statistics.median(metric.cost(_values(pair, workload)[0]) for pair in series[0])
    saving = -statistics.fmean(usual)
    allowed = 0 if workload is None else level * WORKLOAD_TOLERANCE_PCT / 100

    def may_outweigh(cases: list[tuple[float, int, Both]], seeds: int) -> bool:
        share = highest_share(len(cases), seeds)
        return share * statistics.fmean(loss for loss, _, _ in cases) - (1 - share) * saving >= allowed

    slow.sort(reverse=True)
    seeds = sum(map(len, series))
    for index, (loss, seed, both) in enumerate(slow[:MAX_SUSPECTS]):
        if may_outweigh(rest := slow[index:], seeds):
            hopeless = may_outweigh(rest, seeds + max(0, reading.plan.most_pairs - len(series[0])))
            yield SlowCase(seed, both, workload, len(rest), max(0, (loss - saving) / 2), hopeless)


def _values(pair: Pair, workload: str | None) -> Both:
    return (pair.baseline, pair.candidate) if workload is None else pair.workloads.get(workload, (1, 1))


def _loss(metric: Metric, values: Both) -> float:
    return metric.cost(values[1]) - metric.cost(values[0])
