"""A hand-run campaign: a notebook of single comparisons and of what was decided. It lives in its folder alone."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from apps.campaigns.arguments import Reason
from apps.campaigns.rules.plan import FORMAT_VERSION
from apps.campaigns.rules.records import Verdict
from apps.campaigns.schemas import Run
from apps.campaigns.setup import starter
from apps.campaigns.storage import folder
from apps.errors import Conflict, Invalid, NotFound
from apps.schemas import Arguments, Document, Line

Outcome = Literal["adopted", "rejected", "rolled_back", "no_gain", "noise"]
MAX_ENTRIES = 5000


def _spelling(value: object) -> object:
    return re.sub("[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


class InitArguments(Arguments):
    id: Line


class Slot(Arguments):
    round: int = Field(ge=1, le=10**6)
    candidate: Line


class RecordArguments(Slot):
    run_id: Line
    title: Line


class DecideArguments(Slot):
    outcome: Annotated[Outcome, BeforeValidator(_spelling)]
    reason: Reason = ""


class Decision(Document):
    outcome: Outcome
    reason: str
    at: datetime


class Entry(Document):
    round: int
    candidate: str
    title: str
    run: Run
    outcome: Outcome | None = None  # the last decision's
    decisions: list[Decision] = []

    @property
    def warnings(self) -> list[str]:
        conditions = {
            f"It was adopted, although its verdict is {self.run.verdict}.": self.run.verdict is not Verdict.PASS,
            "It was adopted, although its quality was not checked.": not self.run.quality_checked,
        }
        return [text for text, applies in conditions.items() if applies and self.outcome == "adopted"]


class Notebook(Document):
    """manual.json"""

    format_version: int
    id: str
    created_at: datetime
    entries: list[Entry] = []

    def find(self, slot: Slot) -> Entry | None:
        return next((e for e in self.entries if (e.round, e.candidate) == (slot.round, slot.candidate)), None)


def init(directory: Path, given: InitArguments) -> Notebook:
    if (directory / folder.MANUAL).is_file() and (notebook := read(directory)).id == given.id:
        return notebook
    _refuse_managed(directory)
    if not starter.is_free(directory):
        raise Conflict("directory_exists", f"{directory} is not empty. A campaign needs a new directory.")
    directory.mkdir(parents=True, exist_ok=True)
    notebook = Notebook(format_version=FORMAT_VERSION, id=given.id, created_at=datetime.now(UTC))
    folder.replace(directory / folder.MANUAL, folder.pretty(notebook.plain()))
    return notebook


def record(directory: Path, given: RecordArguments, run: Run) -> Entry:
    if run.verdict is None:
        raise Conflict("attempt_pending", f"{run.id} is still being measured. Record it when it has its verdict.")
    with _changing(directory) as notebook:
        entry = notebook.find(given)
        if taken := next((e for e in notebook.entries if (e is entry) != (e.run.id == run.id)), None):
            raise Conflict(
                "already_recorded",
                f"Round {taken.round}'s {taken.candidate!r} is recorded already, with {taken.run.id}. A record is "
                "never replaced and a run counts once: record a new run, under another round or candidate.",
            )
        if entry is None:
            if len(notebook.entries) >= MAX_ENTRIES:
                raise Conflict("too_many_records", f"A hand-run campaign holds at most {MAX_ENTRIES:,} records.")
            entry = Entry(round=given.round, candidate=given.candidate, title=given.title, run=run)
            notebook.entries = sorted([*notebook.entries, entry], key=lambda other: other.round)
        entry.title = given.title
    return entry


def decide(directory: Path, given: DecideArguments) -> Entry:
    with _changing(directory) as notebook:
        entry = notebook.find(given)
        if entry is None:
            raise NotFound(
                "record_not_found", f"Round {given.round} has no candidate {given.candidate!r}. Record it first."
            )
        if given.outcome == "rolled_back" and entry.outcome not in ("adopted", "rolled_back"):
            raise Conflict("not_adopted", "Only a candidate that was adopted can be rolled back. Use rejected.")
        if [(last.outcome, last.reason) for last in entry.decisions[-1:]] != [(given.outcome, given.reason)]:
            entry.decisions.append(Decision(outcome=given.outcome, reason=given.reason, at=datetime.now(UTC)))
            entry.outcome = given.outcome
    return entry


def read(directory: Path) -> Notebook:
    _refuse_managed(directory)
    try:
        notebook = Notebook.model_validate_json((directory / folder.MANUAL).read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(
            "campaign_not_found", f"{directory} is no hand-run campaign. `campaign init` makes one."
        ) from None
    except ValueError as error:
        raise Invalid("invalid_file", f"{directory / folder.MANUAL} is damaged. Restore it from a copy.") from error
    if notebook.format_version > FORMAT_VERSION:
        raise Invalid("format_unknown", "A newer release wrote this campaign. Upgrade to go on with it.")
    return notebook


def _refuse_managed(directory: Path) -> None:
    if any((directory / name).exists() for name in ("campaign.json", "remote.json")):
        raise Conflict("campaign_managed", f"{directory} is a managed campaign: only its own rounds can add to it.")


@contextlib.contextmanager
def _changing(directory: Path) -> Iterator[Notebook]:
    read(directory)
    with locked(directory):
        yield (notebook := read(directory))
        folder.replace(directory / folder.MANUAL, folder.pretty(notebook.plain()))


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    lock = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)
