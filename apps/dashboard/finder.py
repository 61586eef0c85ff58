"""The header's search: anything that a user may see, by its name or its id."""

from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET

from apps.accounts.users import Caller, caller_of
from apps.agents.access import visible_tasks
from apps.agents.models import Profile
from apps.campaigns.access import visible_campaigns
from apps.campaigns.models import Attempt
from apps.experiments.access import visible_experiments
from apps.knowledge.models import Document
from apps.methods.access import visible_scopes
from apps.projects.access import visible_projects, visible_sessions
from apps.runners.access import hosts
from apps.schemas import storable
from apps.sweeps.access import find_sweeps

SHOWN = 20  # of each kind
MAX_CHARACTERS = 200


class Kind(NamedTuple):
    title: str
    rows: QuerySet[Any]
    name: str  # the field that holds it
    project: str = ""  # the lookup that leads to its Project


@require_GET
def page(request: HttpRequest) -> HttpResponse:
    caller, sought = caller_of(request), storable(request.GET.get("q", "")).strip()[:MAX_CHARACTERS]
    if attempt := Attempt.objects.filter(pk=sought, campaign__in=visible_campaigns(caller)).first():
        return redirect(f"{attempt.campaign.get_absolute_url()}#{attempt.id}")
    found = []
    for kind in _kinds(caller) if sought else []:
        if row := kind.rows.filter(pk=sought).first():
            return redirect(_address(row))
        if rows := _matching(kind, sought):
            found.append((kind.title, [(row, _address(row)) for row in rows[:SHOWN]], len(rows) > SHOWN))
    return render(request, "dashboard/found.html", {"sought": sought, "found": found, "shown": SHOWN})


def _kinds(caller: Caller) -> list[Kind]:
    projects = visible_projects(caller)
    return [
        Kind("Projects", projects, "name"),
        Kind("Sessions", visible_sessions(caller), "title", "project"),
        Kind("Campaigns and comparisons", visible_campaigns(caller), "name", "session__project"),
        Kind("Tasks", visible_tasks(caller).filter(standing=False), "title", "project"),
        Kind("Sweeps", find_sweeps(caller), "group", "project"),
        Kind("Experiments", visible_experiments(caller), "title", "session__project"),
        Kind("Scopes", visible_scopes(caller), "name", "session__project"),
        Kind("Agents", Profile.objects.filter(project__in=projects), "name", "project"),
        Kind("Documents", Document.objects.filter(shelf__in=projects.values("pk"), current=True), "name"),
        Kind("Machines", hosts(), "name"),
    ]


def _address(row: Any) -> str:
    return reverse("document", args=[row.shelf, row.pk]) if isinstance(row, Document) else str(row.get_absolute_url())


def _matching(kind: Kind, sought: str) -> list[Any]:
    """The rows whose name has every word, or whose id begins so. One more than is shown tells that there are more."""
    has_words = Q(*((f"{kind.name}__icontains", word) for word in sought.split()))
    rows = kind.rows.filter((has_words | Q(pk__startswith=sought)) if "_" in sought else has_words)
    rows = rows.prefetch_related(None).annotate(found_name=F(kind.name))
    return list((rows.annotate(project_name=F(f"{kind.project}__name")) if kind.project else rows)[: SHOWN + 1])
