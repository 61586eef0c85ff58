"""What a protocol does and what a run shows, in terms that every device shares."""

from typing import Literal

from pydantic import Field

from apps.methods.contract.coscientist import Value
from apps.schemas import Document

MAX_STEPS = 5000
DeviceMode = Literal["physical", "simulation", "historical-data"]


class Diagnostic(Document):
    code: str
    message: str
    line: int | None = None


class Step(Document):
    action: str
    place: str = ""  # a well, a deck slot or a sample
    tool: str = ""  # the mount of a pipette
    values: dict[str, Value] = {}  # each is held to the range of its name
    above: bool = False  # the tip is over the well's rim
    note: str = ""

    def __str__(self) -> str:
        values = ", ".join(f"{name} {spell(value)}" for name, value in self.values.items())
        place = self.place and f"{'above' if self.above else 'at'} {self.place}"
        words = [self.action.replace("_", " "), place, self.tool and f"with {self.tool}", values and f"({values})"]
        return " ".join(filter(None, [*words, self.note and f"“{self.note}”"]))


class Labware(Document):
    name: str
    columns: list[list[str]]
    capacities: dict[str, float]  # µL


class Rehearsal(Document):
    """A dry run's output. An agent's code ran in that process, so we take steps from it and never a verdict."""

    steps: list[Step]
    diagnostics: list[Diagnostic] = []  # with any, the protocol did not compile
    deck: dict[str, Labware] = {}


class Account(Document):
    """The conditions, supplies and problems that the server derives from a protocol's steps."""

    conditions: dict[str, dict[str, Value]]  # of each sample
    supplies: dict[str, float] = {}
    problems: list[Diagnostic] = []


class Measurement(Document):
    name: str
    value: float
    origin: Literal["table", "simulated", "commanded"] = Field(
        description="commanded: worked out from the steps that the robot reports as done, and measured by nothing."
    )
    row: int | None = Field(None, description="The line of the table.")


class SampleRecord(Document):
    sample_id: str
    well: str | None
    state: Literal["complete", "incomplete", "untouched", "no_data", "unknown"]
    conditions: dict[str, Value]
    history: list[str]
    readings: list[Measurement]
    errors: list[str]


class Labelled(Document):
    device_id: str
    mode: DeviceMode
    physical: bool
    synthetic: bool = Field(description="The readings come from a table that was made up.")

    @property
    def label(self) -> "Labelled":
        return Labelled(**{name: getattr(self, name) for name in Labelled.model_fields})


def spell(value: Value) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"
