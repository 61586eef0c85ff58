"""The bootstrap script, sent over SSH as text. It installs the Runner program and its key, then runs it.

Its lines begin with MARK, since a login script may have printed anything before them.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import os
import sys
from typing import Any

MARK = "@@sciencediscovery "


def main(order: dict[str, Any]) -> None:
    try:
        if not sys.platform.startswith("linux"):
            raise OSError(f"a Runner needs Linux, and this is {sys.platform}")
        data_dir = os.path.realpath(os.path.expanduser(order["data_dir"]))
        os.makedirs(data_dir, 0o700, exist_ok=True)
        os.makedirs(f"{data_dir}/program", 0o700, exist_ok=True)
        paths = {name: f"{data_dir}/program/{sha256[:16]}.{name}" for name, (sha256, _) in order["files"].items()}
        lacking = [name for name, (sha256, _) in order["files"].items() if _hash(paths[name]) != sha256]
        _send(lacking=lacking)
        for name in lacking:
            _receive_file(paths[name], *order["files"][name])
        with open(paths["key"]) as file:
            key = file.read()
        sys.path.append(paths["pyz"])
        serve = importlib.import_module("daemon.serve")
    except OSError as error:
        _send(error=str(error))
        return
    _send(ready=True)
    serve.on_streams(data_dir, key, order["version"])


def _send(**facts: Any) -> None:
    os.write(1, f"\n{MARK}{json.dumps(facts)}\n".encode())


def _hash(path: str) -> str | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()
    return None


def _receive_file(path: str, sha256: str, size: int) -> None:
    content = b""
    while len(content) < size and (chunk := os.read(0, size - len(content))):
        content += chunk
    if hashlib.sha256(content).hexdigest() != sha256:
        raise OSError("the Runner program was damaged on its way")
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    os.replace(draft, path)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
