"""The child process that imports the candidate. Nothing here is trusted: the candidate can rewrite all of it."""

from __future__ import annotations

import importlib
import json
import mmap
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any, Callable

import numpy as np

from . import channel


def serve(link: socket.socket, memory: mmap.mmap, candidate: Path) -> None:
    """The first message names the function, and each later one is a call."""
    requests = map(json.loads, link.makefile("rb"))
    first = next(requests, None)
    if first is None:
        return
    try:
        function = _load(candidate, first["function"])
        _reply(link, {})
        for request in requests:
            output = function(**channel.view_arguments(memory, request))
            if isinstance(output, (np.ndarray, np.generic)):
                _reply(link, channel.put(memory, np.asarray(output)))
            else:
                _reply(link, {"error": f"it returned {type(output).__name__}, and must return a NumPy array"})
    except BaseException as error:
        traceback.print_exc()
        _reply(link, {"error": _describe(error, candidate)})


def _load(candidate: Path, name: str) -> Callable[..., Any]:
    # The candidate's folders take the protocol's place, and it may have a module named like our package.
    sys.path[:1] = [str(candidate), str(candidate / "src")]
    for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == __package__]:
        del sys.modules[loaded]
    os.chdir(candidate)
    module, _, attribute = name.partition(":")
    function: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    return function


def _reply(link: socket.socket, message: dict[str, Any]) -> None:
    sys.stdout.flush()  # this process is killed, so what the candidate printed would be lost
    sys.stderr.flush()
    channel.send(link, message)


def _describe(error: BaseException, candidate: Path) -> str:
    inside = f"{candidate}/"
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(inside)]
    where = f" at {own[-1].filename[len(inside) :]}:{own[-1].lineno}" if own else ""
    return f"it raised {type(error).__name__}{where}: {str(error)[:600]}"
