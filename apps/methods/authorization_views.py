"""The page on which a person reads a request for authorisation, and decides."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.users import caller_of
from apps.methods import access, authorizations, backend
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
def ask_again(request: HttpRequest, authorization_id: str) -> HttpResponse:
    caller = caller_of(request)
    return redirect(authorizations.ask_again(caller, access.get_authorization(caller, authorization_id)))
