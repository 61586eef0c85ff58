import shlex
from pathlib import Path
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from apps.accounts import masking
from apps.accounts.users import caller_of
from apps.agents.waking import receipts
from apps.errors import Invalid, NotFound, Refusal
from apps.experiments import access, run_views, search
from apps.experiments.accounting import policy, usage
from apps.experiments.arguments import PolicyArguments, UsageArguments
from apps.experiments.curves import figures, series
from apps.experiments.forms import ExperimentForm
from apps.experiments.lifecycle import by_hand, handles, settle
from apps.experiments.models import Experiment, Feed, Resource
from apps.experiments.rules.outcome import Status
from apps.experiments.rules.query import EXAMPLE, Query
from apps.ledger import evidence
from apps.ledger.models import Event
from apps.projects.access import get_project, get_session
from apps.projects.models import Role
from apps.runners.models import Revision
from apps.web.pages import form_values, page_of, refusal_as_message
from apps.web.regions import deferred

SHOWN = 50
CHARTS = 12  # on one page


@require_GET
def experiments(request: HttpRequest) -> HttpResponse:
    given = {name: request.GET.get(name) for name in access.FILTERS}
    context: dict[str, Any] = {"statuses": list(Status), "given": given, "example": EXAMPLE}
    try:
        query = Query.parse(request.GET.get("where", ""), request.GET.get("sort", ""))
        page = page_of(request, search.run(access.find_experiments(caller_of(request), **given), query), SHOWN)
    except Invalid as refusal:
        return render(request, "experiments/experiments.html", context | {"refusal": refusal}, status=400)
    ascending = None if query.descending else query.order
    context["page"] = page
    context["headers"] = [(key, f"-{key}" if key == ascending else str(key), key == query.order) for key in query.keys]
    context["rows"] = [(row, [key.of(vars(row)) for key in query.keys]) for row in page]
    return render(request, "experiments/experiments.html", context | {"descending": query.descending})


@require_GET
def experiment(request: HttpRequest, experiment_id: str) -> HttpResponse:
    caller = caller_of(request)
    experiment = access.get_experiment(caller, experiment_id)
    if (tab := request.GET.get("tab")) in run_views.TABS:
        return run_views.tab(request, experiment, tab)
    resource, task = experiment.resource, experiment.task
    curves = page_of(request, series.listed(experiment), CHARTS)
    context = run_views.frame(request, experiment) | {
        "original": Experiment.objects.filter(pk=(experiment.provenance or {}).get("rerun_of")).only("title").first(),
        "awaited": task.awaited.defer("facts").get(target_id=experiment.id),
        "page": curves,
        "charts": figures.of_run(list(curves)),
        "feed": Feed.objects.defer("log_rest").filter(pk=resource.pk).first(),
        "command": deferred(lambda: masking.for_project(resource.project_id).text(shlex.join(resource.args or []))),
        "directory": deferred(_directory, resource),
        "files_at": str(Path(resource.task.directory, resource.folder)),
        "revision": deferred(Revision.objects.filter(pk=resource.environment).first),
        "cheap_log": (cheap := settle.has_cheap_log(resource)),
        "log": settle.log_tail(resource, settle.LONG_TAIL) if cheap else _log_at_ending(experiment),
        "events": deferred(lambda: Event.objects.filter(subject=experiment.id).order_by("-id")[:SHOWN][::-1]),
        "receipts": deferred(lambda: receipts.listed(task.receipts.filter(results__target_id=experiment.id))[:SHOWN]),
    }
    return render(request, "experiments/experiment.html", context)


@require_http_methods(["GET", "POST"])
def new_experiment(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = get_session(caller, session_id, Role.EDITOR)
    form = ExperimentForm(request.POST or None, caller, session)
    form.initial = {**form.initial, **{name: request.GET.get(name) for name in ("args", "directory")}}
    if form.is_valid():
        with form.showing_refusals():
            return redirect(by_hand.submit_by_hand(caller, form.arguments()))
    context = {"session": session, "form": form}
    return render(request, "experiments/new.html", context, status=400 if form.errors else 200)


@require_GET
def log(request: HttpRequest, experiment_id: str) -> HttpResponse:
    resource = access.get_experiment(caller_of(request), experiment_id).resource
    text = settle.log_tail(resource, settle.LONG_TAIL) or "The platform gave no log."
    return HttpResponse(text, content_type="text/plain; charset=utf-8")


@require_GET
def answer(request: HttpRequest, experiment_id: str, event_id: int) -> HttpResponse:
    """The platform's raw answer behind a change of status."""
    experiment = access.get_experiment(caller_of(request), experiment_id)
    event = Event.objects.filter(subject=experiment.id, pk=event_id).first()
    if event is None or not event.data.get("evidence"):
        raise NotFound("evidence_not_found", "This experiment has no such evidence.")
    return HttpResponse(evidence.read(event.data["evidence"]), content_type="text/plain; charset=utf-8")


@require_GET
def project_usage(request: HttpRequest, project_id: str) -> HttpResponse:
    project, asked = get_project(caller_of(request), project_id), request.GET.get("days", "30")
    summary = usage.Summary.of(project.id, None if asked == "all" else UsageArguments.parse({"days": asked}).days)
    largest = usage.largest(project.id, summary.days)
    first = Experiment.objects.filter(resource__in=[use.id for use in largest]).only("resource", "title")
    pages = {experiment.resource_id: experiment for experiment in first}  # the oldest of each, which created it
    context = {
        "project": project,
        "summary": summary,
        "periods": [7, 30, 90, 365],
        "policy": policy.describe(project),
        "figures": {"GPU": summary.figure("gpu_hours", "accent"), "CPU": summary.figure("cpu_hours", "pass")},
        "parts": {"Platform": summary.by_platform, "User": summary.by_user},
        "largest": [(use, pages.get(use.id)) for use in largest],
    }
    return render(request, "experiments/usage.html", context)


@require_POST
def set_policy(request: HttpRequest, project_id: str) -> HttpResponse:
    project = get_project(caller_of(request), project_id, Role.OWNER)
    with refusal_as_message(request):
        arguments = PolicyArguments.parse({"gpu_hours_cap": None, **form_values(request)})
        policy.change(caller_of(request), project, arguments)
    return redirect(project)


def _log_at_ending(experiment: Experiment) -> str:
    return str((experiment.task.awaited.get(target_id=experiment.id).facts or {}).get("log_tail", ""))


def _directory(resource: Resource) -> str:
    try:
        return handles.working_folder(resource)
    except Refusal:  # its machine has left the catalog
        return resource.task.directory
