"""A sentence-transformers model of the BERT family, in NumPy.

The usual way to run one needs PyTorch: gigabytes to install, and seconds to import in every process that searches.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, Truncation

from apps.knowledge.rules.weights import Array, Weights

MAX_TOKENS = 256
HEADING_WEIGHT = 0.4
WORDS = "embeddings.word_embeddings.weight"


class Encoder:
    def __init__(self, file_named: Callable[[str], Path]) -> None:
        config, pooling = (
            json.loads(file_named(name).read_text()) for name in ("config.json", "1_Pooling/config.json")
        )
        if config["model_type"] not in ("bert", "xlm-roberta") or config["hidden_act"] != "gelu":
            raise ValueError("only a BERT or XLM-RoBERTa model can be used")
        modes = [name for name, used in pooling.items() if name.startswith("pooling_mode_") and used]
        if modes not in (["pooling_mode_mean_tokens"], ["pooling_mode_cls_token"]):
            raise ValueError("only a model with mean or CLS pooling can be used")
        self._pooled = slice(1 if modes == ["pooling_mode_cls_token"] else None)
        self._first_position = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        tokenizer = Tokenizer.from_file(file_named("tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        self._file = Weights(file_named("model.safetensors"))
        # The words' vectors are most of the file, and are read only as they are needed.
        self._weights = {name: self._file.read(name) for name in self._file.names() - {WORDS}}

    def encode_passage(self, heading: str, text: str) -> Array:
        """Embed a passage. Its last heading gets extra weight, since it would be lost in the mean over the text."""
        vector = self.encode(f"{heading}\n{text}")
        if heading:
            vector = vector + HEADING_WEIGHT * self.encode(heading.rpartition(" / ")[2])
        return np.asarray(vector / np.linalg.norm(vector), np.float32)

    def encode(self, text: str) -> Array:
        """Embed a text as a unit vector."""
        tokens, weights = self._tokenizer.encode(text).ids, self._weights
        states = self._file.read(WORDS, tokens)
        states += weights["embeddings.position_embeddings.weight"][self._first_position :][: len(tokens)]
        states = self._norm(states + weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            attended = self._linear(self._attend(states, f"{layer}.attention.self"), f"{layer}.attention.output.dense")
            states = self._norm(states + attended, f"{layer}.attention.output")
            inner = _gelu(self._linear(states, f"{layer}.intermediate.dense"))
            states = self._norm(states + self._linear(inner, f"{layer}.output.dense"), f"{layer}.output")
        mean = states[self._pooled].mean(axis=0)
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
    """GELU by its tanh approximation, since NumPy has no erf."""
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x))))
