"""What staff do with a platform: change its settings, and check its connection."""

from collections.abc import Callable

from django.db import transaction
from django.utils import timezone
from pydantic.alias_generators import to_snake

from apps.accounts.users import Caller, user_named
from apps.errors import Invalid
from apps.experiments.arguments import SetupArguments
from apps.experiments.lifecycle import watch
from apps.experiments.models import Account, Setup
from apps.experiments.platforms import registry
from apps.ledger import events
from apps.runners import access
from apps.runners.models import LAB, LOCAL
from apps.schemas import storable

MANAGE_PLATFORMS = "manage platforms"


@transaction.atomic
def change(caller: Caller, name: str, changes: SetupArguments, spell: Callable[[str], str] = str) -> None:
    """Change the fields that were sent. A setting that is null has its default again."""
    access.require_human_staff(caller, MANAGE_PLATFORMS)
    setup = _locked(name)
    kind = registry.installed()[name].settings_class
    sent = {to_snake(key): value for key, value in changes.settings.items()}
    merged = registry.build(setup).settings.model_dump(exclude_defaults=True) | sent
    wanted = {key: value for key, value in merged.items() if value is not None or key not in kind.model_fields}
    settings = kind.parse(wanted, spell).model_dump(mode="json", exclude_defaults=True)
    if settings != setup.settings:
        setup.settings, setup.checks = settings, {}
        watch.end_back_off(Account.objects.filter(platform=name))
    for field, value in changes.model_dump(include={"enabled", "restricted"}, exclude_none=True).items():
        setattr(setup, field, value)
    setup.save()
    if changes.allowed_users is not None:
        setup.allowed_users.set([user_named(user, active_only=False) for user in changes.allowed_users])
    changed = changes.model_dump(exclude={"settings"}, exclude_none=True)
    events.append(LAB, name, "platform.changed", caller, **changed, settings=list(sent))


def check(caller: Caller, name: str, runner: str | None = None) -> tuple[bool, str]:
    """Test the connection, and return whether it works and what answered. Success also ends the polls' back-off."""
    access.require_human_staff(caller, MANAGE_PLATFORMS)
    platform, runner = registry.get(name), access.usable_runner(caller, runner or LOCAL)
    if runner != LOCAL and not platform.on_runners:
        raise Invalid("invalid_arguments", f"The {name} platform is reached from the server, so name no Runner.")
    try:
        works, said = (False, lack) if (lack := platform.lacks()) else (True, platform.check(runner))
    except Exception as error:  # a plug-in may raise anything, and what it says is the finding
        works, said = False, str(error) or type(error).__name__
    said = storable(said)[:1000]
    with transaction.atomic():
        setup = _locked(name)
        setup.checks[runner] = {"works": works, "said": said, "at": timezone.now().isoformat()}
        setup.save()
        events.append(LAB, name, "platform.checked", caller, runner=runner, works=works)
        if works:
            accounts = Account.objects.filter(platform=name)
            watch.end_back_off(accounts.filter(name=runner) if platform.on_runners else accounts)
    return works, said


def _locked(name: str) -> Setup:
    return Setup.objects.select_for_update().get_or_create(name=registry.setup_of(name).name)[0]
