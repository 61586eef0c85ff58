"""The Runners section of the settings dialog."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.accounts.users import Caller, caller_of
from apps.errors import Refusal
from apps.projects import access, selection
from apps.projects.models import Project, Role, Session
from apps.runners import access as catalog
from apps.runners.models import Host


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
