"""Give stored curves back, whole or thinned."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import Field

from apps.errors import Invalid, NotFound
from apps.experiments.arguments import CurveArguments
from apps.experiments.curves.store import MAX_SERIES
from apps.experiments.models import Chunk, Experiment, Feed, Series
from apps.experiments.rules import thinning
from apps.experiments.rules.points import MAX_STEP, SYSTEM, Value, spelt
from apps.schemas import Document

MAX_IN_REPLY = 1_000_000  # points
CHUNKS_IN_A_READ = 64


class Curve(Document):
    steps: list[int]
    values: list[Value] = Field(description="One that is not finite is the text NaN, Infinity or -Infinity.")
    count: int = Field(description="Of all its points, whatever was asked for.")


class Curves(Document):
    series: dict[str, Curve]
    problems: list[str] = Field(description="What was left out, and why.")


class RunCurve(Curve):
    id: str
    title: str
    status: str


class GroupCurves(Document):
    name: str | None
    runs: list[RunCurve]


def listed(experiment: Experiment) -> list[Series]:
    """Its own curves in the order of their first points, and then those of the system."""
    return sorted(experiment.resource.series.all(), key=lambda series: series.name.startswith(SYSTEM))


def of_experiment(experiment: Experiment, wanted: CurveArguments, max_series: int | None = None) -> Curves:
    chosen = listed(experiment)
    if wanted.name and not (chosen := [series for series in chosen if series.name == wanted.name]):
        raise NotFound("curve_not_found", f"It has no curve {wanted.name!r}. {_choices([experiment])}")
    feed = Feed.objects.only("skipped", "notes").filter(pk=experiment.resource_id).first()
    problems = feed.problems if feed else ["The server reads curves only of jobs that it starts on runner or slurm."]
    if max_series and chosen[max_series:]:
        rest = ", ".join(series.name for series in chosen[max_series:])
        chosen, problems = chosen[:max_series], [*problems, f"Ask for its other curves by name: {rest[:2000]}."]
    curves = read(chosen, wanted)
    return Curves(series={series.name: curve for series, curve in zip(chosen, curves, strict=True)}, problems=problems)


def of_runs(runs: Sequence[Experiment], wanted: CurveArguments) -> GroupCurves:
    """One curve of each of the runs that has it."""
    among = Series.objects.filter(resource__in=[run.resource_id for run in runs])
    name = wanted.name or next(iter(names_in(runs)), None)
    found = {series.resource_id: series for series in among.filter(name=name)}
    if wanted.name and not found:
        raise NotFound("curve_not_found", f"None of these runs has a curve {name!r}. {_choices(runs)}")
    having = [run for run in runs if run.resource_id in found]
    curves = [
        RunCurve.model_construct(id=run.id, title=run.title, status=run.status, **dict(curve))
        for run, curve in zip(having, read([found[run.resource_id] for run in having], wanted), strict=True)
    ]
    return GroupCurves(name=name, runs=curves)


def names_in(runs: Sequence[Experiment]) -> list[str]:
    """The names of the runs' curves, with their own before those of the system."""
    names = Series.objects.filter(resource__in=[run.resource_id for run in runs]).order_by("name")
    return sorted(
        names.values_list("name", flat=True).distinct()[:MAX_SERIES], key=lambda name: name.startswith(SYSTEM)
    )


def read(chosen: Sequence[Series], wanted: CurveArguments) -> list[Curve]:
    curves, room = [], MAX_IN_REPLY
    low = -MAX_STEP if wanted.from_step is None else wanted.from_step
    high = MAX_STEP if wanted.to_step is None else wanted.to_step
    for series in chosen:
        pieces = _between(_pieces(series), low, high)
        if wanted.max_points:
            bounds = max(low, series.min_step), min(high, series.max_step)
            pieces = iter([thinning.thin(pieces, *bounds, wanted.max_points)])
        curve = Curve.model_construct(steps=[], values=[], count=series.count)  # checking each point would be slow
        for steps, values in pieces:
            if (room := room - len(steps)) < 0:
                advice = "Thin the curves, or ask for one curve or a range of steps."
                raise Invalid("too_many_points", f"A reply may hold {MAX_IN_REPLY:,} points. {advice}")
            curve.steps += steps.tolist()
            curve.values += values.tolist() if np.isfinite(values).all() else map(spelt, values.tolist())
        curves.append(curve)
    return curves


def _pieces(series: Series) -> Iterator[thinning.Curve]:
    """The points that the curve had when its row was read, though it may have grown since."""
    size = CHUNKS_IN_A_READ * Chunk.POINTS
    for first, done in zip(itertools.count(0, CHUNKS_IN_A_READ), range(0, series.count, size)):
        chunks = Chunk.objects.filter(series=series, index__gte=first, index__lt=first + CHUNKS_IN_A_READ)
        steps, values = map(b"".join, zip(*chunks.order_by("index").values_list("steps", "values"), strict=True))
        yield np.frombuffer(steps, "<i8")[: series.count - done], np.frombuffer(values, "<f8")[: series.count - done]


def _between(pieces: Iterator[thinning.Curve], low: int, high: int) -> Iterator[thinning.Curve]:
    for steps, values in pieces:
        inside = (low <= steps) & (steps <= high)
        yield steps[inside], values[inside]


def _choices(runs: Sequence[Experiment]) -> str:
    return f"There are: {', '.join(names_in(runs)[:30]) or 'none'}."
