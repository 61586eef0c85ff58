from apps.agents.models import Harness, Profile
from apps.agents.schemas import Exported, HarnessRecord, ProfileRecord, SettingsRecord
from apps.agents.setup import harness_access, preferences, profiles
from apps.api.calls import Call, Page
from apps.api.operations import agents as ops
from apps.errors import Invalid
from apps.projects.models import Project, Session


def list_harnesses(call: Call[ops.ListHarnesses]) -> Page[HarnessRecord]:
    return Page(Harness.objects.prefetch_related("projects"), profiles.describe_harness)


def set_harness(call: Call[ops.SetHarness]) -> HarnessRecord:
    return profiles.describe_harness(profiles.set_harness(call.caller, call.arguments))


def allow_harness(call: Call[ops.AllowHarness], name: str) -> HarnessRecord:
    harness = harness_access.allow(call.caller, name, _projects(call), every_project=call.arguments.every_project)
    return profiles.describe_harness(harness)


def withdraw_harness(call: Call[ops.WithdrawHarness], name: str) -> HarnessRecord:
    harness = harness_access.withdraw(call.caller, name, _projects(call), every_project=call.arguments.every_project)
    return profiles.describe_harness(harness)


def remove_harness(call: Call[ops.RemoveHarness], name: str) -> None:
    profiles.remove_harness(call.caller, name)


def list_agents(call: Call[ops.ListAgents], project: Project) -> Page[ProfileRecord]:
    return Page(project.profiles.all(), profiles.describe)


def create_agent(call: Call[ops.CreateAgent], project: Project) -> ProfileRecord:
    return profiles.describe(profiles.save_profile(call.caller, project, call.arguments))


def get_agent(call: Call[ops.GetAgent], project: Project, profile: Profile) -> ProfileRecord:
    return profiles.describe(profile)


def update_agent(call: Call[ops.UpdateAgent], project: Project, profile: Profile) -> ProfileRecord:
    return profiles.describe(profiles.change_profile(call.caller, profile, call.data, call.spell))


def delete_agent(call: Call[ops.DeleteAgent], project: Project, profile: Profile) -> None:
    profiles.delete_profile(call.caller, profile)


def export_agents(call: Call[ops.ExportAgents], project: Project) -> Exported:
    return profiles.export_profiles(project)


def import_agents(call: Call[ops.ImportAgents], project: Project) -> Exported:
    profiles.import_profiles(call.caller, project, call.arguments)
    return profiles.export_profiles(project)


def get_project_settings(call: Call[ops.GetProjectSettings], project: Project) -> SettingsRecord:
    return preferences.describe(preferences.of(project))


def update_project_settings(call: Call[ops.UpdateProjectSettings], project: Project) -> SettingsRecord:
    preferences.change(call.caller, project, None, call.arguments)
    return preferences.describe(preferences.of(project))


def get_session_settings(call: Call[ops.GetSessionSettings], session: Session) -> SettingsRecord:
    return preferences.describe(preferences.of(session.project, session))


def update_session_settings(call: Call[ops.UpdateSessionSettings], session: Session) -> SettingsRecord:
    preferences.change(call.caller, session.project, session, call.arguments)
    return preferences.describe(preferences.of(session.project, session))


def _projects(call: Call[ops.HarnessUsers]) -> list[str]:
    if not (call.arguments.projects or call.arguments.every_project):
        raise Invalid("invalid_arguments", f"Name a Project, or give {call.spell('every_project')}.")
    return call.arguments.projects
