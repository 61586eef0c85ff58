"""A group's page, which is also the page of the sweep that fills the group, and the form that starts a sweep."""

from collections import Counter
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods

from apps.accounts.users import caller_of
from apps.agents.rules.conditions import usual_goal
from apps.experiments.access import get_group
from apps.experiments.accounting import failures
from apps.experiments.accounting.groups import Group, name_of
from apps.experiments.curves import figures, series
from apps.experiments.models import Artifacts, Experiment
from apps.experiments.rules.outcome import Status
from apps.projects.access import get_project, get_session, may
from apps.projects.models import Project, Role
from apps.sweeps import access, parallel_coordinates
from apps.sweeps.forms import SweepForm
from apps.sweeps.lifecycle import start, status
from apps.sweeps.models import Sweep
from apps.sweeps.rules import space
from apps.web.pages import page_of

SHOWN = 200  # rows on one page
UNSUCCESSFUL = (Status.FAILED, Status.REJECTED, Status.ABANDONED)


@require_GET
def group(request: HttpRequest, project_id: str) -> HttpResponse:
    project, name = get_project(caller_of(request), project_id), request.GET.get("group", "")
    found = access.find_sweeps(caller_of(request), project=project.id, group=name).first() if name else None
    return _group_page(request, project, name, found)


@require_GET
def sweep(request: HttpRequest, sweep_id: str) -> HttpResponse:
    found = access.get_sweep(caller_of(request), sweep_id)
    return _group_page(request, found.project, found.group, found)


@require_http_methods(["GET", "POST"])
def new_sweep(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = get_session(caller, session_id, Role.EDITOR)
    form = SweepForm(request.POST or None, caller, session)
    if form.is_valid():
        with form.showing_refusals():
            return redirect(start.start_by_hand(caller, form.sweep_arguments()))
    return render(request, "sweeps/new.html", {"session": session, "form": form}, status=400 if form.errors else 200)


def _group_page(request: HttpRequest, project: Project, name: str, sweep: Sweep | None) -> HttpResponse:
    group = get_group(caller_of(request), project, name, may_be_empty=sweep is not None)
    report = status.report(sweep) if sweep else None
    trials = {trial.experiment_id: trial for trial in report.trials} if report else {}
    status.show_as_trials(group, project.id, name)
    best_id = report.best.experiment_id if report and report.best else None
    charts = _charts(request, group, sweep, best_id)
    if sweep:
        group.lead_with(f"metrics.{sweep.metric}")
    if report and "sort" not in request.GET:
        rank = {experiment_id: index for index, experiment_id in enumerate(trials)}
        group.rows.sort(key=lambda row: rank.get(row.id, len(rank)))
    group.sort(order := request.GET.get("sort", ""))
    page = page_of(request, group.rows, SHOWN)
    why = failures.reasons([row for row in page if row.status in UNSUCCESSFUL and row.id not in trials])
    why |= {row.id: trials[row.id].problem or "" for row in page if row.id in trials and row.status in UNSUCCESSFUL}
    context = {
        "project": project,
        "name": name,
        "keeps_files": best_id and Artifacts.objects.filter(pk=best_id).exists(),
        "group": group,
        "counts": Counter(row.status for row in group.rows).most_common(),
        "headers": [(column, f"-{column.key}" if order == column.key else column.key) for column in group.columns],
        "order": order,
        "page": page,
        "rows": [
            {
                "run": row,
                "name": name_of(row),
                "cells": [column.of(row) for column in group.columns[2:]],
                "trial": trials.get(row.id),
                "why": why.get(row.id) or ("" if row.has_ended or row.id in trials else row.problem),
            }
            for row in page
        ],
        "is_growing": any(row.status == Status.RUNNING for row in group.rows),
        "best_id": best_id,
        **charts,
    }
    if sweep and report:
        context |= {
            "sweep": sweep,
            "report": report,
            "ended_count": sum(trial.status in status.RANKS for trial in report.trials),
            "unsent": [trial for trial in report.trials if trial.problem and not trial.experiment_id],
            "space": list(space.parse(sweep.space).items()),
            "may_edit": may(caller_of(request), project, Role.EDITOR),
        }
    return render(request, "sweeps/group.html", context)


def _charts(request: HttpRequest, group: Group, sweep: Sweep | None, best_id: str | None) -> dict[str, Any]:
    metric = sweep.metric if sweep else next((one.name for one in group.metrics if usual_goal(one.name)), None)
    overlaid = _overlaid(group, best_id)
    names = series.names_in(overlaid)
    curve = next((name for name in (request.GET.get("curve"), metric, *names) if name in names), None)
    charts: dict[str, Any] = {"curves": names, "curve": curve, "overlaid": len(overlaid)}
    if curve is not None:
        charts["overlay"] = figures.of_group(overlaid, curve, best_id)
    if axes := group.axes(request.GET.get("x"), request.GET.get("y", f"metrics.{metric}")):
        goal = sweep.goal if sweep and axes[1].name == sweep.metric else usual_goal(axes[1].name)
        parallel = parallel_coordinates.figure(group, axes[1], goal)
        charts |= {"axes": axes, "figure": group.figure(*axes), "parallel": parallel, "goal": goal}
    return charts


def _overlaid(group: Group, best_id: str | None) -> list[Experiment]:
    """The newest runs, and the best one however old it is."""
    older, newest = group.rows[: -figures.MAX_RUNS], group.rows[-figures.MAX_RUNS :]
    return [*(row for row in older if row.id == best_id), *newest]
