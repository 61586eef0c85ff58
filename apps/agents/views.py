from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods

from apps.accounts.users import caller_of
from apps.agents import access, graph, timeline
from apps.agents.forms import ProfileForm, TaskForm
from apps.agents.lifecycle import create, scheduler, status
from apps.agents.models import Harness, Profile, Task
from apps.agents.setup import profiles
from apps.agents.waking import receipts
from apps.errors import NotFound
from apps.ledger import evidence
from apps.projects.access import get_project, get_session, may
from apps.projects.models import Project, Role
from apps.web.pages import page_of, refusal_as_message

SHOWN = 50


@require_GET
def tasks(request: HttpRequest) -> HttpResponse:
    given = {name: request.GET.get(name) for name in ("session", "state", "group")}
    page = page_of(request, access.find_tasks(caller_of(request), **given).filter(standing=False), SHOWN)
    return render(request, "agents/tasks.html", {"page": page, "states": Task.State.values, **given})


@require_GET
def task(request: HttpRequest, task_id: str) -> HttpResponse:
    caller = caller_of(request)
    task = access.get_task(caller, task_id)
    awaited = receipts.with_received(task.awaited.defer("facts"))
    context = {
        "task": task,
        "report": status.report(task),
        "turn": scheduler.live_turn(task),
        "last_turn": task.turns.last(),
        "awaited": awaited.order_by("received", "-id")[:SHOWN],
        "awaited_count": awaited.count(),
        "left_running": status.left_running(task),
        "timeline": timeline.of(task, request.GET.get("page")),
        "graph": graph.around(task),
        "may_edit": may(caller, task.project, Role.EDITOR),
    }
    return render(request, "agents/task.html", context)


@require_GET
def receipt_evidence(request: HttpRequest, task_id: str, receipt_id: int) -> HttpResponse:
    receipt = access.get_task(caller_of(request), task_id).receipts.filter(pk=receipt_id).first()
    if receipt is None or receipt.evidence_id is None:
        raise NotFound("evidence_not_found", "This Task has no such evidence.")
    return HttpResponse(evidence.read(receipt.evidence_id), content_type="text/plain; charset=utf-8")


@require_http_methods(["GET", "POST"])
def new_task(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = get_session(caller, session_id, Role.EDITOR)
    form = TaskForm(caller, session, request.POST or None)
    if form.is_valid():
        with form.showing_refusals():
            return redirect(create.create_task(caller, session, form.arguments()))
    return render(
        request, "agents/new_task.html", {"session": session, "form": form}, status=400 if form.errors else 200
    )


@require_http_methods(["GET", "POST"])
def new_profile(request: HttpRequest, project_id: str) -> HttpResponse:
    return _profile_page(request, get_project(caller_of(request), project_id, Role.EDITOR), None)


@require_http_methods(["GET", "POST"])
def profile(request: HttpRequest, profile_id: str) -> HttpResponse:
    role = Role.EDITOR if request.method == "POST" else Role.VIEWER
    profile = access.get_profile(caller_of(request), profile_id, role)
    if "delete" in request.POST:
        with refusal_as_message(request):
            profiles.delete_profile(caller_of(request), profile)
        return redirect(profile.project)
    return _profile_page(request, profile.project, profile)


def _profile_page(request: HttpRequest, project: Project, profile: Profile | None) -> HttpResponse:
    caller, form = caller_of(request), ProfileForm(project, profile, request.POST or None)
    if form.is_valid():
        with form.showing_refusals():
            profiles.save_profile(caller, project, form.arguments(), profile)
            return redirect(project)
    context = {
        "project": project,
        "profile": profile,
        "form": form,
        "set_up": Harness.objects.values_list("name", flat=True),
        "may_edit": may(caller, project, Role.EDITOR),
    }
    return render(request, "agents/profile.html", context, status=400 if form.errors else 200)
