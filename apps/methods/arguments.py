"""What an operator can ask, through any entry point."""

from typing import Annotated

from pydantic import Field, StringConstraints

from apps.schemas import Arguments, Line, PathText, Text


class CreateArguments(Arguments):
    method: Line = Field(description="The method's id, such as internagent-1-5.")
    scope_id: Annotated[Line, StringConstraints(pattern=r"^[^\x00-\x1f\x7f]+$")] = Field(
        description="Your name for it. It is used once."
    )
    config: PathText | None = Field(None, description="A TOML or JSON file. Without one, little is set up.")
    example: bool = Field(False, description="Instead: the method's example, which runs offline.")
    run_id: Line | None = Field(None, description="The workflow's own id for its run. By default, the scope's id.")
    shared_token: bool = Field(False, description="Also make one token for all actors. That is weaker.")
    session: Line | None = Field(None, description="The Session's id. By default, your default Session.")


class RollBackArguments(Arguments):
    deployment_id: Line | None = Field(None, description="The one to undo. With it, sending this again undoes no more.")


class RefuseArguments(Arguments):
    reason: Annotated[Text, StringConstraints(max_length=1000)] = Field("", description="The scope's agents see it.")


class GrantArguments(RefuseArguments):
    uses: int = Field(1, ge=1, le=1000)
    hours: float = Field(8, gt=0, le=24 * 30, description="Until it expires.")
