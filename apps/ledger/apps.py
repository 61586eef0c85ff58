from typing import Any

from django.apps import AppConfig

from apps.accounts import signals


class LedgerConfig(AppConfig):
    name = "apps.ledger"

    def ready(self) -> None:
        signals.changed.connect(_record)


def _record(subject: str, kind: str, by: Any, data: dict[str, Any], **_: Any) -> None:
    from apps.ledger import events

    events.append("accounts", subject, kind, by, **data)
