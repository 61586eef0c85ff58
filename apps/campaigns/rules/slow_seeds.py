"""A candidate can be better on most inputs and far worse on a few. Replaying a seed tells that from a stall."""

import math
import statistics
from dataclasses import dataclass

from apps.campaigns.decision import ERROR_RATE, ROUNDING
from apps.campaigns.rules import commands, orders
from apps.campaigns.rules.plan import Metric
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Kind, Order, Pair, Phase, Side

OUTLIER_SIGMAS = 4
REPLAYS, REPLAYS_TO_CONFIRM = 3, 2  # of one seed
MAX_SUSPECTS = 3  # at one look, the worst first
CHANCE_TO_FIND = 0.95
EXTRA_SEED_SECONDS = 10


@dataclass(frozen=True)
class SlowCase:
    worst: Pair
    count: int  # of the pairs that are like it
    replayed: bool  # False where there was no time to
    beyond_hope: bool  # it would outweigh the rest even if all the pairs to come were free of it


def extra_seeds(reading: Reading, pairs: list[Pair]) -> list[Order]:
    """After a final's last look: where runs are quick, up to as many seeds again."""
    plan, seconds = reading.plan, reading.seconds_per_pair()
    seeded = "seed" in commands.placeholders(plan.measure_command) and not plan.repetitions
    if not (seeded and seconds and reading.facts.kind is Kind.FINAL) or reading.ordered(
        Phase.EXTRA_SEED, Side.CANDIDATE
    ):
        return []
    count = min(len(pairs), int(EXTRA_SEED_SECONDS / seconds), (reading.pairs_that_fit() or 0) - MAX_SUSPECTS * REPLAYS)
    return orders.pairs(plan, reading.facts, Phase.EXTRA_SEED, range(1, count + 1), concurrent=pairs[0].concurrent)


def with_extra_seeds(reading: Reading, pairs: list[Pair]) -> list[Pair]:
    return pairs + reading.pairs(Phase.EXTRA_SEED, concurrent=pairs[0].concurrent)


def examine(reading: Reading, pairs: list[Pair]) -> list[Order] | SlowCase | None:
    """The replays to run, or a case that may cost more than all the others save, or nothing."""
    metric, concurrent = reading.plan.metric, pairs[0].concurrent
    losses = [_loss(metric, pair) for pair in pairs]
    typical = statistics.median(losses)
    spread = statistics.median(abs(loss - typical) for loss in losses) / 0.6745
    bar = max(0, typical + OUTLIER_SIGMAS * spread) + ROUNDING * max(map(abs, losses))
    usual = statistics.fmean(loss for loss in losses if loss <= bar)
    suspects = sorted((pair for pair in pairs if _loss(metric, pair) > bar), key=lambda pair: -_loss(metric, pair))

    def may_outweigh(slow: list[Pair], seeds: int) -> bool:
        share = highest_share(len(slow), seeds)
        return share * statistics.fmean(_loss(metric, pair) for pair in slow) + (1 - share) * usual >= 0

    for index, suspect in enumerate(suspects[:MAX_SUSPECTS]):
        slow = suspects[index:]
        if not may_outweigh(slow, len(pairs)):
            return None
        replays = [pair for pair in reading.pairs(Phase.REPLAY, concurrent=concurrent) if pair.seed == suspect.seed]
        if len(replays) < REPLAYS:
            if (reading.pairs_that_fit() or 0) < REPLAYS:
                return SlowCase(suspect, len(slow), replayed=False, beyond_hope=True)
            return orders.replays(reading.facts, suspect.seed, reading.replays_ordered, REPLAYS, concurrent=concurrent)
        halfway = max(0, (typical + _loss(metric, suspect)) / 2)
        if sum(_loss(metric, pair) > halfway for pair in replays) >= REPLAYS_TO_CONFIRM:
            return SlowCase(
                suspect,
                len(slow),
                replayed=True,
                beyond_hope=may_outweigh(slow, max(len(pairs), reading.plan.most_pairs)),
            )
    return None


def highest_share(seen: int, total: int) -> float:
    """The upper confidence limit of a proportion (Clopper and Pearson's), by bisection."""
    low, high = seen / total, 1.0
    for _ in range(30):
        share = (low + high) / 2
        chance = sum(math.comb(total, k) * share**k * (1 - share) ** (total - k) for k in range(seen + 1))
        low, high = (share, high) if chance > ERROR_RATE else (low, share)
    return high


def rarest_found(seeds: int) -> int:
    """So many seeds all but surely meet a case that comes once in this many."""
    return int(1 / (1 - (1 - CHANCE_TO_FIND) ** (1 / seeds)))


def _loss(metric: Metric, pair: Pair) -> float:
    return metric.cost(pair.candidate) - metric.cost(pair.baseline)
