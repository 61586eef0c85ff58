"""The page on which a person reads what is asked, and decides."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.users import caller_of
from apps.doors.pages import form_values, refusal_as_message
from apps.methods import access, authorizations, backend
from apps.methods.arguments import GrantArguments, RefuseArguments
from apps.projects import access as projects
from apps.projects.models import Role


@require_GET
def page(request: HttpRequest, authorization_id: str) -> HttpResponse:
    found = access.get_authorization(caller_of(request), authorization_id)
    method = backend.of(found.scope)
    context = {
        **method.dossier(found),
        "authorization": found,
        "scope": found.scope,
        "part": method.dossier_template,
        "may_edit": projects.may(caller_of(request), found.scope.session.project, Role.EDITOR),
    }
    return render(request, "methods/authorization.html", context)


@require_POST
def grant(request: HttpRequest, authorization_id: str) -> HttpResponse:
    found = access.get_authorization(caller_of(request), authorization_id, Role.EDITOR)
    with refusal_as_message(request):
        authorizations.grant(caller_of(request), found, GrantArguments.parse(form_values(request), str.capitalize))
    return redirect(found)


@require_POST
def refuse(request: HttpRequest, authorization_id: str) -> HttpResponse:
    found = access.get_authorization(caller_of(request), authorization_id, Role.EDITOR)
    with refusal_as_message(request):
        given = RefuseArguments.parse({"reason": request.POST.get("reason", "")}, str.capitalize)
        authorizations.refuse(caller_of(request), found, given)
    return redirect(found)


@require_POST
def ask_again(request: HttpRequest, authorization_id: str) -> HttpResponse:
    return redirect(
        authorizations.ask_again(caller_of(request), access.get_authorization(caller_of(request), authorization_id))
    )
