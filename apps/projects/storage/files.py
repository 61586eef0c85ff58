"""Read a small file that a caller has named."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from apps.errors import Invalid
from apps.runners.daemon.filesystem import safe_paths

LIMIT = 2**20


def read_bytes(path: Path, *, resolved: bool = False) -> bytes:
    """Read a file of up to 1 MiB. With `resolved`, a link that has appeared in the path is not followed."""
    try:
        with safe_paths.file(str(path)) if resolved else path.open("rb") as file:
            content = file.read(LIMIT + 1)
    except OSError as error:
        raise Invalid("invalid_file", f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > LIMIT:
        raise Invalid("invalid_file", f"{path} is larger than 1 MiB.")
    return content


def read_text(path: Path, *, resolved: bool = False) -> str:
    try:
        return read_bytes(path, resolved=resolved).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise Invalid("invalid_file", f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    return parse(path, json.loads, "JSON")


def parse(path: Path, loads: Callable[[str], Any], kind: str, *, resolved: bool = False) -> Any:
    try:
        return loads(read_text(path, resolved=resolved))
    except RecursionError as error:
        raise Invalid("invalid_file", f"{path} is nested too deeply.") from error
    except ValueError as error:
        raise Invalid("invalid_file", f"{path} is not valid {kind}: {error}.") from error
