from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST

from apps.accounts import masking
from apps.accounts.users import caller_of
from apps.campaigns import access, status
from apps.campaigns.arguments import BranchArguments, OptimizeArguments, PatchArguments
from apps.campaigns.attempts import blocks, budget, optimize, steps
from apps.campaigns.forms import OptimizeForm, StartForm
from apps.campaigns.models import Campaign
from apps.campaigns.reports import charts, report
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Kind, Phase
from apps.campaigns.setup import start
from apps.campaigns.storage import earlier_finals, export, proposals
from apps.errors import NotFound
from apps.projects import access as projects
from apps.projects.models import Role
from apps.schemas import storable
from apps.web.forms import label
from apps.web.pages import form_values, page_of, refusal_as_message
from apps.web.regions import is_only_wanted

SHOWN = 50
MAX_PENDING_SHOWN = 20


@require_GET
def campaigns(request: HttpRequest) -> HttpResponse:
    state = storable(request.GET.get("state", ""))
    page = page_of(request, access.find_campaigns(caller_of(request), state=state), SHOWN)
    return render(request, "campaigns/campaigns.html", {"page": page, "state": state, "states": Campaign.State.values})


def new_campaign(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = projects.get_session(caller, session_id, Role.EDITOR)
    if "starter" in request.POST:
        form = StartForm(None, start.example_settings(caller, session))
    else:
        form = StartForm(request.POST if request.method == "POST" else None, _initial(request))
    if form.is_valid():
        with form.showing_refusals():
            given = start.read_arguments(caller, {**form.given(), "session": session.id}, label)
            return redirect(start.start(caller, given, refuse_warnings="anyway" not in request.POST))
    return render(request, "campaigns/new.html", {"session": session, "form": form}, status=400 if form.errors else 200)


def optimize_repo(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = projects.get_session(caller, session_id, Role.EDITOR)
    form = OptimizeForm(request.POST if request.method == "POST" else None, _initial(request))
    if form.is_valid():
        with form.showing_refusals():
            given = OptimizeArguments.parse({**form.given(), "session": session.id}, label)
            check = optimize.start_and_check(caller, given, refuse_warnings="anyway" not in request.POST)
            return redirect(check.campaign)
    context = {"session": session, "form": form}
    return render(request, "campaigns/optimize.html", context, status=400 if form.errors else 200)


def _initial(request: HttpRequest) -> dict[str, Any]:
    """The settings of the campaign that `?like=` names, or else the folder of `?repo=`."""
    if not (like := storable(request.GET.get("like", ""))):
        return {"repo": request.GET.get("repo")}
    campaign = access.get_campaign(caller_of(request), like)
    projects.require(caller_of(request), campaign.session.project, Role.EDITOR)
    return dict(campaign.arguments or {})


@require_GET
def campaign_page(request: HttpRequest, campaign_id: str) -> HttpResponse:
    if is_only_wanted(request, "progress"):
        return progress(request, campaign_id)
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
        "pilots": campaign.open_pilots() or campaign.pilots.select_related("task__profile")[:1],
        "profile": report.details(data, data.last_profile) if data.last_profile else None,
        "profiles": campaign.session.project.profiles.all(),
    }
    return render(request, "campaigns/campaign.html", context)


@require_GET
def progress(request: HttpRequest, campaign_id: str) -> HttpResponse:
    return render(request, "campaigns/progress.html", _progress(access.get_campaign(caller_of(request), campaign_id)))


@require_GET
def diff(request: HttpRequest, campaign_id: str) -> HttpResponse:
    campaign = access.get_campaign(caller_of(request), campaign_id)
    given = PatchArguments.parse(
        {name: request.GET[name] for name in ("round", "against") if request.GET.get(name)}, label
    )
    old, new = (one.number if (one := export.chosen(campaign, n)) else 0 for n in (given.against, given.round))
    data = report.data_of(campaign)
    context = {"campaign": campaign, "data": data, "plan": data.plan, "old": old, "new": new}
    return render(
        request, "campaigns/diff.html", context | {"diff": data.diff_between(data.round(old), data.round(new))}
    )


@require_POST
def branch(request: HttpRequest, campaign_id: str) -> HttpResponse:
    caller = caller_of(request)
    campaign = access.get_campaign(caller, campaign_id)
    projects.require(caller, campaign.session.project, Role.EDITOR)
    with refusal_as_message(request):
        made = proposals.branch(caller, campaign, BranchArguments.parse(form_values(request), label))
        messages.success(request, f"The branch {made.branch} is at {made.commit[:12]}.")
        for warning in made.warnings:
            messages.warning(request, warning)
    return redirect(campaign)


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
    """What is pending, with the pairs so far of the oldest that has begun."""
    attempts = list(campaign.pending().defer("changes"))
    progress = status.pending_of_each(attempts[:MAX_PENDING_SHOWN])
    context: dict[str, object] = {"campaign": campaign, "more_pending": len(attempts[MAX_PENDING_SHOWN:])}
    context["pending"] = [(attempt, progress[attempt.id]) for attempt in attempts[:MAX_PENDING_SHOWN]]
    if attempt := next((one for one in attempts if one.runner), None):
        saved = [blocks.saved(attempt.plan, row) for row in blocks.executions_of(attempt)]
        reading = Reading(attempt.plan, attempt.facts, saved)
        duel, pairs = reading.head_to_head, reading.pairs(Phase.PAIR, concurrent=reading.is_mostly_concurrent)
        context["charted"] = attempt
        context["live_chart"] = charts.samples(campaign.plan, duel or pairs, "Best" if duel else "Baseline")
    return context
