"""Do the two sides of a pair run at once on one core, or one after the other? docs/pairing.md gives the reasons."""

import math
import statistics

from apps.campaigns.decision import Decision
from apps.campaigns.rules import orders
from apps.campaigns.rules.measuring import sampling
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.reading import Blame, Fault, Reading
from apps.campaigns.rules.records import Assessment, Facts, Order, Pair, Pairing, Phase, Side, Verdict
from apps.runners.daemon.wire import Usage

# The most that a solo run may wait, or use a second core, as shares of its time. One sampling period is tolerated.
MAX_WAITING, MAX_PARALLEL, SAMPLE_SECONDS = 0.02, 0.05, 0.005
MIN_CPU_SECONDS = 0.02  # a few scheduler time slices
MAX_MEMORY_SHARE = 0.5  # of what is free, for both sides together
MAX_UNSEEN_SHARE = 0.25  # of a saving, that may be waiting or lost threads
MAX_CLOCK_INFLATION = 1.5  # a wall clock doubles beside the other side
LAG_SIGMAS = 1.3  # solo pairs that lag this far behind call for more of them
HIDDEN_LOSS = "The candidate waits more, or uses fewer threads, than the baseline. CPU time hides that."
BOTH = (Side.BASELINE, Side.CANDIDATE)


def choose(reading: Reading) -> Pairing:
    """Choose the pairing for the goal, from how the solo runs used the machine and never from which was faster."""
    plan, kept = reading.plan, reading.facts.kept_pairs
    # Another try of a final must not be a way to start again with the other kind of pairs.
    for concurrent, fewest in ((True, plan.looks[0]), (False, plan.looks[0] + 1)):
        if plan.metric.can_share_a_core and sum(pair.concurrent == concurrent for pair in kept) >= fewest:
            return Pairing(mode="concurrent" if concurrent else "serial", reason="The final's earlier try used it.")
    if plan.pairing != "auto":
        return Pairing(mode=plan.pairing, reason="The plan asks for it.")
    if plan.metric.timing and not plan.metric.can_share_a_core:
        return Pairing(mode="serial", reason="The script's own wall clock would count the other side's time too.")
    if why_not := obstacle(reading):
        return Pairing(mode="serial", reason=why_not)
    return Pairing(mode="concurrent", reason="Run alone, each side kept one core busy, and both fit in memory.")


def obstacle(reading: Reading, sides: tuple[Side, Side] = BOTH) -> str:
    """Why the sides cannot share a core, or nothing."""
    if why_not := _known_obstacle(reading.plan, reading.facts):
        return why_not
    if fault := contention(reading):
        return f"Step {fault.order and fault.order.name} failed beside the other side. They may want one file or port."
    runs = {side: reading.solo_usage(side) for side in sides}
    if reading.plan.pairing == "concurrent":
        return ""
    if not all(runs.values()):
        return "There is no solo run of each side from which to tell how it uses the machine."
    for side, usages in runs.items():
        if why_not := _unlike_wall_time(usages):
            return f"Run alone, the {side} {why_not}."
    if max(usage["cpu_seconds"] for usage in runs[sides[0]]) < MIN_CPU_SECONDS:
        return f"A run takes less than {1000 * MIN_CPU_SECONDS:g} ms, which is too short to share a core."
    needed = sum(max(usage["peak_memory"] or 0 for usage in usages) for usages in runs.values())
    if needed > MAX_MEMORY_SHARE * reading.free_memory:
        return f"Both sides together take {needed / 1e6:,.0f} MB, more than half of the free memory."
    return ""


def may_share(plan: Plan, facts: Facts) -> bool:
    """Whether the sides may share a core, as far as is known before anything has run."""
    return facts.rules_version > 1 and not _known_obstacle(plan, facts)


def solo_runs_needed(reading: Reading) -> list[Order]:
    """The warm-ups still needed to profile each side alone. One that waited, perhaps for the disk, is repeated."""
    plan, facts = reading.plan, reading.facts
    if not may_share(plan, facts) or reading.has_ordered_pairs or reading.seconds_left <= 0:
        return []
    have = len(reading.pairs(Phase.WARMUP))
    waited = have == 1 and any(
        _waiting_share(usage) > MAX_WAITING for side in BOTH for usage in reading.solo_usage(side)
    )
    if not have or (waited and (reading.pairs_that_fit() or 0) > 2 * plan.looks[0]):
        return [orders.single(facts, Phase.WARMUP, side, have + 1) for side in BOTH]
    return []


def contention(reading: Reading) -> Fault | None:
    """A failure in the first concurrent pairs, which sharing the machine may have caused."""
    for fault in reading.faults if reading.plan.pairing == "auto" else ():
        order = fault.order
        early = order and order.concurrent and order.phase is Phase.PAIR and order.number <= reading.plan.looks[0]
        may_be_contention = fault.blame is not Blame.REJECTION or fault.reason == "candidate_failure"
        if early and may_be_contention and fault.reason != "timeout":
            return fault
    return None


def objection(reading: Reading, pairs: list[Pair], result: Decision, verdict: Assessment) -> str:
    """Why these concurrent pairs cannot be believed after all, or nothing. Pairs run alone then decide."""
    plan, solo = reading.plan, solo_pairs(reading)
    watched = solo[: plan.looks[0]] or reading.pairs(Phase.WARMUP)[-1:]
    if plan.metric.key and _reads_a_wall_clock(plan, pairs, watched):
        return "The reported time grew when the sides shared a core, so it is no CPU time."
    # Any other failure stands. A second series of pairs would be a second chance of a false pass.
    if verdict.verdict is not Verdict.PASS and verdict.reason != "regression":
        return ""
    if any(_contradict(plan, solo[:look], result) for look in plan.looks if look <= len(solo)):
        return "Pairs that ran alone contradicted those that shared a core."
    if verdict.verdict is not Verdict.PASS:
        return ""
    whole = statistics.median(pair.baseline_seconds or 0 for pair in pairs)
    saving = statistics.median((pair.baseline_seconds or 0) - (pair.candidate_seconds or 0) for pair in pairs)
    unseen = max(_median_excess(pairs, "waited_seconds"), _unseen_seconds(watched) - (0 if solo else SAMPLE_SECONDS))
    if unseen > max(MAX_UNSEEN_SHARE * saving, whole / 200):
        return HIDDEN_LOSS
    if plan.metric.key and not plan.metric.is_harness and sampling.by_own_clock(plan, pairs).outcome != "pass":
        return "The reported CPU time fell, but that of the whole process was not seen to."
    return ""


def cpu_clock_hides_a_loss(plan: Plan, pairs: list[Pair]) -> bool:
    """Whether serial pairs of a reported CPU time hide extra waiting or lost threads in the candidate."""
    metric = plan.metric
    # In serial pairs, the kit and Google Benchmark report wall time instead.
    gives_wall_time = plan.judge_reads_the_clock or metric.format == "google-benchmark"
    if metric.clock != "cpu" or pairs[0].concurrent or gives_wall_time:
        return False
    savings = [1 - metric.cost(p.candidate) / metric.cost(p.baseline) for p in pairs if p.baseline]
    saved = statistics.median(savings or [0])
    whole = statistics.median(pair.baseline_seconds or 0 for pair in pairs)
    return _unseen_seconds(pairs) > max(MAX_UNSEEN_SHARE * saved * whole, SAMPLE_SECONDS)


def solo_pairs(reading: Reading) -> list[Pair]:
    """The serial pairs that a final or a comparison takes to check its concurrent ones, up to their latest look."""
    pairs = reading.pairs(Phase.PAIR) if reading.facts.kind.is_claim else []
    return pairs[: max((look for look in reading.plan.looks if look <= len(pairs)), default=0)]


def solo_pairs_lag(reading: Reading, result: Decision) -> bool:
    """Whether solo pairs gain clearly less than the concurrent ones, though too noisily to contradict them yet."""
    metric = reading.plan.metric
    gains = [metric.gain(pair.baseline, pair.candidate) for pair in solo_pairs(reading)]
    if not (gains and result.interval):
        return False
    low = result.interval[0]
    if metric.scale == "ratio":
        low = metric.gain(100, max(1e-9, 100 + (low if metric.direction == "maximize" else -low)))
    return statistics.fmean(gains) + LAG_SIGMAS * statistics.stdev(gains) / math.sqrt(len(gains)) < low


def holds_one_core(reading: Reading, wanted: list[Order], *, machine_has_gpus: bool) -> bool:
    """Whether this block leaves the rest of the machine to others."""
    plan, facts, last = reading.plan, reading.facts, wanted[-1]
    if last.concurrent:
        return True
    # Work that shares the machine is given no GPU, so solo runs need the whole of it to show whether they use one.
    if not (plan.metric.can_share_a_core and may_share(plan, facts)) or machine_has_gpus:
        return False
    if last.phase is Phase.PAIR:
        return facts.kind.is_claim and choose(reading).mode == "concurrent"
    return last.phase not in (Phase.HEAD_TO_HEAD, Phase.EXTRA_SEED, Phase.REPLAY)


def _known_obstacle(plan: Plan, facts: Facts) -> str:
    if plan.pairing == "concurrent":
        return ""
    obstacles = {
        "The plan asks for it.": plan.pairing == "serial",
        "The metric is no time, so sharing a core would not steady it.": plan.metric.key and not plan.metric.timing,
        "A service and its client need more than one core.": plan.service,
        "The measurement uses GPUs, whose time is no CPU time.": plan.gpus,
        "A fixed number of repetitions is run one after the other.": plan.repetitions,
        "The steps have the network, over which the sides could reach each other.": plan.network,
        "Without the sandbox, the sides could see and signal each other.": not (facts.sandboxed or facts.keep_apart),
        "The reported time is taken at its word.": not plan.metric.can_share_a_core and not plan.must_corroborate,
    }
    return next((why for why, applies in obstacles.items() if applies), "")


def _unlike_wall_time(usages: list[Usage]) -> str:
    if any(usage["used_gpu"] for usage in usages):
        return "used a GPU"
    if any(usage["waited_seconds"] is None for usage in usages):
        return "could not be watched, since this kernel does not list a process's children"
    if (waiting := min(map(_waiting_share, usages))) > MAX_WAITING:
        return f"waited for {waiting:.0%} of its time, and CPU time leaves that out"
    if any(usage["parallel_seconds"] - SAMPLE_SECONDS > MAX_PARALLEL * usage["cpu_seconds"] for usage in usages):
        return "used more than one core"
    return ""


def _waiting_share(usage: Usage) -> float:
    waited = usage["waited_seconds"] or 0
    return waited / (waited + usage["cpu_seconds"]) if waited > SAMPLE_SECONDS else 0


def _median_excess(pairs: list[Pair], key: str) -> float:
    """The median excess of the candidate's usage figure over the baseline's."""
    return statistics.median([pair.usage[key][1] - pair.usage[key][0] for pair in pairs if key in pair.usage] or [0])


def _unseen_seconds(solo: list[Pair]) -> float:
    """How much longer the candidate takes than CPU time shows, against the baseline."""
    return _median_excess(solo, "waited_seconds") - _median_excess(solo, "parallel_seconds")


def _reads_a_wall_clock(plan: Plan, shared: list[Pair], solo: list[Pair]) -> bool:
    def timed_share(pairs: list[Pair], side: int) -> float:
        shares = []
        for pair in pairs:
            if whole := sum(pair.usage.get(key, (0, 0))[side] for key in ("cpu_seconds", "waited_seconds")):
                shares.append(plan.metric.cost((pair.baseline, pair.candidate)[side]) / whole)
        return statistics.median(shares or [0])

    # A harness runs for a fixed time, so its share says nothing. Its own result names the clock.
    return not plan.metric.is_harness and any(
        timed_share(shared, side) > MAX_CLOCK_INFLATION * timed_share(solo, side) > 0 for side in (0, 1)
    )


def _contradict(plan: Plan, solo: list[Pair], result: Decision) -> bool:
    alone = sampling.decide(plan, solo, 0)
    if not (alone.interval and result.interval):
        return result.outcome == "pass" and alone.outcome == "fail"
    return alone.interval[1] < result.interval[0] or alone.interval[0] > result.interval[1]
