"""Is the candidate better than the baseline? The goal decides, and then a pass must survive each objection."""

from apps.campaigns.decision import Decision
from apps.campaigns.rules import assess, explain
from apps.campaigns.rules.measuring import corroborate, metrics, pairing, sampling, slow_seeds
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Assessment, Gain, Kind, Order, Pair, Pairing, Phase, Verdict, Voucher

Move = list[Order] | Assessment


def against_baseline(reading: Reading) -> Move:
    if solo_runs := pairing.solo_runs_needed(reading):
        return solo_runs
    plan, choice = reading.plan, pairing.choose(reading)
    if choice.mode == "serial":
        return _judge_pairs(reading, choice)
    if reading.facts.kind.is_claim and not pairing.solo_pairs(reading):
        return sampling.up_to_next_look(reading, Phase.PAIR) or assess.of_too_little_time(reading, plan.looks[0])

    choice.solo = Gain.of(sampling.by_own_clock(plan, pairing.solo_pairs(reading)))
    move, pairs = _judge_pairs(reading, choice), reading.pairs(Phase.PAIR, concurrent=True)
    if isinstance(move, list):
        return move
    result = sampling.decide(plan, pairs, plan.gate)
    if not result.pairs:
        return _without_concurrent_pairs(reading, move) if choice.solo else move
    if objection := pairing.objection(reading, pairs[: result.pairs], result, move):
        return _judge_pairs(reading, Pairing(mode="serial", reason=objection))
    in_doubt = move.verdict is Verdict.PASS and pairing.solo_pairs_lag(reading, result)
    return (in_doubt and sampling.up_to_next_look(reading, Phase.PAIR)) or move


def _without_concurrent_pairs(reading: Reading, too_little_time: Assessment) -> Move:
    """The verdict when solo pairs used up the time. Unless they are clear, a final is left to be resumed."""
    solo = sampling.decide(reading.plan, pairing.solo_pairs(reading), reading.plan.gate)
    if reading.facts.kind is Kind.FINAL and solo.outcome != "pass" and solo.reason != "regression":
        return too_little_time
    return _judge_pairs(reading, Pairing(mode="serial", reason="Time ran out before enough pairs had shared a core."))


def _judge_pairs(reading: Reading, choice: Pairing) -> Move:
    """Judge the pairs of the chosen kind, up to the latest look."""
    plan, concurrent = reading.plan, choice.mode == "concurrent"
    result = sampling.decide(plan, reading.pairs(Phase.PAIR, concurrent=concurrent), plan.gate)
    pairs = reading.pairs(Phase.PAIR, concurrent=concurrent)[: result.pairs]
    more = sampling.up_to_next_look(reading, Phase.PAIR, concurrent=concurrent)
    if not pairs:
        return more or assess.of_too_little_time(reading, plan.looks[0], choice)

    assessment = assess.of_decision(reading, result, pairs, out_of_time=result.outcome == "continue" and not more)
    assessment.pairing, assessment.vouched_by = choice, _voucher(reading)
    assessment.metrics = metrics.rows(reading, pairs)
    assessment.score = assessment.metrics[0].candidate
    assessment.own_clock = Gain.of(sampling.by_own_clock(plan, pairs)) if plan.metric.key else None
    if broken := [row for row in assessment.metrics if row.guard_state == "broken"]:
        return explain.conclude(plan, assess.overrule(assessment, "guard_broken", explain.broken_guards(broken)))

    # Each step below may overrule the assessment, or give the orders that it needs first.
    needed: list[Order] = []
    if assessment.verdict is Verdict.PASS and plan.is_corroborated:
        needed = _corroborate(reading, assessment, result, pairs, more)
    usually_better = assessment.reason == "gain_established" or (result.outcome != "pass" and result.worse_in_total)
    if not needed and usually_better and not plan.repetitions:
        needed = _look_for_slow_seeds(reading, assessment, concurrent, more if result.outcome != "fail" else [])
    if not needed and assessment.verdict is Verdict.PASS:
        needed = _finish_a_pass(reading, assessment, pairs, more)
    if not needed and result.outcome == "continue" and assessment.reason == "gain_not_established":
        needed = more
    return needed or explain.conclude(plan, assessment)


def _corroborate(
    reading: Reading, assessment: Assessment, result: Decision, pairs: list[Pair], more: list[Order]
) -> list[Order]:
    """Check a reported gain against our own clock. Returns the steps that this still needs."""
    plan, clocked = reading.plan, pairs
    finding = corroborate.examine(plan, result, pairs, pairs)
    # Concurrent pairs spoil the script's wall clock, but ours is far steadier in them.
    wants_concurrent = plan.must_corroborate and not plan.metric.can_share_a_core and finding.state != "ruled_out"
    if wants_concurrent and not pairing.obstacle(reading):
        shared = reading.pairs(Phase.PAIR, concurrent=True)
        more_shared = sampling.up_to_next_look(reading, Phase.PAIR, concurrent=True)
        if look := sampling.by_own_clock(plan, shared).pairs:
            clocked, more = shared[:look], more_shared
            finding = corroborate.examine(plan, result, pairs, clocked)
        elif more_shared:
            return more_shared
    own = sampling.by_own_clock(plan, clocked)
    worth_more = plan.must_corroborate or (sampling.is_concurrent(pairs) and own.outcome == "continue")
    if finding.state == "unconfirmed" and own.outcome != "fail" and worth_more and more and not plan.metric.is_harness:
        return more

    assessment.own_clock, supported = Gain.of(own), finding.supported
    if finding.state == "confirmed" and supported and plan.must_corroborate:
        assess.lower_to(plan, assessment, supported)
        assessment.vouched_by = "our_clock"
    elif plan.must_corroborate or (finding.state == "ruled_out" and not plan.allow_setup_cost):
        assess.overrule(assessment, "metric_not_corroborated", explain.not_corroborated(plan, result, finding))
    elif pairing.cpu_clock_hides_a_loss(plan, pairs):
        assess.overrule(assessment, "metric_not_corroborated", pairing.HIDDEN_LOSS)
    elif finding.state == "ruled_out" or (finding.state == "unconfirmed" and not plan.judge_reads_the_clock):
        assessment.warnings.append(f"The metric is not corroborated: {finding.figures}.")
    return []


def _look_for_slow_seeds(reading: Reading, assessment: Assessment, concurrent: bool, more: list[Order]) -> list[Order]:
    seeds = sum(map(len, slow_seeds.seen(reading, concurrent)))
    for case in slow_seeds.suspects(reading, concurrent):
        if replays := slow_seeds.replays_needed(reading, case, concurrent):
            return replays
        confirmed = slow_seeds.is_confirmed(reading, case, concurrent)
        if confirmed and more and not case.beyond_hope:
            return more  # which may show the case to be rare enough
        if confirmed:
            assess.overrule(assessment, "slow_on_some_seeds", explain.slow_case(reading.plan, case, seeds))
            break
        if confirmed is None:
            said = explain.unreplayed_case(reading.plan, case, resumable=reading.facts.kind is Kind.FINAL)
            if reading.facts.kind.is_claim and assessment.verdict is Verdict.PASS:
                assess.overrule(assessment, "insufficient_time", said).verdict = Verdict.INCONCLUSIVE
            else:
                assessment.warnings.append(said)
            break
    return []


def _finish_a_pass(reading: Reading, assessment: Assessment, pairs: list[Pair], more: list[Order]) -> list[Order]:
    kind, plan = reading.facts.kind, reading.plan
    unsure = [row for row in assessment.metrics if row.guard_state == "unsure"]
    # A claim does not stop at the first look that passes, since ten seeds would miss most rare cases.
    takes_every_seed = not plan.repetitions and (kind is Kind.FINAL or (kind is Kind.RUN and plan.is_seeded))
    if more and (unsure or takes_every_seed):
        return more
    if asked_for := [row for row in unsure if not row.guarded_by_default]:
        assess.overrule(assessment, "guard_not_established", explain.unsure_guards(asked_for, len(pairs)))
        return []
    if unsure:
        assessment.warnings.append(explain.unsure_workloads(unsure))
    if takes_every_seed:
        assessment.may_miss_one_in = slow_seeds.one_in(sum(map(len, slow_seeds.seen(reading, pairs[0].concurrent))))
    return slow_seeds.extra_seeds(reading, pairs)


def _voucher(reading: Reading) -> Voucher:
    """The source that vouches for the gain, before it is checked against our own clock."""
    plan = reading.plan
    if plan.metric.key is None:
        return "our_clock"
    scored_apart = plan.score_command and reading.facts.sandboxed and not plan.metric.timing
    return "isolated_judge" if plan.judge_reads_the_clock or scored_apart else "script"
