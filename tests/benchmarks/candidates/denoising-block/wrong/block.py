"""Faster, but the scores are scaled by the width of the model, and not of a head."""

import math

import numpy as np


def modulated_norm(x, shift, scale):
    x = x - x.mean(axis=-1, keepdims=True)
    x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
    x *= 1 + scale
    x += shift
    return x.reshape(-1, x.shape[-1])


def forward(x, condition, w_modulation, w_qkv, w_out, w_up, w_down, heads):
    batch, tokens, width = x.shape
    modulation = (condition / (1 + np.exp(-condition)) @ w_modulation).reshape(batch, 6, 1, width)
    shift1, scale1, gate1, shift2, scale2, gate2 = modulation.swapaxes(0, 1)

    qkv = modulated_norm(x, shift1, scale1) @ w_qkv
    q, k, v = qkv.reshape(batch, tokens, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = (q / math.sqrt(width)) @ k.swapaxes(-1, -2)
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    mixed = scores @ v / scores.sum(axis=-1, keepdims=True)
    x = x + gate1 * (mixed.swapaxes(1, 2).reshape(-1, width) @ w_out).reshape(x.shape)

    hidden = modulated_norm(x, shift2, scale2) @ w_up
    inner = hidden * hidden
    inner *= 0.044715 * math.sqrt(2 / math.pi)
    inner += math.sqrt(2 / math.pi)
    inner *= hidden
    np.tanh(inner, out=inner)
    inner += 1
    inner *= hidden
    return x + 0.5 * gate2 * (inner @ w_down).reshape(x.shape)
