"""A folder of a Session's workspace, with the forms that bring files into it."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST

from apps.accounts.users import Caller, caller_of
from apps.errors import Refusal
from apps.experiments import cloning
from apps.experiments.schemas import CommandRecord
from apps.projects import access, selection
from apps.projects.arguments import CloneArguments, SyncArguments
from apps.projects.files import browsing, bundles
from apps.projects.models import Role, Session, Sync
from apps.projects.storage import sync
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners.models import LOCAL, Host
from apps.web.forms import label
from apps.web.pages import form_values, page_of, refusal_as_message

SYNCS_SHOWN = 10
CLONES_SHOWN = 3  # of the last day
CLONE_OUTPUT = 1000  # characters
FILES_SHOWN = 100


@require_http_methods(["GET", "POST"])
def page(request: HttpRequest, session_id: str) -> HttpResponse:
    caller, status = caller_of(request), 200
    session = access.get_session(caller, session_id)
    if request.method == "POST":
        try:
            _begin(request, caller, session)
            return redirect(request.get_full_path())
        except Refusal as refusal:
            messages.error(request, refusal.message)
            status = refusal.http_status
    name = Host.objects.filter(pk=OuterRef("runner")).values("name")
    clones = cloning.in_session(caller, session).filter(created_at__gt=timezone.now() - timedelta(days=1))
    context: dict[str, Any] = {
        "session": session,
        "hosts": selection.usable(caller, session),
        "syncs": session.syncs.annotate(runner_name=Coalesce(Subquery(name), "runner"))[:SYNCS_SHOWN],
        "clones": [CommandRecord.of(row, CLONE_OUTPUT) for row in clones[:CLONES_SHOWN]],
        **_folder(request, caller, session),
        "limits": bundles.LIMITS,
        "typed": request.POST,
        "may_edit": access.may(caller, session.project, Role.EDITOR) and not session.archived,
    }
    status = context["problem"].http_status if "problem" in context else status
    return render(request, "projects/files.html", context, status=status)


@require_POST
def clone(request: HttpRequest, session_id: str) -> HttpResponse:
    caller = caller_of(request)
    session = access.get_session(caller, session_id, Role.EDITOR)
    with refusal_as_message(request):
        cloning.clone(caller, session, CloneArguments.parse(form_values(request), label), wait_seconds=2)
    return redirect(browsing.url("session-files", session.id, folder=request.POST.get("folder", "")))


def _folder(request: HttpRequest, caller: Caller, session: Session) -> dict[str, Any]:
    """A folder that cannot be listed is explained in the page, so that its forms stay."""
    runner, named = request.GET.get("runner") or LOCAL, request.GET.get("folder") or "."
    folder = named if named == "." else relative_path(named)
    context: dict[str, Any] = {"runner": runner, "folder": folder, "trail": browsing.trail(session, runner, folder)}
    try:
        context["page"] = page_of(request, browsing.Workspace(caller, session, runner).entries(folder), FILES_SHOWN)
    except Refusal as refusal:
        if refusal.code != "file_not_found" or folder != ".":  # a machine has no workspace until it is used
            context["problem"] = refusal
    return context


def _begin(request: HttpRequest, caller: Caller, session: Session) -> None:
    access.require(caller, session.project, Role.EDITOR)
    form = request.POST
    given = {
        "runner": form.get("runner"),
        "paths": [form.get("path", "").strip() or "."],
        "overwrite": "overwrite" in form,
    }
    direction = Sync.Direction.PULL if form.get("direction") == "pull" else Sync.Direction.PUSH
    sync.outcome(sync.begin(caller, session, direction, SyncArguments.parse(given)), 2)
