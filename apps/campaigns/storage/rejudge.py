"""Judge an attempt again, from what its folder holds."""

from collections.abc import Mapping
from typing import Any

from apps.campaigns.attempts import blocks
from apps.campaigns.rules import judge
from apps.campaigns.rules.measuring import outputs
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Facts, Judgement, Kind, Verdict
from apps.campaigns.schemas import Observation

# The server gave up for a cause that lies outside the steps' records. That claims nothing.
OUTSIDE_CAUSES = ("drift", "input_changed", "interrupted", "runner_deleted", "time_used")
ROUNDING = 1e-9  # logarithms may differ in their last digit between machines


def flaw(
    plan: Plan,
    observation: Observation,
    earlier: list[Observation],
    described: list[dict[str, Any]],
    results: Mapping[str, bytes],
) -> str:
    """Why an attempt's stored judgement does not follow from its records, or an empty string."""
    if broken := _history_problem(plan, observation, earlier):
        return broken
    stored, facts = observation.judgement, observation.facts
    gave_up = observation.error or stored.assessment.reason in OUTSIDE_CAUSES
    if gave_up and stored.assessment.verdict is Verdict.INCONCLUSIVE:
        return ""
    saved = [blocks.from_record(block, results.__getitem__) for block in described]
    for number, block in enumerate(saved):
        if judge.next_move(plan, facts, saved[:number]) != block.orders:
            return f"rests on a block of steps, number {number + 1}, that the rules did not call for"
    recomputed = judge.next_move(plan, facts, saved, stored.changed_at_end)
    if not isinstance(recomputed, Judgement):
        return "gives a verdict where the rules call for more steps"
    expected, found = _without_messages(recomputed), _without_messages(stored)
    if difference := outputs.difference(expected, found, "its judgement", ROUNDING, ROUNDING):
        return f"does not follow from the saved results: {difference.replace('the other side', 'the recomputation')}"
    return ""


def _history_problem(plan: Plan, observation: Observation, earlier: list[Observation]) -> str:
    facts = observation.facts
    promoted = [other for other in earlier if other.judgement.selection and other.judgement.selection.promoted]
    best = promoted[-1].facts.candidate_sha256 if promoted else None
    finals = [other for other in earlier if other.facts.kind is Kind.FINAL]
    if finals and (facts.kind is not Kind.FINAL or finals[-1].judgement.assessment.verdict is not Verdict.INCONCLUSIVE):
        return "comes after the final"
    has_passed = observation.judgement.assessment.verdict is Verdict.PASS
    if facts.kind is Kind.ROUND and has_passed and (facts.rival.sha256 if facts.rival else None) != best:
        return "was not held against the best of its time"
    if facts.kind is Kind.FINAL and facts.candidate_sha256 != _nominee(facts, earlier, best or plan.baseline_sha256):
        return "did not measure the best candidate, or a round that had passed"
    if finals and facts.candidate_sha256 != finals[-1].facts.candidate_sha256:
        return "did not measure the candidate of the final's earlier try"
    if facts.rules_version < max(plan.rules_version, *(other.facts.rules_version for other in earlier), 1):
        return "was judged by older rules than those of its time"
    to_keep = [*finals[-1].judgement.pairs, *finals[-1].judgement.other_pairs] if finals else []
    if facts.kept_pairs != to_keep:
        return "did not keep the pairs of the final's earlier try"
    if finals and facts.rules_version > 1 and facts.seed != finals[-1].facts.seed:
        return "did not keep the seeds of the final's earlier try"
    return ""


def _nominee(final: Facts, earlier: list[Observation], best: str) -> str | None:
    """The hash of the candidate that a final had to measure."""
    if not final.parent:
        return best
    named = (other for other in earlier if (other.facts.kind, other.number) == (Kind.ROUND, final.parent))
    return next((one.facts.candidate_sha256 for one in named if one.judgement.assessment.verdict is Verdict.PASS), None)


def _without_messages(judgement: Judgement) -> dict[str, Any]:
    """A judgement without its messages, which a later release may reword."""
    said = {**dict.fromkeys(["message", "warnings", "tries"], True), "pairing": {"reason"}}
    words: Any = {"assessment": said, "selection": {"message"}, "changed_at_end": True, "cleanup_unknown": True}
    return judgement.model_dump(mode="json", exclude=words)
