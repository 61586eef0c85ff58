"""An objective's value for each set of conditions."""

import math
import statistics
from collections.abc import Iterable

from pydantic import Field

from apps.methods.contract.coscientist import Objective, Value
from apps.methods.coscientist.rules.limits import plain
from apps.methods.coscientist.rules.steps import Measurement, SampleRecord
from apps.schemas import Document


class Estimate(Document):
    conditions: dict[str, Value]
    value: float = Field(description="The mean reading or, with a target, its distance from that.")
    mean: float
    count: int
    standard_error: float | None = Field(description="Of the mean. Only two or more real measurements give one.")


def counts(objective: Objective, sample: SampleRecord) -> bool:
    return sample.state == "complete" and any(reading.name == objective.reading for reading in sample.readings)


def estimates(objective: Objective, samples: Iterable[SampleRecord]) -> list[Estimate]:
    """An estimate for each set of conditions, the best first."""
    groups: dict[frozenset[tuple[str, Value]], tuple[SampleRecord, dict[object, Measurement]]] = {}
    for sample in (sample for sample in samples if counts(objective, sample)):
        alike = frozenset((name, plain(value)) for name, value in sample.conditions.items())
        _, readings = groups.setdefault(alike, (sample, {}))
        # A row of a table that is asked for twice is still one measurement.
        readings |= {one.row or object(): one for one in sample.readings if one.name == objective.reading}
    found = [_estimate(objective, sample, list(readings.values())) for sample, readings in groups.values()]
    return sorted(found, key=lambda estimate: rank(objective, estimate.value))


def rank(objective: Objective, value: float) -> float:
    """A sort key that puts better values first."""
    return -value if objective.direction == "maximize" else value


def _estimate(objective: Objective, sample: SampleRecord, readings: list[Measurement]) -> Estimate:
    values = [reading.value for reading in readings]
    mean, has_scatter = statistics.fmean(values), len(values) > 1 and readings[0].origin == "table"
    return Estimate(
        conditions=sample.conditions,
        value=mean if objective.target is None else abs(mean - objective.target),
        mean=mean,
        count=len(values),
        standard_error=statistics.stdev(values) / math.sqrt(len(values)) if has_scatter else None,
    )
