"""A sentence-transformers model of the BERT family, with mean pooling, in NumPy.

The usual way to run one needs PyTorch: gigabytes to install, and seconds to import in every process that searches.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer, Truncation

MOST_TOKENS = 256
HEADING_WEIGHT = 0.4
WORDS = "embeddings.word_embeddings.weight"

Array = NDArray[np.float32]


class Encoder:
    def __init__(self, file_named: Callable[[str], Path]) -> None:
        config, pooling = (
            json.loads(file_named(name).read_text()) for name in ("config.json", "1_Pooling/config.json")
        )
        if (config["model_type"], config["hidden_act"], pooling.get("pooling_mode_mean_tokens")) != (
            "bert",
            "gelu",
            True,
        ):
            raise ValueError("only a BERT model with mean pooling can be used")
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        tokenizer = Tokenizer.from_file(file_named("tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        file: Any = safe_open(str(file_named("model.safetensors")), "numpy")
        self._weights = {name: file.get_tensor(name).astype(np.float32) for name in set(file.keys()) - {WORDS}}
        self._words = file.get_slice(WORDS)  # most of the file, and read only a row at a time

    def encode_passage(self, heading: str, text: str) -> Array:
        """Its own heading says what it is about, and would drown in the mean over its text."""
        vector = self.encode(f"{heading}\n{text}")
        if heading:
            vector = vector + HEADING_WEIGHT * self.encode(heading.rpartition(" / ")[2])
        return np.asarray(vector / np.linalg.norm(vector), np.float32)

    def encode(self, text: str) -> Array:
        """Of length 1."""
        tokens, weights = self._tokenizer.encode(text).ids, self._weights
        states = np.concatenate([self._words[token : token + 1] for token in tokens], dtype=np.float32)
        states += weights["embeddings.position_embeddings.weight"][: len(tokens)]
        states = self._norm(states + weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            attended = self._linear(self._attend(states, f"{layer}.attention.self"), f"{layer}.attention.output.dense")
            states = self._norm(states + attended, f"{layer}.attention.output")
            inner = _gelu(self._linear(states, f"{layer}.intermediate.dense"))
            states = self._norm(states + self._linear(inner, f"{layer}.output.dense"), f"{layer}.output")
        mean = states.mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), np.float32)

    def _attend(self, states: Array, name: str) -> Array:
        query, key, value = (
            self._linear(states, f"{name}.{part}").reshape(len(states), self._heads, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(shares @ value / shares.sum(axis=-1, keepdims=True)).swapaxes(0, 1).reshape(states.shape)

    def _linear(self, states: Array, name: str) -> Array:
        return np.asarray(states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _norm(self, states: Array, name: str) -> Array:
        scaled = (states - states.mean(axis=-1, keepdims=True)) / np.sqrt(
            states.var(axis=-1, keepdims=True) + self._epsilon
        )
        return np.asarray(scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"])


def _gelu(x: Array) -> Array:
    """By its usual approximation, since NumPy has no erf."""
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x))))
