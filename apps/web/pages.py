"""How pages show a refusal, and what answers an address that does not exist."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers
from django.utils.deprecation import MiddlewareMixin

from apps import outages
from apps.errors import SERVER_ERROR, Conflict, Invalid, NotFound, Refusal, TooLarge, Unavailable

SUBMISSION = "submission"  # the field in which static/forms.js sends an id
FOR_PROGRAMS = ("/api/", "/mcp", "/task-backend")


class RefusalMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        if "\0" in request.path:  # PostgreSQL would fail on it, in whichever view it reached
            raise Http404

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        return _show(request, exception) if isinstance(exception, Refusal) else None


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(FOR_PROGRAMS):
        refusal = NotFound("not_found", "No such route. Routes have no trailing slash; /api/docs lists them.")
        return JsonResponse(refusal.document(), status=404)
    return _show(request, NotFound("not_found", "There is no page at this address."))


def server_error(request: HttpRequest) -> HttpResponse:
    """Uses no template, since the database may be what failed."""
    outage = outages.recognise(sys.exception())
    refusal, status = (outage, outage.http_status) if outage else (SERVER_ERROR, 500)
    if request.path.startswith(FOR_PROGRAMS):
        return JsonResponse(refusal.document(), status=status)
    return HttpResponse(refusal.message, content_type="text/plain", status=status)


def _show(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    return render(request, "refusal.html", {"refusal": refusal}, status=refusal.http_status)


@contextlib.contextmanager
def refusal_as_message(request: HttpRequest) -> Iterator[None]:
    """For a small form: say what is wrong on the page that it came from."""
    try:
        yield
    except (Invalid, Conflict, NotFound, TooLarge, Unavailable) as refusal:
        messages.error(request, refusal.message)


def form_values(request: HttpRequest) -> dict[str, str]:
    """What was filled in. An empty field means its default."""
    ours = ("csrfmiddlewaretoken", SUBMISSION)
    return {name: value for name, value in request.POST.dict().items() if value and name not in ours}


def render_secret(request: HttpRequest, template: str, context: dict[str, Any], back: str) -> HttpResponse:
    """A page that shows a new secret, once. Reloading it leads to `back`."""
    response = render(request, template, context, status=201)
    response["Location"] = back
    add_never_cache_headers(response)
    return response


def page_of(request: HttpRequest, rows: QuerySet[Any] | Sequence[Any], size: int) -> "Page[Any]":
    """The part of a list that `?page=` asks for."""
    return Paginator(rows, size).get_page(request.GET.get("page"))
