"""A made-up Runner for the rules, which makes time, noise and faults exact."""

import json
import math
import random
from dataclasses import dataclass

from apps.campaigns.rules.judge import next_move
from apps.campaigns.rules.plan import RULES_VERSION, Metric, Plan
from apps.campaigns.rules.reading import Reading
from apps.campaigns.rules.records import Facts, Phase, SavedBlock, SavedStep

PLAN = Plan.model_construct(
    baseline_sha256="baseline",
    build_command=None,
    measure_command=["measure", "{seed}"],
    quality_command=["check", "{result}"],
    metric=Metric(key="score", unit="", direction="minimize", scale="ratio"),
    quality_key="passed",
    gate=0,
    warmups=1,
    max_pairs=60,
    repetitions=None,
    on_crash="block",
    round_mode="up_to",
    evaluation_timeout_seconds=900,
)
FACTS = Facts(
    kind="round", seed="seed", time_limit=900, candidate_sha256="candidate", sandboxed=True, rules_version=RULES_VERSION
)
OWN_CLOCK = Metric(key=None, unit="s", direction="minimize", scale="ratio")


def reported(unit="s", direction="minimize", **more):
    return Metric(**{"key": "score", "unit": unit, "direction": direction, "scale": "ratio", **more})


def play(score, *, seconds=lambda order: 1, crash=lambda order: False, usage=lambda order: None, facts=None, **changes):
    """A `score` that is a dict is the whole result."""
    plan, facts, blocks = PLAN.model_copy(update=changes), Facts(**{**dict(FACTS), **(facts or {})}), []
    while isinstance(move := next_move(plan, facts, blocks), list):
        assert move
        limit, used, steps, reason = Reading(plan, facts, blocks).seconds_left, 0, [], "finished"
        for order in move:
            took = min(seconds(order), limit - used)
            used += took
            code = None if took < seconds(order) else int(crash(order) and order.phase is not Phase.COMPILE)
            result = value if isinstance(value := score(order), dict) else {"score": value}
            steps.append(
                SavedStep(order, code, took, json.dumps({"passed": True, **result}).encode(), usage=usage(order))
            )
            if code != 0:
                reason = "halted" if code else "timed_out"
                break
        blocks.append(SavedBlock(move, steps, {"reason": reason, "seconds": used, "message": "", "free_memory": 8e9}))
    return move, [step for block in blocks for step in block.steps]


@dataclass
class Process:
    """One side's run, in seconds of a machine at its usual speed."""

    cpu: float = 1
    sleep: float = 0
    threads: int = 1
    memory: float = 1e7
    gpu: bool = False
    report: object = None  # takes the factors by which its wall clock and its CPU clock are slow, and gives the score


def race(baseline, candidate, *, noise=0.15, seed="seed", kind="round", metric=OWN_CLOCK, facts=None, **changes):
    """On a machine whose speed changes from run to run. A side may be a function that gives the Process of an order."""

    def process(order):
        side = candidate if order.side == "candidate" and kind != "check" else baseline
        return side(order) if callable(side) else side

    def slowness(order):
        own = random.Random(f"{seed} {order.name}")
        shared = random.Random(f"{seed} {order.phase} {order.number}")
        return math.exp(shared.gauss(0, noise) + own.gauss(0, noise / 30) if order.concurrent else own.gauss(0, noise))

    def seconds(order):
        run = process(order)
        return run.cpu * slowness(order) / (1 if order.concurrent else run.threads) + run.sleep

    def usage(order):
        run, cpu = process(order), process(order).cpu * slowness(order)
        figures = {"cpu_seconds": cpu, "peak_memory": run.memory, "waited_seconds": run.sleep, "used_gpu": run.gpu}
        return figures | {"parallel_seconds": cpu - cpu / run.threads}

    def score(order):
        report = process(order).report
        return report(slowness(order) * (1 + order.concurrent), slowness(order)) if report else None

    facts = {"seed": seed, "kind": kind, **(facts or {})}
    crash = changes.pop("crash", lambda order: order.side == "broken")
    return play(score, seconds=seconds, usage=usage, crash=crash, facts=facts, metric=metric, **changes)


def outcome(judgement):
    return judgement.assessment.verdict, judgement.assessment.reason


def row(judgement, key):
    return next(row for row in judgement.assessment.metrics if row.key == key)
