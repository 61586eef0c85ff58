"""Coscientist: its operations, and what its operator declares."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, StrictInt, StringConstraints, model_validator

from apps.methods.contract import common
from apps.methods.contract.config import File, Key, Reading, Seconds, lower
from apps.methods.contract.terms import Ids, Long, Method, Name, Operation, Read, Shape, Short, Write
from apps.schemas import Arguments, Line, Text

TABLE, SIMULATOR, ROBOT = "table", "opentrons-simulator", "opentrons-robot"
ENVIRONMENT = "opentrons"
MAX_SAMPLES = 384


def _value(given: Any) -> Any:
    """Check the type first, since pydantic would report one mistake once for each type of the union."""
    if isinstance(given, bool) or not isinstance(given, int | float | str):
        raise ValueError("must be a number or a string")
    return given


def _well(given: str) -> str:
    if not (found := re.fullmatch(r"\s*([1-9]|1[01])\s*:\s*([A-P])0?([1-9][0-9]?)\s*", given.upper())):
        raise ValueError("must be a deck slot and a well, as in 3:A1")
    return f"{found[1]}:{found[2]}{found[3]}"


Amount = Annotated[float, Field(ge=0, le=1e12)]
Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Value = Annotated[Annotated[Number, Field(strict=True)] | Line, BeforeValidator(_value)]
Well = Annotated[str, AfterValidator(_well)]
Prose = Annotated[Text, StringConstraints(max_length=2000)]


class Range(Arguments):
    minimum: Number | None = None
    maximum: Number | None = None
    choices: list[Value] | None = Field(None, min_length=1, max_length=200)

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if (self.choices is None) == (self.minimum is None and self.maximum is None):
            raise ValueError("give either choices, or a minimum, a maximum or both")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("the minimum is above the maximum")
        return self


class Supply(Arguments):
    amount: Amount
    well: Well | None = None  # for a liquid, whose amount is in µL
    per_sample: Amount = 0


class Manual(Arguments):
    file: File
    version: Line
    url: HttpUrl | None = None


class Robot(Arguments):
    url: HttpUrl
    name: Line  # or its serial number
    lost_after_seconds: Seconds = 3600


class Device(Arguments):
    driver: Annotated[Literal["table", "opentrons-simulator", "opentrons-robot"], BeforeValidator(lower)]
    version: Line
    description: Prose = ""
    manuals: list[Manual] = Field(min_length=1, max_length=20)
    parameters: dict[Key, Range] = Field({}, max_length=30)
    supplies: dict[Key, Supply] = Field({}, max_length=30)
    table: File | None = None
    readings: list[Key] = Field([], max_length=10)  # the table's columns that were measured
    synthetic: bool = False  # nobody measured the table's numbers
    robot: Robot | None = None

    @model_validator(mode="after")
    def _suits_its_driver(self) -> Self:
        for name, driver in {"table": TABLE, "readings": TABLE, "robot": ROBOT}.items():
            if bool(getattr(self, name)) != (self.driver == driver):
                raise ValueError(f"{name} is required with the driver {driver}, and not allowed with another")
        if self.synthetic and self.driver != TABLE:
            raise ValueError("only a table can be synthetic")
        wells = [supply.well for supply in self.supplies.values() if supply.well]
        if len(set(wells)) < len(wells):
            raise ValueError("two supplies have the same well")
        if self.driver == TABLE and (wells or not self.parameters):
            raise ValueError("a table needs parameters, which name its columns of conditions, and has no wells")
        if self.driver != TABLE and self.supplies.keys() & {"total", "volume"}:
            raise ValueError("no supply may be called total or volume, since total_ul and volume_ul have a meaning")
        return self


class Objective(Arguments):
    reading: Key
    direction: Annotated[Literal["minimize", "maximize"], BeforeValidator(lower)] | None = None
    target: Number | None = None
    description: Prose = ""

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if (self.direction is None) == (self.target is None):
            raise ValueError("give either a direction or a target")
        return self


class CodeLimits(Arguments):
    """Resource limits for each run of an agent's code."""

    timeout_seconds: Seconds = 60
    memory_mib: int = Field(2048, ge=64, le=2**20)
    file_mib: int = Field(16, ge=1, le=40)


class Config(Reading):
    devices: dict[Key, Device] = Field({}, max_length=10)
    objectives: dict[Key, Objective] = Field({}, max_length=10)
    code: CodeLimits = Field(default_factory=CodeLimits)

    def usual_environment(self) -> str | None:
        return ENVIRONMENT if any(device.driver != TABLE for device in self.devices.values()) else None

    def private_paths(self) -> list[str]:
        return sorted({device.table for device in self.devices.values() if device.table})

    def private_settings(self) -> dict[str, Any]:
        robots = {name: {"robot"} for name, device in self.devices.items() if device.robot}
        return {"devices": robots} if robots else {}


class SearchDeviceDocs(Read):
    """The best passages of the manuals that match a device's version, with their addresses and hashes."""

    device_id: Short
    query: Short


class RunCode(Write):
    """Queue a Python program, in a sandbox with no network and with limits on time, memory and files."""

    code: Long = Field(description="Python. It has no network, and what it saves in out/ is kept.")
    input_artifact_ids: Ids = Field(
        description="Their paths are in sys.argv[1:], in this order. `configuration` is one."
    )


class PlannedSample(Shape):
    instead = {"conditions": "parameters", "params": "parameters"}

    id: Name
    well: Well | None = Field(None, description="On an Opentrons device: its deck slot and well, as in 3:A1.")
    parameters: dict[Key, Value] = Field({}, max_length=30)


class Constraint(Range):
    """A plan's own."""


class PlanBudget(Shape):
    instead = {"maxRuns": "runs", "experiments": "runs"}

    runs: Annotated[StrictInt, Field(ge=1, le=10_000)] = Field(1, description="On all devices together.")


class ExperimentPlan(Shape):
    instead = {
        **dict.fromkeys(("parameters", "conditions"), "each sample's parameters"),
        **dict.fromkeys(("limits", "ranges"), "constraints"),
        "runs": "budget.runs",
    }

    title: Name
    objective_id: Short
    samples: list[PlannedSample] = Field(min_length=1, max_length=MAX_SAMPLES)
    constraints: dict[Key, Constraint] = Field({}, max_length=30, description="Ranges that hold besides the device's.")
    supplies: dict[Key, Amount] = Field({}, max_length=30, description="What one run needs.")
    budget: PlanBudget = Field(default_factory=PlanBudget)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        ids, wells = [one.id for one in self.samples], [one.well for one in self.samples if one.well]
        if len(set(ids)) < len(ids) or len(set(wells)) < len(wells):
            raise ValueError("two samples have the same id, or the same well")
        return self


class RegisterExperimentPlan(Write):
    """Store a plan with its samples, objective, constraints and budget. It never changes."""

    plan: ExperimentPlan
    evidence_ids: Ids


class CompileProtocol(Write):
    """Queue a rehearsal of the code for one device and plan. Nothing moves.

    Its result has the diagnostics, or the compiled artifact and the authorisation that a person must grant.
    """

    code: Long
    device_id: Short
    plan_id: Short
    manual_artifact_ids: Ids = Field(description="From search_device_docs or get_capabilities, for this device.")


class SubmitExperiment(Write):
    """Queue one run, if it is authorised, within every range, and the supplies suffice."""

    compiled_artifact_id: Short
    device_id: Short
    plan_id: Short
    authorization_id: Short = Field(description="From the compile job's result, once a person has granted it.")


class Interpretation(Shape):
    summary: Short


class RecordObservation(Write):
    """Attach an interpretation to the record of a run that has ended, however it ended."""

    job_receipt_id: Short
    interpretation: Interpretation = Field(description="Kept beside the readings. It never changes or adds one.")


class EvaluateObjective(Read):
    """The objective and its uncertainty for each set of conditions, from the readings of one device."""

    observation_ids: Ids
    objective_id: Short


METHOD = Method(
    id="chemical-coscientist",
    title="Coscientist",
    prefix="SCIENCEEVOLVE_COSCIENTIST",
    actors=(
        *("main", "preflight", "planner", "web_search", "documentation"),
        *("code", "experiment", "optimization", "audit"),
    ),
    config=Config,
    backend="coscientist.backend.Coscientist",
    operations=(
        *common.EVERYWHERE,
        common.export_evidence("web_search", "documentation", "code", "experiment", "optimization", "audit"),
        common.search_sources("web_search"),
        Operation(SearchDeviceDocs, "coscientist.manuals", ("preflight", "documentation")),
        Operation(RunCode, "coscientist.computing", ("code",)),
        Operation(RegisterExperimentPlan, "coscientist.plans", ("planner",)),
        Operation(CompileProtocol, "coscientist.compiling", ("code",)),
        Operation(SubmitExperiment, "coscientist.experiments", ("experiment",)),
        Operation(RecordObservation, "coscientist.observations", ("experiment",)),
        Operation(EvaluateObjective, "coscientist.observations", ("planner", "optimization", "audit")),
    ),
)
