from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.users import caller_of
from apps.benchmarks import catalogue, dispatch, readiness, results, use
from apps.benchmarks.arguments import FolderArguments, SessionArguments
from apps.benchmarks.models import registered_folders
from apps.campaigns import status
from apps.campaigns.access import find_campaigns
from apps.campaigns.models import Campaign
from apps.campaigns.reports import charts
from apps.errors import Invalid, NotFound
from apps.ledger import evidence
from apps.projects import access
from apps.web.forms import label
from apps.web.pages import form_values, page_of, refusal_as_message

CHARTED = 12
SHOWN = 20


@require_GET
def catalogue_page(request: HttpRequest) -> HttpResponse:
    caller, index = caller_of(request), catalogue.load_index()
    counted = find_campaigns(caller).exclude(origin="").order_by().values("origin")
    finished = Count("id", filter=Q(state=Campaign.State.COMPLETED))
    counts = {row["origin"]: row for row in counted.annotate(started=Count("id"), finished=finished)}
    page = page_of(request, dispatch.visible_jobs(caller), SHOWN)
    context = {
        "packs": [
            (use.details(pack, readiness.missing_by_default(pack)), counts.get(pack.id))
            for pack in index.packs.values()
        ],
        "refused": [refusal.message for refusal in index.refused.values()],
        "gone": sorted(counts.keys() - index.packs.keys()),
        "folders": registered_folders() if caller.user.is_staff else [],
        "page": page,
        "jobs": [dispatch.describe(job) for job in page],
    }
    return render(request, "benchmarks/catalogue.html", context)


@require_GET
def pack_page(request: HttpRequest, pack_id: str) -> HttpResponse:
    caller, details, absence = caller_of(request), None, ""
    groups = results.groups(caller, pack_id)
    try:
        pack = catalogue.find(pack_id)
        details = use.details(pack, readiness.missing_by_default(pack))
    except (Invalid, NotFound) as refusal:  # its results outlive it
        if not groups:
            raise
        absence = refusal.message
    context = {
        "pack_id": pack_id,
        "pack": details,
        "absence": absence,
        "groups": [(group, group.describe(), _chart(group), group.campaigns[:SHOWN]) for group in groups[:SHOWN]],
        "sessions": access.editable_sessions(caller)[:100],
    }
    return render(request, "benchmarks/pack.html", context)


@require_POST
def start(request: HttpRequest, pack_id: str) -> HttpResponse:
    with refusal_as_message(request):
        given = SessionArguments.parse(form_values(request) | {"pack": pack_id}, label)
        return redirect(use.start_campaign(caller_of(request), given))
    return redirect("pack", pack_id)


@require_POST
def change_folders(request: HttpRequest) -> HttpResponse:
    change = catalogue.unregister if "remove" in request.POST else catalogue.register
    with refusal_as_message(request):
        change(caller_of(request), FolderArguments.parse({"path": request.POST.get("path", "").strip()}, label).path)
    return redirect("packs")


@require_GET
def job_page(request: HttpRequest, job_id: str) -> HttpResponse:
    job = dispatch.get_job(caller_of(request), job_id)
    context = {"job": job, "report": dispatch.describe(job), "prompt": evidence.read(job.prompt_id).decode()}
    return render(request, "benchmarks/job.html", context)


def _chart(group: results.Group) -> charts.Figure | None:
    def condition(campaign: Campaign) -> str:
        knowledge = "knowledge" if campaign.plan.knowledge else "no knowledge"
        return " · ".join(filter(None, [campaign.agent, campaign.model, knowledge, campaign.plan.condition]))

    finals = [(condition(campaign), final) for campaign in group.campaigns if (final := status.final_of(campaign))]
    return charts.intervals(sorted(finals[:CHARTED], key=lambda row: row[0]), group.plan.metric)
