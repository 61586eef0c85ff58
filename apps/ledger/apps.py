from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_delete

from apps.accounts import signals


class LedgerConfig(AppConfig):
    name = "apps.ledger"

    def ready(self) -> None:
        signals.changed.connect(_record)
        post_delete.connect(_announce_sign_out, sender="sessions.Session")


def _record(subject: str, kind: str, by: Any, data: dict[str, Any], **_: Any) -> None:
    from apps.ledger import events

    events.append(events.ACCOUNTS, subject, kind, by, **data)


def _announce_sign_out(**_: Any) -> None:
    from apps.ledger import events

    events.announce(events.ACCOUNTS, events.ACCOUNTS, "user.signed_out")
