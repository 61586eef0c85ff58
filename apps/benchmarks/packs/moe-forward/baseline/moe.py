"""A mixture-of-experts layer: each token goes to the top_k experts that the router likes best."""

from __future__ import annotations

import numpy as np


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def expert(token: np.ndarray, w_gate: np.ndarray, w_up: np.ndarray, w_down: np.ndarray) -> np.ndarray:
    gate = token @ w_gate
    return (gate / (1 + np.exp(-gate)) * (token @ w_up)) @ w_down


def forward(
    x: np.ndarray, w_router: np.ndarray, w_gate: np.ndarray, w_up: np.ndarray, w_down: np.ndarray, top_k: int
) -> np.ndarray:
    output = np.zeros_like(x)
    for row, token in enumerate(x):
        logits = token @ w_router
        chosen = np.argsort(-logits)[:top_k]
        for index, weight in zip(chosen, softmax(logits[chosen])):
            output[row] += weight * expert(token, w_gate[index], w_up[index], w_down[index])
    return output
