"""One block of a diffusion transformer, with adaLN modulation."""

from __future__ import annotations

import numpy as np


def layer_norm(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-6)


def silu(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.exp(-x))


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def attention(x: np.ndarray, w_qkv: np.ndarray, w_out: np.ndarray, heads: int) -> np.ndarray:
    batch, tokens, width = x.shape
    q, k, v = (part.reshape(batch, tokens, heads, -1) for part in np.split(x @ w_qkv, 3, axis=-1))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(width // heads)
    mixed = np.einsum("bhqk,bkhd->bqhd", softmax(scores), v)
    return mixed.reshape(batch, tokens, width) @ w_out


def forward(
    x: np.ndarray,
    condition: np.ndarray,
    w_modulation: np.ndarray,
    w_qkv: np.ndarray,
    w_out: np.ndarray,
    w_up: np.ndarray,
    w_down: np.ndarray,
    heads: int,
) -> np.ndarray:
    modulation = (silu(condition) @ w_modulation)[:, None, :]
    shift1, scale1, gate1, shift2, scale2, gate2 = np.split(modulation, 6, axis=-1)
    x = x + gate1 * attention(layer_norm(x) * (1 + scale1) + shift1, w_qkv, w_out, heads)
    x = x + gate2 * (gelu((layer_norm(x) * (1 + scale2) + shift2) @ w_up) @ w_down)
    return x.astype(np.float32)
