"""The tabs of one run's page besides its overview, and the form that runs it again."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from apps.accounts.users import caller_of
from apps.errors import Invalid, NotFound
from apps.experiments import access
from apps.experiments.arguments import LogArguments
from apps.experiments.artifacts import reading as artifacts
from apps.experiments.forms import RerunForm
from apps.experiments.lifecycle import rerun, stop
from apps.experiments.logs import reading as logs
from apps.experiments.models import Artifacts, Experiment
from apps.experiments.provenance import code, reading, start_check
from apps.experiments.rules.outcome import ENDED
from apps.ledger import evidence
from apps.projects.access import may, require
from apps.projects.models import Role
from apps.projects.storage.snapshot import Entry
from apps.runners import transport
from apps.web.pages import page_of

ROWS = 100  # of a list of files
LOG_LINES, LOG_CHARACTERS = 1000, 2**18
SHOWN_BYTES, DIFF_LINES = 2**18, 3000
PICTURES, MAX_PICTURES, PICTURE_BYTES = (".png", ".jpg", ".jpeg", ".gif", ".webp"), 12, 2**22

Context = dict[str, Any]


def frame(request: HttpRequest, experiment: Experiment) -> Context:
    """What every tab shows above its own part."""
    resource = experiment.resource
    return {
        "experiment": experiment,
        "resource": resource,
        "task": experiment.task,
        "recipe": reading.recipe_of(experiment),
        "code_changed": "" if experiment.has_ended else start_check.warning(experiment),
        "kept": Artifacts.objects.filter(pk=experiment.pk).first(),
        "absence": transport.absence(resource.account.name),
        "stoppable": resource.status not in ENDED,
        "may_abandon": stop.is_unknown(experiment),
        "may_edit": may(caller_of(request), experiment.task.project, Role.EDITOR),
    }


def tab(request: HttpRequest, experiment: Experiment, name: str) -> HttpResponse:
    context = frame(request, experiment) | {"tab": name} | TABS[name](request, experiment)
    return render(request, f"experiments/run/{name}.html", context, status=400 if "refusal" in context else 200)


@require_http_methods(["GET", "POST"])
def run_again(request: HttpRequest, experiment_id: str) -> HttpResponse:
    caller = caller_of(request)
    experiment = access.get_experiment(caller, experiment_id)
    require(caller, experiment.task.project, Role.EDITOR)
    reading.require_code(experiment)
    form = RerunForm(request.POST or None, experiment)
    if form.is_valid():
        with form.showing_refusals():
            return redirect(rerun.rerun(caller, experiment, form.arguments()))
    context = frame(request, experiment) | {"form": form}
    return render(request, "experiments/run/rerun.html", context, status=400 if form.errors else 200)


def _log(request: HttpRequest, experiment: Experiment) -> Context:
    grep = request.GET.get("grep") or None
    given = {"start": request.GET.get("start") or (1 if grep else -LOG_LINES), "lines": LOG_LINES, "grep": grep}
    try:
        asked = LogArguments.parse(given, {"grep": "The pattern", "start": "The first line"}.__getitem__)
        found = logs.read(experiment, asked, LOG_CHARACTERS, 0)
    except Invalid as refusal:
        return {"grep": grep, "refusal": refusal}
    first = asked.start if asked.start > 0 else max(1, found.total_lines + asked.start + 1)
    return {
        "grep": grep,
        "found": found,
        "first": first,
        "earlier": max(1, first - LOG_LINES),
        "at_end": asked.start < 0,
    }


def _artifacts(request: HttpRequest, experiment: Experiment) -> Context:
    listing = artifacts.listing(experiment)
    page = page_of(request, listing.files, ROWS)
    pictures = [file for file in page if file.path.lower().endswith(PICTURES) and file.size <= PICTURE_BYTES]
    context = {"listing": listing, "page": page, "pictures": pictures[:MAX_PICTURES]}
    return context | (_opened(path, artifacts.entry(experiment, path)) if (path := request.GET.get("file")) else {})


def _code(request: HttpRequest, experiment: Experiment) -> Context:
    if not (recipe := reading.recipe_of(experiment)):
        return {"why": reading.NOT_RECORDED}
    files = code.recorded(experiment)
    context = {
        "page": page_of(request, sorted(files.items()), ROWS),
        "packages": reading.packages_of(recipe),
        **_diff(
            evidence.read(recipe.diff).decode(errors="replace") if recipe.diff and len(files) == recipe.files else ""
        ),
    }
    return context | (_opened(path, reading.code_file(experiment, path)) if (path := request.GET.get("file")) else {})


def _compare(request: HttpRequest, experiment: Experiment) -> Context:
    caller, among = (
        caller_of(request),
        {"group": experiment.group} if experiment.group else {"task": experiment.task_id},
    )
    rows = access.find_experiments(caller, project=experiment.task.project_id, **among).exclude(pk=experiment.pk)
    others = dict(rows.prefetch_related(None).values_list("id", "title")[:ROWS])
    wanted = request.GET.get("other") or (experiment.provenance or {}).get("rerun_of") or next(iter(others), None)
    if not wanted:
        return {}
    try:
        other = access.get_experiment(caller, wanted)
    except NotFound as refusal:
        return {"others": others, "refusal": refusal}
    found = reading.compare(other, experiment)
    names = sorted({*other.metrics, *experiment.metrics})
    metrics = [(name, other.metrics.get(name), experiment.metrics.get(name)) for name in names]
    shown = {"others": {other.id: other.title} | others, "other": other, "found": found, "metrics": metrics}
    return shown | _diff(found.diff)


def _diff(text: str) -> Context:
    lines = [line[:2000] for line in text.splitlines() if not line.startswith(("diff --git ", "index "))]
    return {"diff": lines[:DIFF_LINES], "more_lines": max(0, len(lines) - DIFF_LINES)}


def _opened(path: str, entry: Entry) -> Context:
    content = evidence.read(entry.sha256) if entry.size <= SHOWN_BYTES else None
    text = None if content is None or b"\0" in content else content.decode(errors="replace")
    return {"opened": path, "text": text}


TABS: dict[str, Callable[[HttpRequest, Experiment], Context]] = {
    "log": _log,
    "artifacts": _artifacts,
    "code": _code,
    "compare": _compare,
}
