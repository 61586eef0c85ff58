import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.users import caller_of
from apps.ledger import evidence
from apps.methods import access, backend, scopes
from apps.methods.arguments import CreateArguments
from apps.methods.contract import METHODS
from apps.methods.schemas import Issued
from apps.projects import access as projects
from apps.projects.models import Role
from apps.web.pages import form_values, page_of, refusal_as_message, render_secret

SHOWN = 20
SHOWN_BYTES = 200_000


@require_GET
def scope_list(request: HttpRequest) -> HttpResponse:
    page = page_of(request, access.visible_scopes(caller_of(request)), SHOWN)
    return render(request, "methods/scopes.html", {"page": page, "methods": METHODS.values()})


@require_POST
def create(request: HttpRequest) -> HttpResponse:
    with refusal_as_message(request):
        values = form_values(request)
        given = CreateArguments.parse(
            values | {"example": "config" not in values}, lambda name: name.replace("_", " ").capitalize()
        )
        return _show_tokens(request, scopes.create(caller_of(request), given))
    return redirect("scopes")


@require_POST
def renew_tokens(request: HttpRequest, scope_id: str) -> HttpResponse:
    scope = access.get_scope(caller_of(request), scope_id)
    with refusal_as_message(request):
        shared = scope.tokens.filter(actor="", revoked_at=None).exists()
        return _show_tokens(request, scopes.renew_tokens(caller_of(request), scope, shared=shared))
    return redirect(scope)


def _show_tokens(request: HttpRequest, issued: Issued) -> HttpResponse:
    return render_secret(request, "methods/tokens.html", {"issued": issued}, reverse("scope", args=[issued.id]))


@require_GET
def scope_page(request: HttpRequest, scope_id: str) -> HttpResponse:
    scope = access.get_scope(caller_of(request), scope_id)
    method, newest = backend.of(scope), scopes.ledger(scope).reverse()[:SHOWN]
    context = {
        **method.page(scope),
        "scope": scope,
        "report": scopes.report(scope),
        "part": method.template,
        "draws_charts": method.draws_charts,
        "obstacle": method.obstacle(scope),
        "ledger": [scopes.ledger_entry(event) for event in newest],
        "may_edit": projects.may(caller_of(request), scope.session.project, Role.EDITOR),
    }
    return render(request, "methods/scope.html", context)


@require_GET
def evidence_page(request: HttpRequest, artifact_id: str) -> HttpResponse:
    artifact = access.get_artifact(caller_of(request), artifact_id)
    with evidence.open_checked(artifact.content_id) as file:
        content = file.read(SHOWN_BYTES)
    text, fields = None if b"\0" in content else content.decode(errors="replace"), None
    if text and text.startswith("{") and artifact.size <= SHOWN_BYTES:
        with contextlib.suppress(ValueError, RecursionError):
            fields = list(itertools.islice(_fields(json.loads(text)), 500))
    context = {"artifact": artifact, "text": text, "fields": fields, "is_cut": artifact.size > SHOWN_BYTES}
    return render(request, "methods/evidence.html", context)


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any, bool]]:
    """Each leaf, and whether it names other evidence."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _fields(item, f"{path} › {key}" if path else str(key))
    elif value not in (None, ""):
        yield path, value, bool(re.fullmatch(r"art_[0-9a-f]{24}", str(value)))
