"""Other finals of the same baseline, protocol and candidate. One that is tried until it passes claims much less."""

from django.db.models import QuerySet

from apps.campaigns.models import Campaign
from apps.campaigns.rules.records import Assessment, Kind, Verdict
from apps.campaigns.schemas import EarlierFinal

MAX_LISTED = 20


def finals(campaign: Campaign, candidate_sha256: str, among: QuerySet[Campaign]) -> QuerySet[Campaign]:
    """The matching finals, newest first. Settings are not compared, or changing the gate would hide the history."""
    plan = campaign.plan
    alike = among.filter(
        latest__kind=Kind.FINAL,
        latest__settled_at__isnull=False,
        latest__facts_json__candidate_sha256=candidate_sha256,
        plan_json__baseline_sha256=plan.baseline_sha256,
        plan_json__protocol_sha256=plan.protocol_sha256,
    )
    if campaign.final_has_begun and campaign.latest:
        alike = alike.filter(latest__created_at__lt=campaign.latest.created_at)
    return alike.exclude(pk=campaign.pk).select_related("latest").order_by("-latest__settled_at")


def listed(campaign: Campaign, among: QuerySet[Campaign]) -> list[EarlierFinal]:
    if not (campaign.final_has_begun and campaign.latest):
        return []
    return [_describe(other) for other in finals(campaign, campaign.latest.facts.candidate_sha256, among)[:MAX_LISTED]]


def warnings(campaign: Campaign, candidate_sha256: str) -> list[str]:
    """A warning to store with a final. Every member may read and share it, so only this Project's finals count."""
    own = Campaign.objects.filter(session__project=campaign.stream)
    verdicts = list(finals(campaign, candidate_sha256, own).values_list("latest__verdict", flat=True))
    if not verdicts:
        return []
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in Verdict if verdict in verdicts)
    return [f"This Project had earlier finals of the same baseline, protocol and candidate: {counts}."]


def _describe(other: Campaign) -> EarlierFinal:
    assert other.latest
    assert other.latest.outcome
    assessment = Assessment.model_validate(other.latest.outcome["assessment"])
    return EarlierFinal(
        campaign_id=other.id,
        name=other.name,
        url=other.url,
        verdict=assessment.verdict,
        reason=assessment.reason,
        gain=None if assessment.gain is None or other.hides_scores else other.plan.metric.show_gain(assessment.gain),
        settled_at=other.latest.settled_at,
    )
