"""The page action of an operation: a form posts its arguments, and is sent back to the subject's page."""

from collections.abc import Iterable
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.module_loading import import_string
from django.views.decorators.http import require_GET, require_POST

from apps.accounts.users import caller_of
from apps.api.calls import Call, perform
from apps.api.declare import Operation
from apps.api.rest import pattern_of, sent_file
from apps.web.forms import label
from apps.web.pages import form_values, refusal_as_message


def routes(operations: Iterable[Operation]) -> list[URLPattern]:
    """A template names one as `{% url 'do:pause_task' task.id %}`."""
    offered = (one for one in operations if one.options.get("page"))
    return [path(pattern_of(one), link if one.read_only else act, {"operation": one}, name=one.name) for one in offered]


@require_POST
def act(request: HttpRequest, operation: Operation, **parameters: Any) -> HttpResponse:
    caller, ids = caller_of(request), dict(zip(operation.subjects, parameters.values(), strict=True))
    name, subject = next(iter(operation.subjects.items()))
    url = import_string(subject.load)(caller, ids[name]).get_absolute_url()  # now, since the call may delete it
    # Several buttons may share one form, and so be sent each other's fields.
    data = {key: value for key, value in form_values(request).items() if key in operation.arguments.model_fields}
    with refusal_as_message(request):
        perform(Call(operation.arguments, caller, data, label), ids)
    return redirect(url)


@require_GET
def link(request: HttpRequest, operation: Operation, **parameters: Any) -> HttpResponseBase:
    """A file, at an address that leads through the sign-in page, so that people can pass it on."""
    ids = dict(zip(operation.subjects, parameters.values(), strict=True))
    data = {key: value for key, value in request.GET.items() if key in operation.arguments.model_fields}
    return sent_file(operation, perform(Call(operation.arguments, caller_of(request), data), ids))
