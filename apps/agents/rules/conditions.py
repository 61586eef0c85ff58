"""The conditions of `wake_when`: what an agent may send, and how each is worded."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from apps.schemas import Arguments, Line

MAX_CONDITIONS = 10
TESTS = ("above", "below", "not_finite", "no_improvement_steps", "no_output_minutes")
Goal = Literal["min", "max"]
_GOALS: dict[Goal, set[str]] = {
    "min": {"loss", "error", "err", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer", "cer", "fid"},
    "max": {"accuracy", "acc", "reward", "return", "f1", "auc", "auroc", "bleu", "precision", "recall", "iou", "psnr"},
}


def usual_goal(metric: str) -> Goal | None:
    """Whether less or more is better, if the words of the metric's name leave no doubt."""
    words = set(re.split(r"[^a-z0-9]+", metric.lower()))
    goals = [goal for goal, known in _GOALS.items() if known & {*words, *(word.rstrip("15") for word in words)}]
    return goals[0] if len(goals) == 1 else None


class Condition(Arguments):
    metric: Line | None = None
    above: float | None = None
    below: float | None = None
    not_finite: bool = False
    no_improvement_steps: Annotated[int, Field(ge=1, le=10**15)] | None = None
    goal: Goal | None = None
    no_output_minutes: Annotated[float, Field(ge=1, le=10**5)] | None = None

    @model_validator(mode="after")
    def _is_one_test(self) -> Self:
        tests = self.model_dump(include=set(TESTS), exclude_defaults=True)
        if len(tests) != 1:
            raise ValueError(f"a condition has exactly one of {', '.join(TESTS)}. Send a list for several")
        if self.no_output_minutes and self.metric:
            raise ValueError("no_output_minutes is about the whole job, so leave metric out")
        if not (self.metric or self.not_finite or self.no_output_minutes):
            raise ValueError(f"{next(iter(tests))} needs a metric, which is the name of a curve")
        if self.no_improvement_steps and not (self.goal or usual_goal(self.metric or "")):
            raise ValueError("send a goal, min or max, since that metric's name does not say which is better")
        return self

    def stored(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def __str__(self) -> str:
        if self.no_output_minutes:
            return f"it has no output for {self.no_output_minutes:g} min"
        if self.no_improvement_steps:
            return f"{self.metric} does not improve for {self.no_improvement_steps:,} steps"
        if self.not_finite:
            return f"{self.metric or 'a value'} is not finite"
        return (
            f"{self.metric} is below {self.below:g}" if self.above is None else f"{self.metric} is above {self.above:g}"
        )


Conditions = Annotated[
    list[Condition],
    BeforeValidator(lambda given: [given] if isinstance(given, dict) else given),
    Field(max_length=MAX_CONDITIONS),
]
