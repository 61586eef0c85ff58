"""Give a campaign's agent passages of the Project's library, and keep exactly what it was given."""

from django.db import transaction

from apps.accounts.users import Caller
from apps.campaigns.arguments import KnowledgeArguments
from apps.campaigns.attempts import budget
from apps.campaigns.models import Campaign
from apps.campaigns.rules.records import Kind
from apps.campaigns.schemas import Context, Delivered, LeftOut, Reason
from apps.campaigns.storage import folder
from apps.errors import Conflict
from apps.knowledge import search
from apps.knowledge.schemas import Citation, Found, Hit
from apps.ledger import events, evidence
from apps.projects import access
from apps.projects.models import Role

RUNNERS_UP = 5  # passages fetched beyond the limit, to replace dropped ones or be listed as left out
MAX_IN_A_ROUND = 100


def deliver(caller: Caller, campaign: Campaign, given: KnowledgeArguments) -> Delivered:
    access.require(caller, campaign.session.project, Role.EDITOR)
    _next_round(campaign)
    found = search.search(campaign.session.project, given.query, given.relevance_method, given.limit + RUNNERS_UP)
    context = _fit(found, given)
    sha256 = evidence.store(folder.pretty(context.plain()))
    with transaction.atomic():
        number = _next_round(Campaign.objects.select_for_update().get(pk=campaign.pk))
        untied = campaign.deliveries.filter(round=None)
        if not untied.filter(context=sha256).exists():
            if untied.count() >= MAX_IN_A_ROUND:
                raise Conflict("too_many_searches", f"A round may follow {MAX_IN_A_ROUND} searches. Submit it.")
            campaign.deliveries.create(context_id=sha256, created_by=caller.user)
            events.append(campaign.stream, campaign.id, "knowledge.delivered", caller, context=sha256)
    return Delivered(**dict(context), sha256=sha256, round=number)


def _next_round(campaign: Campaign) -> int:
    if not campaign.plan.knowledge:
        raise Conflict(
            "knowledge_off", "This campaign was started with knowledge off, and that is part of its condition."
        )
    number = budget.next_round(campaign)
    if campaign.drifted or number > campaign.plan.rounds or budget.obstacle(campaign, Kind.ROUND):
        raise Conflict("search_over", "This campaign can have no further round, so knowledge could not inform one.")
    return number


def _fit(found: Found, given: KnowledgeArguments) -> Context:
    """The passages that fit the caller's limits. Each is included whole or not at all."""
    kept: list[Hit] = []
    left_out, used = [], 0
    for hit in found.passages:
        size = len(hit.text.encode())
        reasons: dict[Reason, bool] = {
            "duplicate": any(hit.text == other.text for other in kept),
            "over_limit": len(kept) == given.limit,
            "over_budget": used + size > given.context_bytes,
        }
        if reason := next((reason for reason, applies in reasons.items() if applies), None):
            left_out.append(LeftOut(**hit.model_dump(include=set(Citation.model_fields)), bytes=size, reason=reason))
        else:
            kept.append(hit)
            used += size
    facts = {**dict(found), "passages": kept, "query": given.query, "context_bytes": given.context_bytes}
    return Context(**facts, used_bytes=used, left_out=left_out)
