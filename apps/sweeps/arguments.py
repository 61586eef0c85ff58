"""What callers send about sweeps. A sweep takes every option of an experiment, and passes it on to its trials."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from apps.agents.arguments import Minutes
from apps.agents.rules.conditions import Goal, usual_goal
from apps.experiments.arguments import Args, FromAPerson, SubmitArguments
from apps.ids import new_id
from apps.schemas import AnySpelling, Line
from apps.sweeps.rules import placeholders
from apps.sweeps.rules.space import Choices, Space, as_json, parse

MAX_TRIALS = 1000
MAX_PARALLEL = 100
DEFAULT_TRIALS = 20
# These are about the sweep as a whole. Its trials get their own.
NOT_PASSED_ON = {"request_id", "name", "group", "required_for_task", "check_interval_minutes"}

SpaceJson = Annotated[dict[str, Any], BeforeValidator(lambda given: as_json(parse(given)))]


class SweepArguments(SubmitArguments):
    args: Args = Field(description="An experiment's, with {param:NAME} for a value and {trial} for the trial's name.")
    space: SpaceJson = Field(description="By name: log:1e-5:1e-1, float:0:0.5, int:1:8, or a list.")
    metric: Line = Field(description="Its last value is a trial's result.")
    goal: Annotated[Goal, AnySpelling] | None = Field(None, description="Needed unless the metric's name tells.")
    sampler: Annotated[Literal["grid", "random", "tpe"], AnySpelling] | None = Field(
        None, description="By default tpe, or grid for lists alone."
    )
    pruner: Annotated[Literal["none", "median", "halving"], AnySpelling] = Field(
        "none", description="Stops a trial whose curve is behind."
    )
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = Field(
        None, description=f"By default {DEFAULT_TRIALS}, or the whole grid."
    )
    parallel: Annotated[int, Field(ge=1, le=MAX_PARALLEL)] = Field(1, description="Trials at once.")
    warmup_steps: Annotated[int, Field(ge=0, le=10**15)] | None = Field(
        None, description="No trial is pruned before this step. By default, a tenth of a whole trial."
    )
    max_failures: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = Field(
        5, description="It gives up if this many trials fail before any has a result."
    )
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = Field(None, description="Of the sampler.")
    check_interval_minutes: Minutes | None = Field(None, description="Between checks by its Task. By default, none.")
    group: Line | None = Field(None, description="Its name, and its trials' group.")
    name: Line | None = Field(None, description="What its trials' names begin with. By default, the group.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self._check_placeholders()
        if not (self.goal or usual_goal(self.metric)):
            raise ValueError("give {goal}, min or max, since the metric's name does not say which is better")
        if self.warmup_steps is not None and self.pruner == "none":
            raise ValueError("{warmup_steps} needs a {pruner}")
        if not self.required_for_task:
            raise ValueError("a sweep starts trials only while its Task is open, so leave {required_for_task} out")
        if self.chosen_sampler == "grid":
            if endless := [name for name, dimension in self.dimensions.items() if not dimension.size]:
                raise ValueError(f"a grid needs a list or a step for {endless[0]}, as in 0.1,0.01 or float:0:1:0.25")
            if self.grid_size > MAX_TRIALS:
                advice = "Make it smaller, or use the {sampler} random or tpe"
                raise ValueError(f"a grid may have {MAX_TRIALS:,} points, and this has {self.grid_size:,}. {advice}")
        return self

    def _check_placeholders(self) -> None:
        """Braces are doubled, since these messages go through `str.format`."""
        named = set(placeholders.names_in(self.template))
        if unknown := sorted(named - self.space.keys() - self.params.keys()):
            raise ValueError(f"{{{{param:{unknown[0][:80]}}}}} is not in the space, which has: {', '.join(self.space)}")
        if unused := [name for name in self.space if name not in named]:
            raise ValueError(f"{unused[0]!r} would change nothing. Put {{{{param:{unused[0]}}}}} in the command")
        if fixed := [name for name in self.space if name in self.params]:
            raise ValueError(f"{fixed[0]!r} is in both {{space}} and {{params}}")
        if self.completion_file and placeholders.TRIAL not in self.completion_file:
            raise ValueError("each trial needs its own {completion_file}, so put {{trial}} in its path")
        if any(placeholders.TRIAL not in pattern for pattern in self.outputs):
            raise ValueError("trials share a directory, so put {{trial}} in the path of each of the {outputs}")

    @property
    def template(self) -> dict[str, Any]:
        """The arguments that all its trials share, with their placeholders."""
        passed_on = SubmitArguments.model_fields.keys() - NOT_PASSED_ON
        return self.model_dump(mode="json", include=passed_on, exclude_defaults=True)

    @property
    def dimensions(self) -> Space:
        return parse(self.space)

    @property
    def chosen_sampler(self) -> str:
        only_lists = all(isinstance(one, Choices) for one in self.dimensions.values())
        return self.sampler or ("grid" if only_lists and not self.trials else "tpe")

    @property
    def grid_size(self) -> int:
        return math.prod(dimension.size or 0 for dimension in self.dimensions.values())

    @property
    def trial_count(self) -> int:
        if self.chosen_sampler == "grid":
            return min(self.trials or MAX_TRIALS, self.grid_size)
        return self.trials or DEFAULT_TRIALS


class SweepByHand(SweepArguments, FromAPerson):
    request_id: Line = Field(default_factory=lambda: new_id("req"), description="Makes it safe to send this again.")
