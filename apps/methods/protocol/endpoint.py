"""The views of `POST /task-backend` and its evidence. They authenticate actors' tokens, not users."""

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST

from apps.errors import Refusal, TooLarge
from apps.ledger import evidence
from apps.methods import access
from apps.methods.models import ActorToken
from apps.methods.protocol import envelope
from apps.web import streams


class NotAuthenticated(Refusal):
    http_status = 401


@login_not_required
@csrf_exempt
@require_POST
def task_backend(request: HttpRequest) -> HttpResponse:
    try:
        token = _token(request)
        return HttpResponse(envelope.answer(token, envelope.read(request.body)), content_type="application/json")
    except RequestDataTooBig:
        return _refuse(TooLarge("request_too_large", "A request may hold at most 32 MiB, and its arguments 1 MiB."))
    except Refusal as refusal:
        return _refuse(refusal)


@login_not_required
@require_GET
def fetch(request: HttpRequest, artifact_id: str) -> HttpResponseBase:
    try:
        artifact = access.artifact_for(_token(request), artifact_id)
    except Refusal as refusal:
        return _refuse(refusal)
    return streams.download(artifact.size, evidence.chunks([artifact.content_id]), name=artifact.id)


def _token(request: HttpRequest) -> ActorToken:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or (token := access.token_for(secret.strip())) is None:
        raise NotAuthenticated("not_authenticated", "Send one of the scope's tokens, as `Authorization: Bearer TOKEN`.")
    return token


def _refuse(refusal: Refusal) -> HttpResponse:
    challenge = {"WWW-Authenticate": "Bearer"} if isinstance(refusal, NotAuthenticated) else {}
    return JsonResponse(refusal.document(), status=refusal.http_status, headers=challenge)
