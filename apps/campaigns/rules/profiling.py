"""A profile: run the workload once plainly, then under a profiler, and find where its time goes."""

import collections
from typing import Annotated

import pydantic
from pydantic import AfterValidator, Field

from apps.campaigns.rules import orders
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Assessment, Hotspot, Order, Phase, Profile, Side, Verdict
from apps.schemas import Document, storable

MAX_LISTED = 12
FEW_SAMPLES = 100
Label = Annotated[str, AfterValidator(lambda text: storable(text)[:200])]
Count = Annotated[int, Field(gt=0, lt=2**40)]


class Samples(Document):
    """What `in_step/profiler.py` writes. The workload could have written it too, so it is checked."""

    profiler: Label = ""
    problem: Annotated[str, AfterValidator(lambda text: storable(text)[:1000])] = ""
    functions: list[tuple[Label, Label]] = []  # name and file
    stacks: list[tuple[list[int], Count]] = []  # indices of functions, outermost first
    lines: list[tuple[Label, Label, int, Count]] = []  # function, file and line

    @pydantic.model_validator(mode="after")
    def _indices_exist(self) -> "Samples":
        if not all(stack and 0 <= min(stack) <= max(stack) < len(self.functions) for stack, _ in self.stacks):
            raise ValueError("a stack names no known function")
        return self


def opening(reading: Reading) -> list[Order]:
    steps = [orders.single(reading.facts, phase, Side.CANDIDATE, 1) for phase in (Phase.WARMUP, Phase.PROFILE)]
    return [*orders.preparation(reading.plan, Side.CANDIDATE), *steps]


def report(reading: Reading) -> tuple[Assessment, Profile | None]:
    step = next((step for order, step in reading.passed.items() if order.phase is Phase.PROFILE), None)
    if step is None:
        return _unprofiled("insufficient_time", "The evaluation's time ran out before the profiler had ended."), None
    try:
        samples = Samples.model_validate_json(step.result or b"")
    except pydantic.ValidationError:
        return _unprofiled("profiler_failed", "The profiler left no result that can be read."), None
    if not samples.stacks:
        return _unprofiled("profiler_failed", samples.problem or "The profiler took no sample."), None
    profile = _hottest(samples)
    first = profile.functions[0]
    message = (
        f"{first.function} in {first.file} takes the most time: {first.self_pct:g}% of {profile.samples:,} samples."
    )
    few = [f"With only {profile.samples} samples, the shares are rough."] if profile.samples < FEW_SAMPLES else []
    return Assessment(verdict=Verdict.PASS, reason="profiled", message=message, warnings=few), profile


def _hottest(samples: Samples) -> Profile:
    own, total = collections.Counter[int](), collections.Counter[int]()
    for stack, count in samples.stacks:
        own[stack[-1]] += count
        total.update(dict.fromkeys(stack, count))
    whole = own.total()

    def share(count: int) -> float:
        return round(100 * count / whole, 1)

    functions = [
        Hotspot(function=name, file=file, self_pct=share(count), total_pct=share(total[index]))
        for index, count in own.most_common(MAX_LISTED)
        for name, file in [samples.functions[index]]
    ]
    hottest_lines = sorted(samples.lines, key=lambda row: -row[3])[:MAX_LISTED]
    lines = [Hotspot(function=name, file=file, line=line, self_pct=share(n)) for name, file, line, n in hottest_lines]
    return Profile(profiler=samples.profiler, samples=whole, functions=functions, lines=lines)


def _unprofiled(reason: str, message: str) -> Assessment:
    return Assessment(verdict=Verdict.INCONCLUSIVE, reason=reason, message=message)
