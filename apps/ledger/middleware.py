"""Carry out a page's form once, however often the browser sends it."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.deprecation import MiddlewareMixin
from django.utils.http import url_has_allowed_host_and_scheme

from apps.ledger import evidence
from apps.ledger.models import Request
from apps.web.pages import SUBMISSION

SECRET_IS_GONE = "That was done already, and its secret is shown only once. If you did not copy it, issue a new one."
NOT_ANSWERED = "That was sent already, and has had no answer yet. See whether it took effect before you send it again."


class SubmitOnceMiddleware(MiddlewareMixin):
    """static/forms.js gives each submission an id. A repeat of one that succeeded is sent to where the first led.

    Success is a redirect with no error message, or the 201 of `render_secret`. Anything else can be sent again.
    """

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *arguments: Any) -> HttpResponse | None:
        is_form = request.method == "POST" and not getattr(view, "csrf_exempt", False)
        if not (is_form and request.POST.get(SUBMISSION) and request.user.is_authenticated):
            return None
        request_id = evidence.digest([request.path, request.POST[SUBMISSION]])
        claim, is_new = Request.objects.get_or_create(scope=f"forms:{request.user.pk}", request_id=request_id)
        if is_new:
            vars(request)["submission"] = claim
            return None
        if not claim.receipt:
            messages.warning(request, NOT_ANSWERED)
            origin = request.headers.get("Referer", "")
            is_ours = url_has_allowed_host_and_scheme(origin, request.get_host())
            return HttpResponseRedirect(origin) if is_ours else redirect("overview")
        if claim.receipt["status"] == HTTPStatus.CREATED:
            messages.warning(request, SECRET_IS_GONE)
        return HttpResponseRedirect(claim.receipt["location"])

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if claim := vars(request).get("submission"):
            if response.status_code in (HTTPStatus.CREATED, HTTPStatus.FOUND) and not _has_error(request):
                claim.receipt = {"status": response.status_code, "location": response["Location"]}
                claim.save(update_fields=["receipt"])
            else:
                claim.delete()
        return response


def _has_error(request: HttpRequest) -> bool:
    storage: Any = messages.get_messages(request)
    was_shown, found = storage.used, any(message.level >= messages.ERROR for message in storage)
    storage.used = was_shown  # or looking at them would count as showing them
    return found
