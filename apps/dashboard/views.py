"""The pages that look across apps: the overview, a Project and a Session."""

from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError
from django.db.models import Count, Max, Prefetch, Q, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST, require_safe

from apps.accounts.users import Caller, caller_of
from apps.agents import graph, preference_forms
from apps.agents.access import visible_tasks
from apps.agents.models import Task
from apps.campaigns import status
from apps.campaigns.access import find_campaigns, find_runs, visible_campaigns
from apps.campaigns.models import Attempt
from apps.campaigns.schemas import Pending
from apps.dashboard import attention
from apps.experiments.access import find_experiments, visible_experiments
from apps.experiments.accounting import policy
from apps.experiments.models import Experiment
from apps.experiments.platforms import registry
from apps.experiments.rules.outcome import LIVE
from apps.ledger import pubsub
from apps.ledger.models import Event
from apps.projects import access, organise, runner_views, selection
from apps.projects.models import Project, Role, Session, Webhook
from apps.runners import access as catalog
from apps.runners.running import supervisor
from apps.sweeps.access import find_sweeps
from apps.web.pages import page_of
from apps.web.regions import deferred, each_deferred

SHOWN = 20
FEW = 8
RECENT = 2000  # experiments, among which a page looks for groups
FIRST_PAGES = {
    "files": "session-files",
    "experiment": "new-experiment",
    "sweep": "new-sweep",
    "task": "new-task",
    "optimize": "optimize",
}
ROUTINE = (
    r"^(execution\.|sync\.started|turn\.|notification\.|scope\.(written|job_succeeded)"
    r"|experiment\.(queued|running)|task\.(finish_refused|queued|running|received|result_ready))"
)


@require_GET
def overview(request: HttpRequest) -> HttpResponse:
    caller = caller_of(request)
    tasks = deferred(lambda: visible_tasks(caller).filter(standing=False))
    experiments = deferred(visible_experiments, caller)
    page = deferred(lambda: page_of(request, find_campaigns(caller).filter(session__archived=False), SHOWN))
    has_sweeps = deferred(lambda: find_sweeps(caller).exists())
    projects = deferred(lambda: access.visible_projects(caller).annotate(session_count=Count("sessions")))
    context = each_deferred(
        attention=lambda: attention.items(caller),
        working=lambda: tasks().filter(state=Task.State.RUNNING, profile__isnull=False)[:FEW],
        experiments=lambda: _newest(experiments().filter(status__in=LIVE)),
        experiment_count=lambda: experiments().filter(status__in=LIVE).count(),
        recent=lambda: _newest(experiments().filter(session__archived=False)),
        asleep_count=lambda: tasks().filter(state=Task.State.WAITING, retry_at=None).count(),
        tasks=lambda: tasks().filter(session__archived=False)[:FEW],
        running=lambda: _running_attempts(caller),
        page=page,
        has_sweeps=has_sweeps,
        is_new=lambda: page().paginator.count + has_sweeps() < 2,
        projects=lambda: projects().order_by("archived", "name", "id"),
        supervised=supervisor.is_running,
    )
    return render(request, "dashboard/overview.html", context)


@require_GET
def project(request: HttpRequest, project_id: str) -> HttpResponse:
    caller = caller_of(request)
    project = access.get_project(caller, project_id)
    context = {
        "project": project,
        "sessions": deferred(_sessions_of, project),
        "page": deferred(lambda: page_of(request, find_campaigns(caller).filter(session__project=project), SHOWN)),
        **_work(caller, project=project.id),
        "profiles": project.profiles.all(),
        "dialog": deferred(preference_forms.dialog, project),
        "choice": deferred(runner_views.choice, caller, project),
        "policy": deferred(policy.describe, project),
        "platforms": list(registry.installed()),
        "webhook": deferred(Webhook.objects.filter(project=project).first),
        "members": project.memberships.select_related("user"),
        "events": Event.objects.filter(stream=project.id).exclude(kind__regex=ROUTINE).order_by("-id")[:10],
        "roles": Role.values,
        "may_edit": deferred(access.may, caller, project, Role.EDITOR),
        "may_own": deferred(access.may, caller, project, Role.OWNER),
    }
    return render(request, "dashboard/project.html", context)


@require_GET
def session(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = access.get_session(caller, session_id)
    context = {
        "session": session,
        "project": session.project,
        "page": deferred(page_of, request, find_campaigns(caller, session.id), SHOWN),
        "runs": find_runs(caller, session.id)[:FEW],
        **_work(caller, session=session.id),
        "dialog": deferred(preference_forms.dialog, session.project, session),
        "choice": deferred(runner_views.choice, caller, session),
        "runners": deferred(lambda: [(host, catalog.may_use(caller, host)) for host in selection.effective(session)]),
        "graph": deferred(graph.of, session.tasks.all()),
        "may_edit": access.may(caller, session.project, Role.EDITOR),
    }
    return render(request, "dashboard/session.html", context)


@require_POST
def start_in_default_session(request: HttpRequest) -> HttpResponse:
    session = organise.session_for_work(caller_of(request), None)
    return redirect(FIRST_PAGES.get(request.POST.get("go", ""), "new-campaign"), session.id)


@login_not_required
@require_safe
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        parts = {"database": True, "supervisor": supervisor.is_running()}
    except DatabaseError:
        parts = {"database": False, "supervisor": False}
    parts["redis"] = pubsub.redis_is_listening()
    return JsonResponse({"ok": all(parts.values()), **parts}, status=200 if all(parts.values()) else 503)


def _running_attempts(caller: Caller) -> list[tuple[Attempt, Pending]]:
    pending = Attempt.objects.filter(due_at__isnull=False, campaign__in=visible_campaigns(caller))
    running = list(pending.select_related("campaign")[:SHOWN])
    return list(zip(running, status.pending_of_each(running).values(), strict=True))


def _sessions_of(project: Project) -> QuerySet[Session]:
    sessions = project.sessions.annotate(campaign_count=Count("campaigns", filter=Q(campaigns__one_off=False)))
    return sessions.order_by("archived", "-created_at")


def _work(caller: Caller, **within: str) -> dict[str, Any]:
    experiments = deferred(lambda: find_experiments(caller, **within))
    return each_deferred(
        tasks=lambda: visible_tasks(caller).filter(standing=False, **within)[:FEW],
        experiments=lambda: _newest(experiments()),
        groups=lambda: _recent_groups(experiments()),
    )


def _newest(experiments: QuerySet[Experiment]) -> QuerySet[Experiment]:
    """A few, with only what a list shows of their Tasks."""
    tasks = Task.objects.only("title", "project", "standing").order_by()
    return experiments.prefetch_related(None).prefetch_related(Prefetch("task", tasks))[:FEW]


def _recent_groups(experiments: QuerySet[Experiment]) -> list[Any]:
    recent = [group for group in dict.fromkeys(experiments.values_list("group", flat=True)[:RECENT]) if group][:FEW]
    if not recent:
        return []
    groups = experiments.filter(group__in=recent).values("group").annotate(count=Count("id"), last=Max("created_at"))
    return list(groups.order_by("-last"))
