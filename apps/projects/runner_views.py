"""The Runners section of the settings dialog, and a Session's files."""

from pathlib import PurePosixPath
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from apps.accounts.users import Caller, caller_of
from apps.errors import Refusal
from apps.projects import access, selection
from apps.projects.arguments import SyncArguments
from apps.projects.models import Project, Role, Session, Sync
from apps.projects.storage import sync, uploads
from apps.runners import access as catalog
from apps.runners.models import Host

SYNCS_SHOWN = 10
FILES_SHOWN = 100


def choice(caller: Caller, owner: Project | Session, error: str = "") -> dict[str, Any]:
    """The context of projects/runner_choice.html."""

    def obstacle(host: Host) -> str:
        if not catalog.may_use(caller, host):
            return "named users only"
        return "" if host.available else host.get_state_display().lower()

    chosen = selection.chosen(owner)
    return {
        "options": [(host, host in chosen, obstacle(host)) for host in catalog.hosts()],
        "url": reverse(f"choose-{owner._meta.model_name}-runners", args=[owner.id]),
        "error": error,
    }


@require_POST
def choose(request: HttpRequest, project_id: str = "", session_id: str = "") -> HttpResponse:
    """Toggle one machine. Only that switch is read, so that a stale page undoes nobody's change."""
    caller, toggled, error = caller_of(request), request.GET.get("toggle", ""), ""
    session = access.get_session(caller, session_id, Role.EDITOR) if session_id else None
    owner = session or access.get_project(caller, project_id, Role.EDITOR)
    try:
        if session and toggled == "inherit":
            selection.follow_project(caller, session, "on-inherit" in request.POST)
        else:
            selection.toggle(caller, owner, toggled, f"on-{toggled}" in request.POST)
    except Refusal as refusal:
        error = refusal.message
    owner.refresh_from_db()
    context = {"choice": choice(caller, owner, error), "session": session, "may_edit": True}
    return render(request, "projects/runner_choice.html", context)


@require_http_methods(["GET", "POST"])
def files(request: HttpRequest, session_id: str) -> HttpResponse:
    caller, status = caller_of(request), 200
    session = access.get_session(caller, session_id)
    if request.method == "POST":
        try:
            _begin(request, caller, session)
            return redirect(request.get_full_path())
        except Refusal as refusal:
            messages.error(request, refusal.message)
            status = refusal.http_status
    folder = PurePosixPath(request.GET.get("folder", ""))
    name = Host.objects.filter(pk=OuterRef("runner")).values("name")
    context = {
        "session": session,
        "hosts": selection.effective(session),
        "syncs": session.syncs.annotate(runner_name=Coalesce(Subquery(name), "runner"))[:SYNCS_SHOWN],
        "trail": [(path.name, str(path)) for path in (*reversed(folder.parents), folder) if path.name],
        "page": Paginator(uploads.entries(session, str(folder)), FILES_SHOWN).get_page(request.GET.get("page")),
        "typed": request.POST,
        "may_edit": access.may(caller, session.project, Role.EDITOR) and not session.archived,
    }
    return render(request, "projects/files.html", context, status=status)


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
