import functools
from importlib.metadata import entry_points

from django.utils.module_loading import import_string

from apps import memo
from apps.accounts.users import Caller, is_allowed
from apps.errors import Conflict, Forbidden, NotFound, Refusal, Unavailable
from apps.experiments.models import Setup
from apps.experiments.platforms import Platform, SharedAccountSettings
from apps.runners.running import isolation

ENTRY_POINT = "sciencediscovery.platforms"
BUILT_IN = {"runner": "RunnerPlatform", "slurm": "SlurmPlatform", "inspire": "InspirePlatform"}


@functools.cache
def installed() -> dict[str, type[Platform]]:
    own = {name: import_string(f"{__package__}.{name}.{kind}") for name, kind in BUILT_IN.items()}
    return own | {entry.name: entry.load() for entry in entry_points(group=ENTRY_POINT) if entry.name not in own}


def setup_of(name: str) -> Setup:
    """A platform's Setup. It is unsaved if staff have never changed it."""
    if name not in installed():
        raise NotFound("platform_not_found", f"No platform is named {name!r}. There are: {', '.join(installed())}.")
    return Setup.objects.filter(name=name).first() or Setup(name=name)


def build(setup: Setup) -> Platform:
    kind = installed()[setup.name]
    # A plug-in's later version may have dropped a setting.
    known = {name: value for name, value in setup.settings.items() if name in kind.settings_class.model_fields}
    return kind(kind.settings_class.parse(known))


@memo.in_a_pass
def get(name: str) -> Platform:
    """A platform, even if it is switched off, since what it runs is still polled."""
    return build(setup_of(name))


def usable(caller: Caller, name: str) -> Platform:
    """A platform for new work. Refuses one that the caller may not use."""
    platform = build(setup := setup_of(name))
    if refusal := obstacle(caller, setup, platform):
        raise refusal
    return platform


def usable_names(caller: Caller) -> list[str]:
    return [setup.name for setup in map(setup_of, installed()) if not obstacle(caller, setup, build(setup))]


def obstacle(caller: Caller, setup: Setup, platform: Platform) -> Refusal | None:
    if not setup.enabled:
        return Conflict("platform_disabled", f"Staff have switched the {setup} platform off.")
    if not is_allowed(caller, setup.restricted, setup.allowed_users.all()):
        return Forbidden("platform_restricted", f"The {setup} platform is limited to named users. Ask the staff.")
    if lack := platform.lacks():
        return Unavailable("platform_not_set_up", f"The {setup} platform is not set up. {lack}")
    is_open = not isinstance(platform.settings, SharedAccountSettings) or platform.settings.outside_sandbox
    if not (is_open or setup.restricted or isolation.is_trusted(caller)):
        message = (
            f"Jobs on the {setup} platform have no sandbox, so it is for staff until they allow it in its settings."
        )
        return Forbidden("platform_restricted", message)
    return None
