"""Each platform's status: its settings, its last check, and the polling of each account."""

from datetime import datetime
from typing import Any, Self

from django.db.models import Count, Max, Min, Q, QuerySet
from pydantic import Field, SerializeAsAny

from apps.accounts.users import Caller
from apps.experiments.models import Account
from apps.experiments.platforms import Settings, registry
from apps.runners import access, transport
from apps.schemas import Document


def accounts() -> QuerySet[Any]:
    watched = Q(resources__due_at__isnull=False)
    failing = watched & Q(resources__failures__gt=0)
    return Account.objects.annotate(
        watched=Count("resources", filter=watched),
        failing=Count("resources", filter=failing),
        failures=Max("resources__failures", filter=failing, default=0),
        retry_at=Min("resources__due_at", filter=failing),
    ).order_by("platform", "name")


class AccountRecord(Document):
    name: str
    watched: int = Field(description="Resources that are being polled.")
    polled_at: datetime | None
    poll_seconds: float | None
    failing: int = Field(description="Resources whose last query failed.")
    failures: int = Field(description="The most failed queries in a row.")
    retry_at: datetime | None = Field(description="When the back-off ends.")
    error: str | None = Field(description="The last one. Only staff see it.")
    failed_at: datetime | None


class CheckRecord(Document):
    runner: str
    works: bool
    said: str
    at: datetime


class PlatformRecord(Document):
    name: str
    summary: str
    state: str = Field(description="ready, unchecked, failing, not_set_up or off.")
    on_runners: bool
    problem: str | None = Field(description="Why you cannot use it.")
    enabled: bool
    restricted: bool
    allowed_users: list[str] | None = Field(description="For staff, as are `settings` and `checks`.")
    settings: SerializeAsAny[Settings] | None
    checks: list[CheckRecord]
    accounts: list[AccountRecord]

    @classmethod
    def of(cls, caller: Caller, name: str) -> Self:
        platform, staff = registry.build(setup := registry.setup_of(name)), access.is_human_staff(caller)
        polled = [AccountRecord.model_validate(row, from_attributes=True) for row in accounts().filter(platform=name)]
        for account in polled:  # an error may name another Project's work
            account.error = account.error or None if staff else None
            account.name = transport.name_of(account.name) if platform.on_runners else account.name
        kept = {runner: found for runner, found in setup.checks.items() if not transport.is_gone(runner)}
        checks = [CheckRecord(runner=transport.name_of(runner), **found) for runner, found in kept.items()]
        answered = any(check.works for check in checks) or (not checks and any(row.polled_at for row in polled))
        states: dict[str, object] = {
            "off": not setup.enabled,
            "not_set_up": platform.lacks(),
            "failing": any(account.failing for account in polled) or (checks and not answered),
            "ready": answered or name == "runner",
            "unchecked": True,
        }
        obstacle = registry.obstacle(caller, setup, platform)
        return cls(
            name=name,
            summary=platform.summary,
            state=next(state for state, applies in states.items() if applies),
            on_runners=platform.on_runners,
            problem=obstacle and obstacle.message,
            enabled=setup.enabled,
            restricted=setup.restricted,
            allowed_users=[user.username for user in setup.allowed_users.all()] if staff else None,
            settings=platform.settings if staff else None,
            checks=checks if staff else [],
            accounts=polled,
        )


class Platforms(Document):
    platforms: list[PlatformRecord]

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(platforms=[PlatformRecord.of(caller, name) for name in registry.installed()])
