"""What a campaign has tried, in few enough words for an agent to read before each idea."""

from pydantic import Field

from apps.campaigns import status
from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.rules.records import Kind
from apps.schemas import Document

HYPOTHESIS_CHARACTERS = 160


class HistoryEntry(Document):
    round: int | None = Field(description="Null for the final.")
    parent: int = Field(description="The round that it began from, or that the final is of. 0 is the baseline.")
    verdict: str | None = Field(description="Null while it is pending.")
    reason: str | None
    gain: float | None = Field(description="Over the baseline: in per cent, or on the difference scale in its unit.")
    best: bool = Field(False, exclude_if=lambda best: not best)
    hypothesis: str = Field(description="Its beginning. The attempt has all of it.")


def entry(campaign: Campaign, attempt: Attempt) -> HistoryEntry:
    found = status.record_of(campaign, attempt, scores=not campaign.hides_scores).assessment
    text = " ".join(attempt.note.split())
    return HistoryEntry(
        round=attempt.number if attempt.kind == Kind.ROUND else None,
        parent=attempt.parent,
        verdict=found.verdict if found else None,
        reason=found.reason[:40] if found else None,
        gain=float(f"{found.gain:.4g}") if found and found.gain is not None else None,
        best=attempt.id == campaign.best_id,
        hypothesis=text if len(text) <= HYPOTHESIS_CHARACTERS else f"{text[: HYPOTHESIS_CHARACTERS - 1]}…",
    )
