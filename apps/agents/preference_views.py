"""Saves the settings dialog's draft. The dialog itself comes with the Project's or the Session's page."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from apps.accounts.users import caller_of
from apps.agents import preference_forms
from apps.agents.setup import preferences
from apps.errors import Refusal
from apps.projects.access import get_project, get_session
from apps.projects.models import Role


@require_POST
def save(request: HttpRequest, project_id: str = "", session_id: str = "") -> HttpResponse:
    """Save the draft. A refusal is only JSON: the browser keeps the draft, and credentials are never sent back."""
    caller = caller_of(request)
    try:
        session = get_session(caller, session_id, Role.EDITOR) if session_id else None
        project = session.project if session else get_project(caller, project_id, Role.EDITOR)
        preferences.change(caller, project, session, preference_forms.arguments(request.POST, inherits=bool(session)))
    except Refusal as refusal:
        return JsonResponse(refusal.document(), status=refusal.http_status)
    context = {"session": session, "dialog": preference_forms.dialog(project, session), "may_edit": True}
    return render(request, "agents/settings/draft.html", context)
