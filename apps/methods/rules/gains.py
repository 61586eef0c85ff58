"""A confidence bound on one policy's gain over another, from their rewards on the same tasks."""

import math
from collections.abc import Sequence

import numpy as np

STAKES = np.array([[0.02], [0.05], [0.1], [0.2], [0.4], [0.6], [0.8], [0.95]])
HALVINGS = 30


def lower_bound(differences: Sequence[float], span: float, risk: float) -> float:
    """A bound that the true mean is below with probability at most `risk`, for independent tasks of any distribution.

    A difference lies within `span` of zero. A gambler bets a fixed share of their wealth, task by task, that the mean
    is above some value. If it is not, the expected wealth is at most 1, so it reaches 1 / risk at most that often.
    """
    shares = (np.array(differences) + span) / (2 * span)
    ruled_out, possible = 0.0, 1.0
    for _ in range(HALVINGS):
        mean = (ruled_out + possible) / 2
        wealths = np.log1p(STAKES * (shares / mean - 1)).sum(axis=1)
        if np.logaddexp.reduce(wealths) >= math.log(len(STAKES) / risk):
            ruled_out = mean
        else:
            possible = mean
    return (2 * ruled_out - 1) * span


def risk_of_attempt(confidence: float, attempt: int) -> float:
    """An attempt's share of the error rate: 1/2, 1/6, 1/12, ... These sum to 1, so more attempts add no risk."""
    return (1 - confidence) / (attempt * (attempt + 1))
