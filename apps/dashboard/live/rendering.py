"""Render a page, or some of its regions, by calling its view with no browser's request."""

import functools
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from django.conf import settings
from django.http import Http404, HttpRequest, QueryDict
from django.template.response import SimpleTemplateResponse
from django.urls import resolve

from apps.accounts.models import User
from apps.dashboard.live.rights import TrackedUser
from apps.errors import Forbidden, NotFound
from apps.web.pages import FOR_PROGRAMS
from apps.web.regions import Capture, Region

_resolve = functools.lru_cache(maxsize=1000)(resolve)


class Rendering(NamedTuple):
    html: dict[str, str]  # of each part. It is empty if the user may not see the page, or there is no such page
    regions: dict[str, Region]
    is_personal: bool


def render(address: str, user: User, only: Mapping[str, Region] | None) -> Rendering:
    """The view checks access as usual. Its request has no cookie, session or message, so none can reach the HTML."""
    path, _, query = address.partition("?")
    request, tracked, capture = HttpRequest(), TrackedUser(user), Capture(only)
    request.method, request.GET = "GET", QueryDict(query)
    request.path = request.path_info = unquote(path)
    request.META = {"QUERY_STRING": query, "HTTP_HOST": settings.SECURE_SSL_HOST}
    vars(request).update(user=tracked, capture=capture)
    try:
        if request.path.startswith((*FOR_PROGRAMS, "/admin/")) or "\0" in request.path:
            raise Http404
        request.resolver_match = match = _resolve(request.path)
        if isinstance(response := match.func(request, *match.args, **match.kwargs), SimpleTemplateResponse):
            response.render()
    except (Http404, NotFound, Forbidden):
        return Rendering({}, {}, tracked.was_identified)
    return Rendering(capture.html, capture.regions, tracked.was_identified)
