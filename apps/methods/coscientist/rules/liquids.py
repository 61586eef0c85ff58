"""Follow liquid through an Opentrons protocol's steps. Wells are taken to mix at once, and nothing to evaporate."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from apps.methods.contract.coscientist import Supply
from apps.methods.coscientist.rules.limits import SLACK
from apps.methods.coscientist.rules.steps import Diagnostic, Labware, Step, spell

TIPS, TOTAL = "tips", "total_ul"
CHANNELS = 8  # of a multi-channel pipette


class Vessel:
    def __init__(self) -> None:
        self.liquids: defaultdict[str, float] = defaultdict(float)
        self.air = 0.0  # in a tip, between its liquid and its opening

    @property
    def volume(self) -> float:
        return sum(self.liquids.values())

    def pour(self, other: "Vessel", volume: float) -> None:
        share = min(1, volume / self.volume) if self.volume else 0
        for name, held in list(self.liquids.items()):
            self.liquids[name] -= held * share
            other.liquids[name] += held * share


class Trace:
    """The wells' contents after some steps. Wells start empty, but for supplies, which are unlimited and metered."""

    def __init__(self, steps: Iterable[Step], deck: Mapping[str, Labware], supplies: Mapping[str, Supply]) -> None:
        self.used: defaultdict[str, float] = defaultdict(float)
        self.history: defaultdict[str, list[str]] = defaultdict(list)
        self.problems: dict[tuple[str, str], Diagnostic] = {}  # the first of each kind for each well
        self._deck, self._sources = deck, {supply.well: name for name, supply in supplies.items() if supply.well}
        self._wells: defaultdict[str, Vessel] = defaultdict(Vessel)
        self._tips: dict[str, list[Vessel]] = {}
        self._last: dict[str, Step] = {}  # the step that took each pipette to where it is
        for self._number, step in enumerate(steps, 1):
            self._follow(step)

    def contents(self, well: str) -> dict[str, float]:
        held = self._wells[well]
        volumes = {f"{name}_ul": held.liquids[name] for name in self._sources.values()} | {TOTAL: held.volume}
        return {name: round(volume, 6) + 0.0 for name, volume in volumes.items()}

    def _follow(self, step: Step) -> None:
        if step.action == "load_pipette":
            self._tips[step.tool] = [Vessel() for _ in range(CHANNELS if "multi" in step.note else 1)]
        if step.place:
            self._last[step.tool] = step
        tips, at = self._tips.get(step.tool, []), self._last.get(step.tool, step)
        volume = step.values.get("volume_ul", 0)
        volume = 0 if isinstance(volume, str) else max(volume, 0)
        if step.action == "pick_up_tip":
            self.used[TIPS] += len(tips)
            tips[:] = [Vessel() for _ in tips]
        elif step.action == "air_gap" or (step.action == "aspirate" and at.above):
            for tip in tips:
                tip.air += volume
        elif step.action in ("aspirate", "dispense", "blow_out"):
            for tip, well in zip(tips, self._wells_under(at.place, len(tips)), strict=False):
                if step.action == "aspirate":
                    self._draw(tip, well, volume)
                else:
                    self._expel(tip, well, tip.volume + tip.air if step.action == "blow_out" else volume)

    def _wells_under(self, place: str, channels: int) -> list[str]:
        slot, _, name = place.partition(":")
        columns = self._deck[slot].columns if slot in self._deck else []
        column = next((column for column in columns if name in column), [name])
        if channels == 1 or len(column) == 1:
            return [place] * channels
        reached = column[column.index(name) :: max(1, len(column) // CHANNELS)]
        if len(reached) != channels:
            self._add_problem("unsupported_step", place, f"puts {channels} tips at {place}, where not each has a well")
        return [f"{slot}:{well}" for well in reached]

    def _draw(self, tip: Vessel, well: str, volume: float) -> None:
        if source := self._sources.get(well):
            tip.liquids[source] += volume
            self.used[source] += volume
            return
        held = self._wells[well]
        if volume > held.volume + SLACK:
            what = f"draws {spell(volume)} µL from {well}, which is no supply and holds {held.volume:.6g} µL"
            self._add_problem("supply_unknown", well, what)
        self.history[well].append(f"Step {self._number}: {min(volume, held.volume):.6g} µL drawn.")
        held.pour(tip, volume)

    def _expel(self, tip: Vessel, well: str, volume: float) -> None:
        air, given = min(tip.air, volume), Vessel()
        tip.air -= air
        tip.pour(given, volume - air)
        parts = {name: part for name, part in given.liquids.items() if part > SLACK}
        if source := self._sources.get(well):
            self.used[source] -= parts.pop(source, 0)
            if parts:
                self._add_problem("supply_spoilt", well, f"puts {', '.join(parts)} into the supply of {source}")
        elif parts:
            added = ", ".join(f"{part:.6g} µL of {name}" for name, part in parts.items())
            self.history[well].append(f"Step {self._number}: {added} added.")
            given.pour(self._wells[well], given.volume)
            slot, _, name = well.partition(":")
            capacity = self._deck[slot].capacities.get(name) if slot in self._deck else None
            if capacity is not None and self._wells[well].volume > capacity + SLACK:
                self._add_problem("well_overflow", well, f"fills {well} past its {spell(capacity)} µL")

    def _add_problem(self, code: str, well: str, what: str) -> None:
        self.problems.setdefault((code, well), Diagnostic(code=code, message=f"Step {self._number} {what}."))
