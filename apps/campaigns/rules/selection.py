"""Does a round that passed replace the best? Raw scores of different attempts are never compared: machines drift."""

from apps.campaigns.rules import orders
from apps.campaigns.rules.measuring import pairing, sampling
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Assessment, Order, Phase, Selection, Side


def select(reading: Reading, assessment: Assessment) -> list[Order] | Selection:
    plan, facts, rival = reading.plan, reading.facts, reading.facts.rival
    if rival is None:
        return Selection(outcome="first_pass", promoted=True, message="It beats the baseline, and is the new best.")
    best = f"round {rival.round}"
    if rival.sha256 == facts.candidate_sha256:
        return Selection(outcome="same_as_best", promoted=False, message=f"Its files are those of {best}, which stays.")
    ours, theirs = assessment.gain_interval, rival.interval
    if ours and theirs and ours[0] > theirs[1]:
        message = f"Its whole interval lies above that of {best}, so it is the new best."
        return Selection(outcome="clearly_better", promoted=True, message=message)
    if ours and theirs and ours[1] < theirs[0]:
        message = f"Its whole interval lies below that of {best}, which stays."
        return Selection(outcome="clearly_worse", promoted=False, message=message)

    shared = assessment.pairing is not None and assessment.pairing.mode == "concurrent"
    if rival.seconds == 0:
        message = f"The campaign's time was up before it could run head to head with {best}, so {best} stays."
        return Selection(outcome="out_of_time", promoted=False, message=message)
    if reading.seconds_left > 0 and not reading.ordered(Phase.COMPILE, Side.BEST):
        numbers = range(1, max(plan.warmups, shared) + 1)  # the best needs a solo run too
        return [
            *orders.preparation(plan, Side.BEST),
            *(orders.single(facts, Phase.WARMUP, Side.BEST, n) for n in numbers),
        ]
    shared = shared and not pairing.obstacle(reading, (Side.BEST, Side.CANDIDATE))
    result = sampling.sample(reading, Phase.HEAD_TO_HEAD, gate=0, concurrent=shared)
    if isinstance(result, list):
        return result
    if result.outcome == "continue":
        message = f"Time ran out before it was shown to beat {best} head to head, so {best} stays."
        return Selection(outcome="out_of_time", promoted=False, message=message, pairs=result.pairs)
    figures = f"{plan.metric.show_gain(result.estimate or 0)} over {result.pairs} pairs"
    if result.outcome == "pass":
        message = f"It beat {best} head to head ({figures}), and is the new best."
        return Selection(outcome="won_head_to_head", promoted=True, message=message, pairs=result.pairs)
    message = f"It did not beat {best} head to head ({figures}), so {best} stays."
    return Selection(outcome="best_not_beaten", promoted=False, message=message, pairs=result.pairs)
