"""Opentrons' commands as steps. Its simulator, a robot's analysis and a robot's run all report them in one form."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import Field
from pydantic.alias_generators import to_snake

from apps.methods.coscientist.rules.steps import Diagnostic, Labware, Rehearsal, Step
from apps.schemas import Document, storable

MODEL = "OT-2 Standard"
OLDEST_API = (2, 15)  # before it, many steps are reported only as text
MAX_SIDEWAYS_MM = 2  # farther from a well's centre, a tip may be in its neighbour

ACTIONS = {
    **dict.fromkeys(("aspirate", "aspirateInPlace"), "aspirate"),
    **dict.fromkeys(("dispense", "dispenseInPlace"), "dispense"),
    **dict.fromkeys(("blowout", "blowOutInPlace"), "blow_out"),
    **dict.fromkeys(("dropTip", "dropTipInPlace"), "drop_tip"),
    **dict.fromkeys(("moveToWell", "moveToAddressableArea", "moveToAddressableAreaForDropTip"), "move"),
    "airGapInPlace": "air_gap",
    "waitForDuration": "wait",
    "waitForResume": "pause",
    **{
        kind: to_snake(kind.rpartition("/")[2])
        for kind in (
            *("loadLabware", "loadModule", "loadPipette", "pickUpTip", "touchTip", "comment"),
            *(f"temperatureModule/{one}" for one in ("setTargetTemperature", "waitForTemperature", "deactivate")),
            *(f"magneticModule/{one}" for one in ("engage", "disengage")),
            *(f"heaterShaker/{one}" for one in ("setTargetTemperature", "waitForTemperature", "deactivateHeater")),
            *(f"heaterShaker/{one}" for one in ("setAndWaitForShakeSpeed", "setShakeSpeed", "deactivateShaker")),
            *(f"heaterShaker/{one}" for one in ("openLabwareLatch", "closeLabwareLatch")),
        )
    },
}
IMMATERIAL = {
    *("home", "retractAxis", "setRailLights", "prepareToAspirate", "configureForVolume", "getNextTip"),
    *("loadLiquid", "loadLiquidClass", "verifyTipPresence", "getTipPresence"),
}
VALUES = {
    "volume": "volume_ul",
    "flowRate": "flow_rate_ul_s",
    "celsius": "temperature_c",
    "rpm": "speed_rpm",
    "seconds": "wait_seconds",
}


class Error(Document):
    error_type: str = "error"
    detail: str = ""
    wrapped_errors: list["Error"] = []

    def diagnostic(self) -> Diagnostic:
        """The error as a diagnostic: the line from the outermost error, and the cause from the innermost."""
        cause, line = self, re.search(r"\[line (\d{1,9})\]", self.detail)
        while cause.wrapped_errors:
            cause = cause.wrapped_errors[0]
        code, message = storable(cause.error_type)[:100], storable(cause.detail)[:1000]
        return Diagnostic(code=code, message=message, line=int(line[1]) if line else None)


class Location(Document):
    slot_name: str = ""
    module_id: str = ""
    labware_id: str = ""


class Offset(Document):
    x: float = 0
    y: float = 0
    z: float = 0


class WellLocation(Document):
    origin: str = "top"
    offset: Offset = Field(default_factory=Offset)


class Parameters(Document):
    labware_id: str = ""
    module_id: str = ""
    pipette_id: str = ""
    well_name: str = ""
    well_location: WellLocation = Field(default_factory=WellLocation)
    addressable_area_name: str = ""
    location: Location | str = ""
    mount: str = ""
    load_name: str = ""
    model: str = ""
    pipette_name: str = ""
    message: str | None = None


class Command(Document):
    command_type: str
    status: str
    params: dict[str, Any] = {}
    result: dict[str, Any] | None = None
    error: Error | None = None


class Loaded(Document):
    id: str
    location: Location | str = ""
    mount: str = ""


class Equipment(Document):
    """What an analysis or run has loaded. Its ids differ each time, so steps name slots and mounts instead."""

    labware: list[Loaded] = []
    modules: list[Loaded] = []
    pipettes: list[Loaded] = []
    errors: list[Error] = []

    def step(self, command: Command) -> Step | None:
        if command.command_type in IMMATERIAL:
            return None
        given = Parameters.model_validate(command.params)
        offset, action = given.well_location.offset, ACTIONS.get(command.command_type)
        if action is None:
            return Step(action="unsupported", note=storable(command.command_type)[:100])
        if action != "drop_tip" and max(abs(offset.x), abs(offset.y)) > MAX_SIDEWAYS_MM:
            return Step(action="unsupported", note=f"a move of over {MAX_SIDEWAYS_MM} mm from a well's centre")
        slot = self.slot(given.location) or self.slot(Location(labware_id=given.labware_id or given.module_id))
        return Step(
            action=action,
            place=":".join(filter(None, [slot, given.well_name])) or given.addressable_area_name,
            tool=given.mount or next((one.mount for one in self.pipettes if one.id == given.pipette_id), ""),
            values={name: command.params[key] for key, name in VALUES.items() if command.params.get(key) is not None},
            above=given.well_location.origin == "top" and offset.z > 0,
            note=storable(given.load_name or given.model or given.pipette_name or given.message or "")[:300],
        )

    def slot(self, location: Location | str) -> str:
        for _ in range(4):  # a plate on an adapter on a module
            if isinstance(location, str) or location.slot_name:
                break
            beneath = location.module_id or location.labware_id
            location = next((one.location for one in (*self.labware, *self.modules) if one.id == beneath), "")
        return "" if isinstance(location, str) else location.slot_name


class _Well(Document):
    total_liquid_volume: float


class _Definition(Document):
    ordering: list[list[str]]
    wells: dict[str, _Well]


class _Config(Document):
    api_version: tuple[int, int]


class Analysis(Equipment):
    commands: list[Command]
    robot_type: str = MODEL
    config: _Config | None = None  # a robot leaves it out

    def rehearsal(self) -> Rehearsal:
        steps, deck, diagnostics = [], {}, [error.diagnostic() for error in self.errors]
        for command in self.commands:
            if command.status == "succeeded" and (step := self.step(command)):
                steps.append(step)
                if step.action == "load_labware":
                    made = _Definition.model_validate((command.result or {}).get("definition"))
                    capacities = {name: well.total_liquid_volume for name, well in made.wells.items()}
                    deck[step.place] = Labware(name=step.note, columns=made.ordering, capacities=capacities)
        if self.robot_type != MODEL or (self.config and self.config.api_version < OLDEST_API):
            message = "Its requirements must have the robotType OT-2, and an apiLevel of 2.15 or later."
            diagnostics.append(Diagnostic(code="unsupported_protocol", message=message))
        for what in dict.fromkeys(step.note for step in steps if step.action == "unsupported"):
            message = f"Samples cannot be followed through {what}, so the protocol may not use that."
            diagnostics.append(Diagnostic(code="unsupported_step", message=message))
        return Rehearsal(steps=steps, diagnostics=diagnostics, deck=deck)


def departure(authorized: Iterable[Step], seen: Iterable[Step], *, whole: bool = True, live: bool = False) -> str:
    """Describe the first difference, or return "". `live` ignores flow rates, which depend on the fitted pipette."""

    def comparable(step: Step) -> tuple[object, ...]:
        values = {name: value for name, value in step.values.items() if not (live and name == "flow_rate_ul_s")}
        return step.action, step.place, step.tool, step.above, values, step.action != "comment" and step.note

    ahead = iter(authorized)
    for number, step in enumerate(seen, 1):
        if (wanted := next(ahead, None)) is None or comparable(wanted) != comparable(step):
            return f"Step {number} is: {step}. Authorised was: {wanted or 'no more'}."
    return f"It ended before: {missing}." if whole and (missing := next(ahead, None)) else ""
