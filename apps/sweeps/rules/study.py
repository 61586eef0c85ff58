"""An Optuna study in memory, rebuilt from a sweep's stored trials each time that it is needed.

Optuna takes long to import, so import this module only inside the function that needs it.
"""

import copy
import math
import zlib
from collections.abc import Sequence
from typing import Any, Protocol

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from apps.sweeps.rules.space import Choices, Dimension, Space

MEDIAN_STARTUP_TRIALS = 5
HALVING_FACTOR = 3
# TPE ignores a trial that has failed, and so would go on trying the values that make trials fail. It ranks a pruned
# trial that has no points last.
STATES = {
    "running": TrialState.RUNNING,
    "succeeded": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.PRUNED,
    "cancelled": TrialState.FAIL,
}

optuna.logging.set_verbosity(optuna.logging.WARNING)


class StoredTrial(Protocol):
    number: int
    params: Any
    status: str
    value: float | None
    checkpoints: Any
    rungs: Any


class Study:
    def __init__(self, space: Space, goal: str, trials: Sequence[StoredTrial]) -> None:
        """`trials` are all of the sweep's, in the order of their numbers."""
        self.space = space
        self.distributions = {name: _distribution(dimension) for name, dimension in space.items()}
        direction = StudyDirection.MINIMIZE if goal == "min" else StudyDirection.MAXIMIZE
        self.study = optuna.create_study(direction=direction, sampler=optuna.samplers.RandomSampler())
        self.study.add_trials(map(self._frozen, trials))

    def suggest(self, sampler: str, seed: int) -> dict[str, Any]:
        """The parameters of the next trial, which from then on counts as running."""
        self.study.sampler = self._sampler(sampler, seed)
        found = self.study.ask(self.distributions).params
        return {
            name: dimension.values[found[name]] if isinstance(dimension, Choices) else dimension.rounded(found[name])
            for name, dimension in self.space.items()
        }

    def judge(self, pruner: str, warmup_steps: int, trial: StoredTrial, first: int) -> int | None:
        """Show the pruner a running trial's checkpoints from the `first` on. Returns the step at which it would prune.

        Successive halving notes the trial's value at each rung. That is put into `trial.rungs`, to be stored.
        """
        judge = (
            optuna.pruners.MedianPruner(n_startup_trials=MEDIAN_STARTUP_TRIALS, n_warmup_steps=warmup_steps)
            if pruner == "median"
            else optuna.pruners.SuccessiveHalvingPruner(max(1, warmup_steps), reduction_factor=HALVING_FACTOR)
        )
        verdicts = []
        for count in range(first + 1, len(trial.checkpoints) + 1):
            so_far = copy.copy(self._current(trial))
            so_far.intermediate_values = _values(trial.checkpoints[:count])
            if judge.prune(self.study, so_far):
                verdicts.append(so_far.last_step)
        trial.rungs = dict(self._current(trial).system_attrs)
        return verdicts[0] if verdicts else None

    def _current(self, trial: StoredTrial) -> FrozenTrial:
        return self.study.get_trials(deepcopy=False)[trial.number - 1]

    def _sampler(self, name: str, seed: int) -> optuna.samplers.BaseSampler:
        if name == "grid":  # it takes the trial's number as a place in the grid, which it shuffles by the seed
            axes = {
                key: range(dimension.size) if isinstance(dimension, Choices) else dimension.points()
                for key, dimension in self.space.items()
            }
            return optuna.samplers.GridSampler(axes, seed=seed)
        # A new sampler with the sweep's own seed would give the same values for every trial.
        seed = zlib.crc32(f"{seed} {len(self.study.get_trials(deepcopy=False))}".encode())
        return optuna.samplers.TPESampler(seed=seed) if name == "tpe" else optuna.samplers.RandomSampler(seed=seed)

    def _frozen(self, trial: StoredTrial) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=STATES[trial.status],
            value=trial.value if trial.status == "succeeded" else None,
            params={
                name: dimension.index(trial.params[name]) if isinstance(dimension, Choices) else trial.params[name]
                for name, dimension in self.space.items()
            },
            distributions=self.distributions,
            intermediate_values={} if trial.status == "failed" else _values(trial.checkpoints),
            system_attrs=trial.rungs,
        )


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choices):  # by position, since Optuna would take true for 1
        return CategoricalDistribution(range(dimension.size))
    if dimension.is_whole:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.is_log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.is_log, dimension.step)


def _values(checkpoints: Sequence[tuple[int, float | None]]) -> dict[int, float]:
    return {step: math.nan if value is None else value for step, value in checkpoints}
