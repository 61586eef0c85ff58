from __future__ import annotations

import numpy as np
from checks.reference import reference  # noqa: F401 - the kit calls it

FUNCTION = "block:forward"
OUTPUT_DTYPE = "float32"
RTOL = ATOL = 1e-3

TIMED_CASES = {
    "batched": {"batch": 4, "tokens": 48, "width": 64, "heads": 4},
    "long": {"batch": 1, "tokens": 192, "width": 64, "heads": 4},
    "wide": {"batch": 1, "tokens": 96, "width": 128, "heads": 4},
}
UNTIMED_CASES = {
    "one-token": {"batch": 2, "tokens": 1, "width": 32, "heads": 2},
    "odd-sizes": {"batch": 3, "tokens": 37, "width": 60, "heads": 5},
    # Scores above 88 overflow a float32 softmax that does not subtract their maximum.
    "sharp-attention": {"batch": 1, "tokens": 64, "width": 64, "heads": 4, "sharpness": 30},
}


def make_inputs(
    rng: np.random.Generator, batch: int, tokens: int, width: int, heads: int, sharpness: float = 1
) -> dict[str, object]:
    def weights(rows: int, columns: int) -> np.ndarray:
        """Uniform, with a variance of 1 / rows."""
        return (rng.random((rows, columns), dtype=np.float32) - 0.5) * (12 / rows) ** 0.5

    w_qkv = weights(width, 3 * width)
    w_qkv[:, :width] *= sharpness
    return {
        "x": rng.standard_normal((batch, tokens, width), dtype=np.float32),
        "condition": rng.standard_normal((batch, width), dtype=np.float32),
        "w_modulation": weights(width, 6 * width),
        "w_qkv": w_qkv,
        "w_out": weights(width, width),
        "w_up": weights(width, 4 * width),
        "w_down": weights(4 * width, width),
        "heads": heads,
    }
