"""Faster, but the weights are normalised over all experts, and not over the chosen ones."""

import numpy as np


def forward(x, w_router, w_gate, w_up, w_down, top_k):
    logits = x @ w_router
    chosen = np.argsort(-logits, axis=1)[:, :top_k]
    scores = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights = np.take_along_axis(scores, chosen, axis=1)
    weights /= scores.sum(axis=1, keepdims=True)
    output = np.zeros_like(x)
    for expert in range(len(w_gate)):
        rows, slots = np.nonzero(chosen == expert)
        tokens = x[rows]
        gate = tokens @ w_gate[expert]
        hidden = gate / (1 + np.exp(-gate)) * (tokens @ w_up[expert])
        output[rows] += weights[rows, slots, None] * (hidden @ w_down[expert])
    return output
