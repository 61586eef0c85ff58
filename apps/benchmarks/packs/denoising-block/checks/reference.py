"""The block in float64, one image and one head at a time."""

from __future__ import annotations

import math

import numpy as np


def reference(heads: int, **given: np.ndarray) -> np.ndarray:
    arrays = {name: array.astype(np.float64) for name, array in given.items()}
    images, conditions = arrays.pop("x"), arrays.pop("condition")
    return np.stack([_block(image, condition, heads, arrays) for image, condition in zip(images, conditions)])


def _block(x: np.ndarray, condition: np.ndarray, heads: int, weights: dict[str, np.ndarray]) -> np.ndarray:
    width = x.shape[1]
    modulation = (condition * _sigmoid(condition)).dot(weights["w_modulation"]).reshape(2, 3, width)

    shift, scale, gate = modulation[0]
    projected = (_standardised(x) * (scale + 1) + shift).dot(weights["w_qkv"]).reshape(len(x), 3, heads, -1)
    attended = np.hstack([_head(*projected[:, :, head].swapaxes(0, 1)) for head in range(heads)])
    x = x + attended.dot(weights["w_out"]) * gate

    shift, scale, gate = modulation[1]
    hidden = (_standardised(x) * (scale + 1) + shift).dot(weights["w_up"])
    # (1 + tanh(z)) / 2 is sigmoid(2z).
    hidden *= _sigmoid(math.sqrt(8 / math.pi) * hidden * (1 + 0.044715 * hidden * hidden))
    return x + hidden.dot(weights["w_down"]) * gate


def _head(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    affinity = keys.dot(queries.T) / math.sqrt(keys.shape[1])
    affinity = np.exp(affinity - affinity.max(axis=0))
    return (values.T.dot(affinity) / affinity.sum(axis=0)).T


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=1)[:, None]
    return centred / np.sqrt((centred * centred).mean(axis=1) + 1e-6)[:, None]


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(z, -700)))
