"""Check a plan, and its protocol's dry run, against the declared ranges and supplies."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from apps.methods.contract.coscientist import Device, ExperimentPlan, Range, Value
from apps.methods.coscientist.rules.steps import Account, Diagnostic, Step, spell

ROUNDING = 0.01  # by which a plan's figure may differ from the protocol's
SLACK = 1e-6  # for sums of floats


def problems(device: Device, plan: ExperimentPlan, steps: Sequence[Step], account: Account) -> list[Diagnostic]:
    return [*_out_of_range(device, plan, steps, account), *account.problems, *_unplanned(device, plan, steps, account)]


def needs(device: Device, plan: ExperimentPlan, account: Account) -> dict[str, float]:
    """The amount of each supply that a run takes: the most that the plan, the steps or the samples call for."""
    amounts = {
        name: max(plan.supplies.get(name, 0), account.supplies.get(name, 0), supply.per_sample * len(plan.samples))
        for name, supply in device.supplies.items()
    }
    return {name: amount for name, amount in amounts.items() if amount}


def shortages(needed: Mapping[str, float], left: Mapping[str, float]) -> list[Diagnostic]:
    return [
        Diagnostic(
            code="supplies_short", message=f"It needs {spell(amount)} of {name}, and {spell(left[name])} is left."
        )
        for name, amount in needed.items()
        if amount > left[name] + SLACK
    ]


def plain(value: Value) -> Value:
    """Normalise a condition's value for comparison."""
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return round(value, 9)


def allows(allowed: Range, value: Value) -> bool:
    if allowed.choices:
        return plain(value) in map(plain, allowed.choices)
    low = -math.inf if allowed.minimum is None else allowed.minimum
    high = math.inf if allowed.maximum is None else allowed.maximum
    return not isinstance(value, str) and low <= round(value, 9) <= high


def describe(allowed: Range) -> str:
    if allowed.choices:
        return f"one of {', '.join(map(spell, allowed.choices))}"[:300]
    ends = {"at least": allowed.minimum, "at most": allowed.maximum}
    return " and ".join(f"{word} {spell(end)}" for word, end in ends.items() if end is not None)


def _out_of_range(
    device: Device, plan: ExperimentPlan, steps: Sequence[Step], account: Account
) -> Iterator[Diagnostic]:
    settings = [
        *((f"Step {number}", step.values) for number, step in enumerate(steps, 1)),
        *((f"Sample {sample}", conditions) for sample, conditions in account.conditions.items()),
        *((f"Sample {sample.id}", sample.parameters) for sample in plan.samples),
    ]
    told = set()  # each wrong value once, however many places have it
    for owner, ranges in (("device", device.parameters), ("plan", plan.constraints)):
        for where, values in settings:
            for name, value in values.items():
                if name in ranges and not allows(ranges[name], value) and (name, value) not in told:
                    told.add((name, value))
                    message = f"{where} has {name} {spell(value)}, and the {owner} allows {describe(ranges[name])}."
                    yield Diagnostic(code="parameter_out_of_range", message=message)


def _unplanned(device: Device, plan: ExperimentPlan, steps: Sequence[Step], account: Account) -> Iterator[Diagnostic]:
    anywhere: dict[str, set[Value]] = {}
    for step in steps:
        for name, value in step.values.items():
            anywhere.setdefault(name, set()).add(value)
    # A misspelt name would otherwise escape its range.
    known = {*device.parameters, *anywhere, *(name for found in account.conditions.values() for name in found)}
    for name in sorted({*plan.constraints, *(name for one in plan.samples for name in one.parameters)} - known):
        message = f"The plan has {name}, and the device knows only: {', '.join(sorted(known))[:500]}."
        yield Diagnostic(code="parameter_unknown", message=message)
    for sample in plan.samples:
        own = account.conditions.get(sample.id, {})
        for name, planned in sample.parameters.items():
            done = {own[name]} if name in own else anywhere.get(name, set())
            if done and not any(_agrees(planned, value) for value in done):
                seen = ", ".join(sorted(map(spell, done))[:5])
                message = f"The plan gives {sample.id} {name} {spell(planned)}, and the protocol {seen}."
                yield Diagnostic(code="plan_mismatch", message=message)
    for name, amount in plan.supplies.items():
        if name not in device.supplies:
            yield Diagnostic(code="supply_unknown", message=f"The plan needs {name}, which the device does not have.")
        elif (used := account.supplies.get(name, 0)) > amount + ROUNDING:
            message = f"The plan needs {spell(amount)} of {name}, and the protocol uses {spell(used)}."
            yield Diagnostic(code="plan_mismatch", message=message)


def _agrees(planned: Value, done: Value) -> bool:
    if isinstance(planned, str) or isinstance(done, str):
        return plain(planned) == plain(done)
    return abs(planned - done) <= ROUNDING * min(1, abs(planned))
