"""The layer in float64, as a masked softmax over all experts."""

from __future__ import annotations

import numpy as np


def reference(top_k: int, **given: np.ndarray) -> np.ndarray:
    x = given["x"].astype(np.float64)
    logits = x.dot(given["w_router"].astype(np.float64))
    ranked = np.sort(logits, axis=1)
    routed = logits >= ranked[:, [-top_k]]
    shares = np.where(routed, np.exp(logits - ranked[:, [-1]]), 0)
    shares /= shares.sum(axis=1)[:, None]

    total = np.zeros(x.shape)
    for expert, mask in enumerate(routed.T):
        gate, up, down = (given[name][expert].astype(np.float64) for name in ("w_gate", "w_up", "w_down"))
        half = x[mask].dot(gate) / 2
        # silu(2h) is h * (1 + tanh(h)).
        total[mask] += shares[mask, expert][:, None] * (half * (1 + np.tanh(half)) * x[mask].dot(up)).dot(down)
    return total
