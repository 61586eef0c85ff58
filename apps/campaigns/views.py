import secrets
from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET

from apps.accounts import masking
from apps.accounts.users import caller_of
from apps.campaigns import access, status
from apps.campaigns.arguments import ScaffoldArguments
from apps.campaigns.attempts import blocks, budget, steps
from apps.campaigns.forms import StartForm
from apps.campaigns.models import Campaign
from apps.campaigns.reports import charts, report
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Kind, Phase
from apps.campaigns.setup import config, start
from apps.campaigns.storage import earlier_finals
from apps.errors import NotFound
from apps.projects import access as projects
from apps.projects.models import Role
from apps.web.forms import label
from apps.web.pages import page_of


def new_campaign(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = projects.get_session(caller, session_id, Role.EDITOR)
    initial = {}
    if "starter" in request.POST:
        written = start.scaffold(
            caller, ScaffoldArguments(directory=f"starter-{secrets.token_hex(2)}", session=session.id)
        )
        for name, value in config.laid_over(Path(written.config), {}).items():
            text = "\n".join(value) if isinstance(value, list) else str(value)
            initial[name] = text.removeprefix(f"{session.workspace}/")
    form = StartForm(request.POST if request.method == "POST" and not initial else None, initial)
    if form.is_valid():
        with form.showing_refusals():
            return redirect(
                start.start(caller, start.read_arguments(caller, {**form.given(), "session": session.id}, label))
            )
    return render(request, "campaigns/new.html", {"session": session, "form": form}, status=400 if form.errors else 200)


@require_GET
def campaign_page(request: HttpRequest, campaign_id: str) -> HttpResponse:
    caller = caller_of(request)
    campaign = access.get_campaign(caller, campaign_id)
    data = report.data_of(campaign)
    context = {
        **report.overview(data),
        **_progress(campaign),
        "earlier_finals": earlier_finals.listed(campaign, access.visible_campaigns(caller)),
        "may_edit": projects.may(caller, campaign.session.project, Role.EDITOR),
        "may_round": not budget.obstacle(campaign, Kind.ROUND),
        "may_final": not budget.obstacle(campaign, Kind.FINAL),
        "pilot": campaign.pilots.select_related("task__profile").first(),
        "profiles": campaign.session.project.profiles.all(),
    }
    return render(request, "campaigns/campaign.html", context)


@require_GET
def progress(request: HttpRequest, campaign_id: str) -> HttpResponse:
    return render(request, "campaigns/progress.html", _progress(access.get_campaign(caller_of(request), campaign_id)))


@require_GET
def attempt_details(request: HttpRequest, campaign_id: str, attempt_id: str) -> HttpResponse:
    campaign = access.get_campaign(caller_of(request), campaign_id)
    data = report.data_of(campaign)
    record = next((record for record in data.summary.attempts if record.id == attempt_id and record.folder), None)
    if record is None:
        raise NotFound("attempt_not_found", "This campaign has no such settled attempt.")
    attempt = data.attempt_of(record)
    context = {
        **report.details(data, attempt),
        "campaign": campaign,
        "plan": data.plan,
        "knowledge": data.knowledge(attempt),
    }
    return render(request, "campaigns/details.html", context)


@require_GET
def attempt_steps(request: HttpRequest, campaign_id: str, attempt_id: str) -> HttpResponse:
    campaign = access.get_campaign(caller_of(request), campaign_id)
    attempt = access.get_attempt(campaign, attempt_id)
    page = page_of(request, steps.steps_of(attempt), 50)
    mask = masking.for_project(campaign.stream)
    records = [steps.record_of(row, mask) for row in page]
    context = {"campaign": campaign, "attempt": attempt, "page": page, "steps": records}
    return render(request, "campaigns/steps.html", context)


def _progress(campaign: Campaign) -> dict[str, object]:
    attempt = campaign.pending()
    if attempt is None:
        return {"campaign": campaign}
    saved = [blocks.saved(campaign.plan, row) for row in blocks.executions_of(attempt)]
    reading = Reading(campaign.plan, attempt.facts, saved)
    duel, pairs = reading.head_to_head, reading.pairs(Phase.PAIR, concurrent=reading.is_mostly_concurrent)
    return {
        "campaign": campaign,
        "attempt": attempt,
        "pending": status.pending_of(attempt),
        "live_chart": charts.samples(campaign.plan, duel or pairs, "Best" if duel else "Baseline"),
    }
