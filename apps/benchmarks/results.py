"""A pack's results under each condition. Only campaigns with identical `Plan.terms` are compared."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from apps.accounts.users import Caller
from apps.benchmarks.schemas import Comparison, Outcome, Results
from apps.campaigns import access, status
from apps.campaigns.models import Campaign
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Verdict
from apps.ledger import evidence
from apps.runners import transport

MAX_CAMPAIGNS = 500  # the newest


@dataclass(frozen=True)
class Group:
    terms_sha256: str
    campaigns: list[Campaign]

    @property
    def plan(self) -> Plan:
        return self.campaigns[0].plan

    def describe(self) -> Comparison:
        conditions: dict[tuple[str, str, bool, str], list[Campaign]] = defaultdict(list)
        for campaign in self.campaigns:
            plan = campaign.plan
            conditions[campaign.agent, campaign.model, plan.knowledge, plan.condition].append(campaign)
        return Comparison(
            terms_sha256=self.terms_sha256,
            pack_version=self.plan.origin.version if self.plan.origin else "",
            runner=transport.name_of(self.plan.runner),
            rounds=self.plan.rounds,
            max_minutes=self.plan.max_minutes,
            gain_unit=self.plan.metric.gain_unit.strip(),
            outcomes=[_outcome(conditions[condition]) for condition in sorted(conditions)],
        )


def groups(caller: Caller, pack_id: str) -> list[Group]:
    """A pack's campaigns, grouped by their terms. The group with the newest campaign comes first."""
    alike = defaultdict(list)
    for campaign in access.find_campaigns(caller).filter(origin=pack_id.lower(), drifted=False)[:MAX_CAMPAIGNS]:
        alike[evidence.digest(campaign.plan.terms)].append(campaign)
    return [Group(*group) for group in alike.items()]


def describe(caller: Caller, pack_id: str) -> Results:
    return Results(comparisons=[group.describe() for group in groups(caller, pack_id)])


def _outcome(campaigns: list[Campaign]) -> Outcome:
    finished = {campaign: final for campaign in campaigns if (final := status.final_of(campaign))}
    gains = [final.gain for final in finished.values() if final.verdict is Verdict.PASS and final.gain is not None]
    usages = [campaign.latest.usage for campaign in finished if campaign.latest and campaign.latest.usage]
    tokens, first = [usage["input_tokens"] + usage["output_tokens"] for usage in usages], campaigns[0]
    return Outcome(
        agent=first.agent or None,
        model=first.model or None,
        knowledge=first.plan.knowledge,
        condition=first.plan.condition or None,
        campaigns=len(campaigns),
        finished=len(finished),
        passed=len(gains),
        median_gain=statistics.median(gains) if gains else None,
        lowest_gain=min(gains, default=None),
        highest_gain=max(gains, default=None),
        median_tokens=statistics.median(tokens) if tokens else None,
    )
