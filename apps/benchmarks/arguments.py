"""What can be asked about task packs and dispatch jobs, through any entry point."""

import re
from typing import Annotated, Any, Self

from pydantic import Base64Bytes, Field, StringConstraints, field_validator, model_validator

from apps.campaigns.arguments import Conditions, Guards, PairingChoice, Placing
from apps.schemas import Arguments, Line, PathText

MAX_ARTIFACT_BYTES = 20 * 2**20  # in one record
MAX_NOTE_CHARACTERS = 2**20
Note = dict[str, Any] | Annotated[str, StringConstraints(min_length=1, max_length=MAX_NOTE_CHARACTERS)]


class Sampling(Arguments):
    """Each replaces the pack's own setting. Campaigns that differ in one are not compared."""

    max_pairs: int | None = Field(None, description="The most pairs that the sequential test takes.")
    repetitions: int | None = Field(None, description="Instead: exactly this many pairs, with no significance.")
    warmups: int | None = Field(None, description="Runs of each side that are not counted.")
    pairing: PairingChoice | None = Field(None, description="With concurrent, both sides share one core.")
    guard: Guards | None = Field(None, description="KEY:LIMIT, such as peak_memory:+10%.")
    min_improvement_pct: float | None = Field(None, description="The gate, in per cent.")
    evaluation_timeout_seconds: float | None = Field(None, description="The time of one measurement.")


class WhichPack(Arguments):
    pack: Line = Field(description="The pack's id.")


class ShowArguments(Placing, WhichPack):
    pass


class PackRunArguments(Sampling, ShowArguments):
    candidate: PathText | None = Field(None, description="A folder with the pack's files. By default, the baseline.")


class SessionArguments(Sampling, Conditions, ShowArguments):
    directory: PathText | None = Field(None, description="Where the campaign's records go: a new folder.")
    candidate: PathText | None = Field(
        None, description="The folder to work in, which gets the baseline's files that it lacks. By default, a new one."
    )
    name: Line | None = Field(None, description="What to call it. By default, the pack's title.")
    rounds: int | None = Field(None, description="Exactly this many rounds.")
    max_minutes: float | None = Field(None, description="The whole campaign's time.")
    on_crash: Line | None = Field(None, description="With fail, a candidate's crash uses the round.")
    job: Line | None = Field(None, description="The id of the dispatch job that this campaign is for.")


class FolderArguments(Arguments):
    path: PathText = Field(description="On the server: a pack, or a folder of packs.")


class PrepareArguments(Arguments):
    title: Line
    prompt: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200_000)] = Field(
        description="The work, for an agent that has none of your history. Versions, entry point and budget are added."
    )
    workspace: PathText = Field(description="The folder in which the new conversation works.")
    max_minutes: float = Field(gt=0, le=366 * 24 * 60)
    pack: Line | None = Field(None, description="The id of the pack, if the work is one.")
    session: Line | None = Field(None, description="The Session's id. By default, your default Session.")
    request_id: Line | None = Field(None, description="Makes it safe to send this again.")


class BindArguments(Arguments):
    host: Line = Field(description="The agent program that opened the conversation.")
    session_id: Line = Field(description="That host's own id for it.")
    receipt: Note = Field(description="What the host answered.")


class Artifact(Arguments):
    name: Line
    text: str | None = None
    base64: Base64Bytes | None = Field(None, description="Instead of text.")

    @field_validator("base64", mode="before")
    @classmethod
    def _all_of_it_counts(cls, value: Any) -> Any:
        """The decoder skips what it does not know, and would keep other bytes than were meant."""
        if isinstance(value, str) and re.search(r"[^A-Za-z0-9+/=\s]", value):
            raise ValueError("must be plain base64, with + and /")
        return value

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("give either text or base64")
        return self

    @property
    def content(self) -> bytes:
        return self.base64 or (self.text or "").encode(errors="replace")


class RecordArguments(Arguments):
    observation: Note = Field(description="What the host reports. Its `usage` may hold input_tokens and output_tokens.")
    artifacts: list[Artifact] = Field([], max_length=50, description="The deliverables, 20 MiB in all.")
    campaign_id: Line | None = Field(None, description="The campaign that it ran, unless it started that with `job`.")
