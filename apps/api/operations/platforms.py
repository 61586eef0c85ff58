"""The platforms on which experiments run."""

from pydantic import Field

from apps.api.declare import operation
from apps.experiments import arguments
from apps.schemas import Arguments, Line, PathText, Text


@operation("GET platforms", role="user", command="platform list")
class ListPlatforms(Arguments):
    """Each platform, and how it stands."""


@operation("GET platforms/<name>", role="user")
class GetPlatform(Arguments):
    """How a platform stands. Staff also get its settings."""


@operation("PATCH platforms/<name>", role="staff")
class UpdatePlatform(arguments.SetupArguments):
    """Change a platform's settings, or who may use it."""


@operation("POST platforms/<name>/check", role="staff", command="platform check NAME")
class CheckPlatform(arguments.CheckArguments):
    """Reach a platform now. Its `checks` say how that went."""


@operation("POST platforms/<name>/accept", role="staff", command="platform accept NAME OPTIONS")
class AcceptPlatform(arguments.CheckArguments):
    """Say what a live acceptance would do, or do it.

    REST: The reply comes when it is over, which may take many minutes.
    """

    options: list[Text] = Field([], max_length=100, description="After --: for the resource, such as its partition.")
    run: bool = Field(False, description="Do it. This uses a little of your allocation.")
    directory: PathText | None = Field(None, description="A folder that the platform's machines see too.")
    minutes: float = Field(15, ge=0.01, le=1440, description="The longest wait in one step.")
    session: Line | None = Field(None, description="The Session's id. By default, your default Session.")
