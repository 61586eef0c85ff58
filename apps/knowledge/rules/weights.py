"""A safetensors file, mapped into memory. That format's own reader cannot give bfloat16 to NumPy."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Weights:
    def __init__(self, path: Path) -> None:
        file = np.memmap(path, np.uint8, "r")
        start = 8 + int.from_bytes(file[:8].tobytes(), "little")
        self._stored = {
            name: file[start:][slice(*about["data_offsets"])].view(_STORED_AS[about["dtype"]]).reshape(about["shape"])
            for name, about in json.loads(file[8:start].tobytes()).items()
            if name != "__metadata__" and about["dtype"] in _STORED_AS
        }

    def names(self) -> set[str]:
        return set(self._stored)

    def read(self, name: str, rows: list[int] | slice = slice(None)) -> Array:
        stored = np.array(self._stored[name][rows])
        if stored.dtype.kind == "u":  # a bfloat16 is the upper half of a float32
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.float32, copy=False)
