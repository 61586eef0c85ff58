"""Which steps run, in what order and with which seeds. All of it follows from the attempt's own secret seed."""

import hashlib

from apps.campaigns.rules import commands
from apps.campaigns.rules.plan import Plan
from apps.campaigns.rules.records import Facts, Kind, Order, Phase, Side
from apps.runners.daemon.wire import Expectation


def opening(plan: Plan, facts: Facts) -> list[Order]:
    sides = (Side.BASELINE, Side.CANDIDATE)
    # Two commands have no copies to prepare, and one validation between them.
    prepared = () if plan.in_place else sides
    # A comparison of two refs checks only the new one too, or a change that mends the tests could not be measured.
    only_the_candidate = plan.in_place or (facts.kind is Kind.RUN and plan.checkout)
    checked = () if not plan.quality_command else sides[1:] if only_the_candidate else sides
    return [
        *(order for side in prepared for order in preparation(plan, side)),
        *(single(facts, Phase.QUALITY, side) for side in checked),
        *(single(facts, Phase.WARMUP, side, number) for number in range(1, plan.warmups + 1) for side in sides),
    ]


def preparation(plan: Plan, side: Side) -> list[Order]:
    return [*([Order(Phase.BUILD, side)] if plan.build_command else []), Order(Phase.COMPILE, side)]


def single(facts: Facts, phase: Phase, side: Side, number: int = 0, *, concurrent: bool = False) -> Order:
    seed = _draw(facts, "concurrent seed" if concurrent else "seed", phase, number) % 2**31
    return Order(phase, side, number, seed, concurrent)


def pairs(plan: Plan, facts: Facts, phase: Phase, numbers: range, *, concurrent: bool = False) -> list[Order]:
    sides = [Side.BEST if phase is Phase.HEAD_TO_HEAD else Side.BASELINE, Side.CANDIDATE]
    orders = []
    for number in numbers:
        coin = number if plan.repetitions else _draw(facts, "concurrent coin" if concurrent else "coin", phase, number)
        in_turn = sides if coin % 2 else sides[::-1]
        orders += [single(facts, phase, side, number, concurrent=concurrent) for side in in_turn]
    return orders


def replays(facts: Facts, seed: int, earlier: int, count: int, *, concurrent: bool = False) -> list[Order]:
    """Pairs on a seed that has been run before."""
    return [
        Order(Phase.REPLAY, side, number, seed, concurrent)
        for number in range(earlier + 1, earlier + count + 1)
        for side in [Side.BASELINE, Side.CANDIDATE][:: 1 if _draw(facts, "coin", Phase.REPLAY, number) % 2 else -1]
    ]


def expectation(plan: Plan, facts: Facts, phase: Phase) -> Expectation | None:
    """What the Runner itself checks in a step's result. Workloads and outputs are read only on the server."""
    by_exit_code = "result" not in commands.placeholders(plan.quality_command or [])
    if phase is Phase.QUALITY and not (by_exit_code and (plan.in_place or facts.rules_version > 1)):
        return Expectation(key=plan.quality_key, kind="true")
    if phase is Phase.COMPILE:
        return None
    if not phase.measures or plan.metric.key is None or plan.metric.format:
        return Expectation(key="", kind="nothing")
    return Expectation(key=plan.metric.key, kind="positive" if plan.metric.scale == "ratio" else "finite")


def _draw(facts: Facts, what: str, phase: Phase, number: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{facts.seed} {what} {phase} {number}".encode()).digest()[:8])
