"""Harnesses, agent profiles, and the settings that agents inherit."""

from pydantic import Field

from apps.agents import arguments
from apps.api.declare import operation
from apps.schemas import Arguments, Line


class HarnessUsers(Arguments):
    projects: list[Line] = Field([], description="A Project's id.")
    every_project: bool = Field(False, description="Every Project. Any user can make one.")


@operation("GET harnesses", role="staff", command="harness list")
class ListHarnesses(Arguments):
    """The agent programs that are set up. Variables are shown by name only."""


@operation("POST harnesses", role="staff", idempotent=True, command="harness set NAME", administers=True)
class SetHarness(arguments.HarnessArguments):
    """Say where a harness's program is on the server, which credentials it gets, and which Projects may use it."""


@operation("POST harnesses/<name>/allow", role="staff", command="harness allow NAME", administers=True)
class AllowHarness(HarnessUsers):
    """Let more Projects use a harness and its keys. One whose editors and owners are all staff may already."""


@operation("POST harnesses/<name>/withdraw", role="staff", command="harness withdraw NAME", administers=True)
class WithdrawHarness(HarnessUsers):
    """Stop letting Projects use a harness. Their Tasks pause before their next turn."""


@operation("DELETE harnesses/<name>", role="staff", status=204, command="harness remove NAME", administers=True)
class RemoveHarness(Arguments):
    """Forget a harness and its credentials. Its conversations stay on disk."""


@operation("GET projects/<project>/agents", command="profile list")
class ListAgents(Arguments):
    """A Project's agent profiles."""


@operation("POST projects/<project>/agents", status=201, command="profile set NAME")
class CreateAgent(arguments.ProfileArguments):
    """Make an agent profile."""


@operation("GET projects/<project>/agents/<agent>")
class GetAgent(Arguments):
    """An agent profile."""


@operation("PATCH projects/<project>/agents/<agent>", unparsed=True)
class UpdateAgent(arguments.ProfileArguments):
    """Change an agent profile. What is left out stays as it is."""


@operation("DELETE projects/<project>/agents/<agent>", status=204, command="profile remove AGENT")
class DeleteAgent(Arguments):
    """Remove a profile that no Task has used."""


@operation("GET projects/<project>/agents/export", command="profile export")
class ExportAgents(Arguments):
    """A Project's profiles as JSON, without the credentials of their MCP servers."""


@operation("POST projects/<project>/agents/import")
class ImportAgents(arguments.ProfileSet):
    """Read what an export gave. Each replaces the profile of its name."""


@operation("GET projects/<project>/settings")
class GetProjectSettings(Arguments):
    """The model, connectors and Skills that a Project's agents get."""


@operation("PATCH projects/<project>/settings")
class UpdateProjectSettings(arguments.SettingsArguments):
    """Change them. What is left out stays as it is, and null unsets it."""


@operation("GET sessions/<session>/settings")
class GetSessionSettings(Arguments):
    """The model, connectors and Skills that a Session's agents get, and where each is set."""


@operation("PATCH sessions/<session>/settings")
class UpdateSessionSettings(arguments.SettingsArguments):
    """Change them. What is left out stays as it is, and null follows the Project again."""
