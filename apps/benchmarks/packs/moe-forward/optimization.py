from __future__ import annotations

import numpy as np
from checks.reference import reference  # noqa: F401 - the kit calls it

FUNCTION = "moe:forward"
OUTPUT_DTYPE = "float32"
RTOL = ATOL = 1e-3

TIMED_CASES = {
    "top-2-of-8": {"tokens": 384, "width": 64, "hidden": 128, "experts": 8, "top_k": 2},
    "top-4-of-24": {"tokens": 256, "width": 64, "hidden": 32, "experts": 24, "top_k": 4},
    "uneven-load": {"tokens": 512, "width": 64, "hidden": 96, "experts": 8, "top_k": 1, "skew": 1},
}
UNTIMED_CASES = {
    "one-token": {"tokens": 1, "width": 32, "hidden": 48, "experts": 8, "top_k": 2},
    "every-expert": {"tokens": 19, "width": 30, "hidden": 17, "experts": 3, "top_k": 3},
    "idle-experts": {"tokens": 100, "width": 32, "hidden": 32, "experts": 16, "top_k": 2, "skew": 3},
}
ROUTING_MARGIN = 1e-3


def make_inputs(
    rng: np.random.Generator, tokens: int, width: int, hidden: int, experts: int, top_k: int, skew: float = 0
) -> dict[str, object]:
    def weights(*shape: int) -> np.ndarray:
        """Uniform, with a variance of 1 / rows."""
        return (rng.random(shape, dtype=np.float32) - 0.5) * (12 / shape[-2]) ** 0.5

    w_router = weights(width, experts)
    common = skew * rng.standard_normal(width, dtype=np.float32)  # what all tokens share draws them to the same experts
    x = np.empty((tokens, width), np.float32)
    # In a near tie, rounding would choose the expert and fail a right candidate. Such tokens are drawn again.
    rows = np.arange(tokens)
    while rows.size:
        x[rows] = common + rng.standard_normal((rows.size, width), dtype=np.float32)
        gaps = np.diff(np.sort(x[rows] @ w_router, axis=1)[:, -top_k - 1 :], axis=1)
        rows = rows[(gaps < ROUTING_MARGIN).any(axis=1)]
    return {
        "x": x,
        "w_router": w_router,
        "w_gate": weights(experts, width, hidden),
        "w_up": weights(experts, width, hidden),
        "w_down": weights(experts, hidden, width),
        "top_k": top_k,
    }
