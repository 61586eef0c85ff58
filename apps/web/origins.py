"""Websockets and MCP have no CSRF token, so they ask where a browser's request comes from."""

from collections.abc import Callable
from functools import wraps

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.request import split_domain_port, validate_host

from apps.errors import Forbidden

View = Callable[[HttpRequest], HttpResponse]


def is_ours(origin: str, host: str) -> bool:
    """The port counts: cookies ignore it, and other programs serve pages on this machine too."""
    is_own = origin.partition("://")[2] == host and validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
    return origin in settings.CSRF_TRUSTED_ORIGINS or is_own


def no_foreign_pages(view: View) -> View:
    """Programs send no origin."""

    @wraps(view)
    def checked(request: HttpRequest) -> HttpResponse:
        if "Origin" in request.headers and not is_ours(request.headers["Origin"], request.get_host()):
            refusal = Forbidden("foreign_origin", "A web page of another origin may not call this server.")
            return JsonResponse(refusal.document(), status=refusal.http_status)
        return view(request)

    return checked
