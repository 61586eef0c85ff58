"""What passes between the judge and the worker: lines of JSON on a socket, and arrays as bytes in shared memory."""

from __future__ import annotations

import json
import math
import mmap
import socket
from typing import Any, Sequence

import numpy as np

SHARED_BYTES = 2**30  # only the pages that are touched take memory
ALIGNMENT = 64
NUMERIC_KINDS = "biufc"


def shared_memory() -> mmap.mmap:
    return mmap.mmap(-1, SHARED_BYTES)


def view(memory: mmap.mmap, dtype: str, shape: Sequence[int], offset: int = 0) -> Any:
    if offset + math.prod(shape) * np.dtype(dtype).itemsize > SHARED_BYTES:
        raise ValueError("the inputs of one call, and its output, may take 1 GiB each")
    return np.ndarray(tuple(shape), dtype, buffer=memory, offset=offset)


def put(memory: mmap.mmap, array: Any, offset: int = 0) -> dict[str, Any]:
    """Returns the arguments with which `view` finds it again."""
    if array.dtype.kind not in NUMERIC_KINDS:
        raise TypeError(f"an array must hold numbers, and this one has dtype {array.dtype}")
    view(memory, array.dtype.name, array.shape, offset)[...] = array
    return {"dtype": array.dtype.name, "shape": list(array.shape), "offset": offset}


def put_arguments(memory: mmap.mmap, arguments: dict[str, Any]) -> dict[str, Any]:
    arrays, plain, offset = {}, {}, 0
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            arrays[name] = put(memory, value, offset)
            offset += value.nbytes + -value.nbytes % ALIGNMENT
        else:
            plain[name] = value.item() if isinstance(value, np.generic) else value
    return {"arrays": arrays, "plain": plain}


def view_arguments(memory: mmap.mmap, request: dict[str, Any]) -> dict[str, Any]:
    return {**request["plain"], **{name: view(memory, **place) for name, place in request["arrays"].items()}}


def send(link: socket.socket, message: dict[str, Any]) -> None:
    link.sendall(json.dumps(message).encode() + b"\n")
