"""A Project's agent profiles, and the harnesses that staff have set up for them."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from django.db import transaction
from django.db.models import ProtectedError
from pydantic.alias_generators import to_snake

from apps.accounts import vault
from apps.accounts.users import Caller, require_staff
from apps.agents.arguments import HarnessArguments, ProfileArguments, ProfileSet
from apps.agents.harnesses.drivers import DRIVERS
from apps.agents.lifecycle import state
from apps.agents.models import Harness, Profile, Task
from apps.agents.schemas import Exported, HarnessRecord, ProfileRecord, ProfileSettings
from apps.agents.setup import connectors, harness_access
from apps.errors import Conflict, Invalid, NotFound
from apps.ledger import events
from apps.projects import access
from apps.projects.models import Project, Role
from apps.runners.models import LAB

NAMED_HARNESSES = ("claude", "codex", "dsh", "opencode")


def check_harness(arguments: HarnessArguments) -> Harness.Protocol:
    protocol = arguments.protocol or arguments.name
    if protocol not in DRIVERS:
        raise Invalid("protocol_required", f"Say which protocol {arguments.name} speaks: {', '.join(DRIVERS)}.")
    if arguments.name in NAMED_HARNESSES and protocol != arguments.name:
        raise Invalid("name_reserved", f"The name {arguments.name} is for that protocol. Choose another.")
    program = Path(arguments.command[0])
    if not (program.is_absolute() and os.access(program, os.X_OK) and program.is_file()):
        raise Invalid("program_not_found", f"{program} is not the full path of a program on the server.")
    try:
        DRIVERS[protocol].read_config(arguments.config)
    except (ValueError, RecursionError) as error:
        raise Invalid("invalid_config", f"The config cannot be used: {error}.") from error
    holding = Task.objects.filter(harness=arguments.name).exclude(state__in=Task.ENDED).exclude(native_id="")
    if Harness.objects.filter(pk=arguments.name).exclude(protocol=protocol).exists() and holding.exists():
        raise Conflict("harness_in_use", "Open Tasks have their conversations in it, so its protocol must stay.")
    return Harness.Protocol(protocol)


@transaction.atomic
def set_harness(caller: Caller, arguments: HarnessArguments) -> Harness:
    """Create or update a harness. Variables, a config and Projects that are not given stay as they are."""
    require_staff(caller, "set up a harness")
    values = arguments.model_dump(include={"command", "config"}, exclude_unset=True)
    values["protocol"] = check_harness(arguments)
    if relative := [path for path in arguments.reads if not Path(path).is_absolute()]:
        raise Invalid("invalid_path", f"{relative[0]} is not the full path of a folder on the server.")
    values["reads"] = [os.path.realpath(path) for path in arguments.reads]
    if arguments.environment is not None:
        values["sealed_environment"] = vault.seal(arguments.environment)
    events.append(LAB, arguments.name, "harness.set", caller)
    harness = Harness.objects.update_or_create(name=arguments.name, defaults=values)[0]
    projects = harness_access.listed_ids(harness) if arguments.projects is None else arguments.projects
    every_project = harness.every_project if arguments.every_project is None else arguments.every_project
    harness_access.replace(caller, harness, projects, every_project=every_project)
    return harness


@transaction.atomic
def remove_harness(caller: Caller, name: str) -> None:
    require_staff(caller, "remove a harness")
    if not Harness.objects.filter(pk=name).delete()[0]:
        raise NotFound("harness_not_found", f"No harness is named {name!r}.")
    events.append(LAB, name, "harness.removed", caller)


def describe_harness(harness: Harness) -> HarnessRecord:
    names = sorted(vault.unseal(harness.sealed_environment, {}))
    return HarnessRecord.from_row(harness, environment=names, projects=harness_access.listed_ids(harness))


def harness_names() -> list[str]:
    return sorted({*NAMED_HARNESSES, *Harness.objects.values_list("name", flat=True)})


@transaction.atomic
def save_profile(
    caller: Caller, project: Project, arguments: ProfileArguments, profile: Profile | None = None
) -> Profile:
    access.require(caller, project, Role.EDITOR)
    state.lock_project(project.id)
    profile = profile or Profile(project=project)
    if arguments.harness not in (names := harness_names()):
        raise Invalid("harness_not_found", f"No harness is named {arguments.harness!r}. There are: {', '.join(names)}.")
    harness_access.require_usable(project, arguments.harness)
    if project.profiles.filter(name=arguments.name).exclude(pk=profile.pk).exists():
        raise Conflict("name_taken", f"This Project has a profile named {arguments.name!r} already.")
    servers = connectors.replace(connectors.unseal(profile.sealed_mcp_servers), arguments.mcp_servers)
    for name, value in arguments.model_dump(exclude={"mcp_servers"}).items():
        setattr(profile, name, value)
    profile.sealed_mcp_servers = vault.seal(servers) if servers else ""
    profile.save()
    events.append(
        project.id, profile.id, "agent.saved", caller, name=profile.name, experiment_mcp=profile.experiment_mcp
    )
    return profile


def change_profile(caller: Caller, profile: Profile, changes: object, spell: Callable[[str], str] = str) -> Profile:
    """Update a profile. Fields that are left out stay as they are."""
    if isinstance(changes, Mapping):
        changed = {to_snake(name) for name in changes}
        kept = {name: value for name, value in settings_of(profile).plain().items() if name not in changed}
        changes = kept | dict(changes)
    return save_profile(caller, profile.project, ProfileArguments.parse(changes, spell), profile)


@transaction.atomic
def delete_profile(caller: Caller, profile: Profile) -> None:
    access.require(caller, profile.project, Role.EDITOR)
    events.append(profile.project_id, profile.id, "agent.deleted", caller, name=profile.name)
    try:
        profile.delete()
    except ProtectedError:
        raise Conflict("agent_in_use", "Tasks have used this profile, and their records name it.") from None


@transaction.atomic
def import_profiles(caller: Caller, project: Project, given: ProfileSet) -> list[Profile]:
    """Save all of the profiles or none. Each replaces the profile of its name."""
    return [save_profile(caller, project, one, project.profiles.filter(name=one.name).first()) for one in given.agents]


def export_profiles(project: Project) -> Exported:
    return Exported(agents=[settings_of(profile) for profile in project.profiles.all()])


def settings_of(profile: Profile) -> ProfileSettings:
    return ProfileSettings.from_row(profile, mcp_servers=connectors.unseal(profile.sealed_mcp_servers))


def describe(profile: Profile) -> ProfileRecord:
    return ProfileRecord(id=profile.id, project_id=profile.project_id, **dict(settings_of(profile)))
