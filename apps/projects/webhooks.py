"""A Project's webhook, signed as the Standard Webhooks specification says. Calls are sent at least once."""

import base64
import hmac
import json
import secrets
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts import vault
from apps.accounts.users import Caller
from apps.errors import NotFound, Refusal
from apps.ledger import events, queue
from apps.projects import access
from apps.projects.arguments import WebhookArguments
from apps.projects.models import Project, Role, Webhook, WebhookCall
from apps.projects.schemas import WebhookRecord

MAX_TRIES = 10  # over about eight hours
TIMEOUT_SECONDS = 5


@transaction.atomic
def set_webhook(caller: Caller, project: Project, arguments: WebhookArguments) -> WebhookRecord:
    access.require(caller, project, Role.OWNER)
    url, secret = str(arguments.url), f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    Webhook.objects.update_or_create(project=project, defaults={"url": url, "sealed_secret": vault.seal(secret)})
    events.append(project.id, project.id, "webhook.set", caller)
    return WebhookRecord(url=url, secret=secret)


def describe(caller: Caller, project: Project) -> WebhookRecord:
    """A Project's webhook. Only owners may see it, since such a URL is often a secret by itself."""
    access.require(caller, project, Role.OWNER)
    webhook = Webhook.objects.filter(project=project).first()
    if webhook is None:
        raise NotFound("webhook_not_found", "This Project has no webhook.")
    last = webhook.calls.filter(tries__gt=0).first()
    return WebhookRecord(url=webhook.url, last_problem=last.problem or None if last else None)


@transaction.atomic
def remove_webhook(caller: Caller, project: Project) -> None:
    access.require(caller, project, Role.OWNER)
    if Webhook.objects.filter(project=project).delete()[0]:
        events.append(project.id, project.id, "webhook.removed", caller)


def announce(project_id: str, kind: str, *, page: str, **data: Any) -> None:
    """Queue a call of the Project's webhook. Call it in the transaction of the change, so that none is lost."""
    if Webhook.objects.filter(project=project_id).exists():
        now = timezone.now()
        data |= {"projectId": project_id, "url": f"{settings.PUBLIC_URL}{page}"}
        body = {"type": kind, "timestamp": now.isoformat(), "data": data}
        queue.enqueue("projects.call", WebhookCall.objects.create(webhook_id=project_id, body=body, due_at=now).id)


def scan() -> None:
    queue.enqueue_due("projects.call", WebhookCall.objects.filter(due_at__lte=timezone.now()))


def call(call_id: str) -> None:
    now, rows = timezone.now(), WebhookCall.objects.filter(pk=call_id)
    row = rows.filter(due_at__lte=now).select_related("webhook").first()
    if row is None:
        return
    # The claim also books the next try, in case this process dies.
    again = now + timedelta(minutes=2**row.tries) if row.tries + 1 < MAX_TRIES else None
    if rows.filter(tries=row.tries).update(tries=row.tries + 1, due_at=again):
        if problem := _post(row):
            rows.update(problem=problem[:200])
        else:
            rows.update(problem="", due_at=None, delivered_at=timezone.now())


def _post(row: WebhookCall) -> str:
    """Send one call, and return its problem, if any. The response's body is not read, and no redirect is followed."""
    import httpx

    try:
        body, timestamp = json.dumps(row.body), int(timezone.now().timestamp())
        key = base64.b64decode(vault.unseal(row.webhook.sealed_secret).removeprefix("whsec_"))
        signature = base64.b64encode(hmac.digest(key, f"{row.id}.{timestamp}.{body}".encode(), "sha256")).decode()
        headers = {
            "content-type": "application/json",
            "webhook-id": row.id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": f"v1,{signature}",
        }
        with httpx.stream("POST", row.webhook.url, content=body, headers=headers, timeout=TIMEOUT_SECONDS) as answer:
            return "" if answer.is_success else f"It answered with HTTP status {answer.status_code}."
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"It could not be reached ({type(error).__name__})."
    except Refusal as refusal:
        return refusal.message
