"""Read a scope's configuration file. The CLI does this too, to learn which files to upload."""

import json
import tomllib
from pathlib import Path
from typing import Any

from apps.errors import Invalid
from apps.methods.contract.config import ScopeConfig
from apps.methods.contract.terms import Method
from apps.projects.storage import files


def read(method: Method, path: Path | None) -> tuple[ScopeConfig, list[str]]:
    """The configuration, and the paths that it names, relative to its folder."""
    if path is None:
        return method.config.read({})
    form = (json.loads, "JSON") if path.suffix.lower() == ".json" else (tomllib.loads, "TOML")
    given: Any = files.parse(path, *form, resolved=True)
    if given == {}:  # a scope's id can be used only once
        raise Invalid("invalid_configuration", f"{path} has no settings. Fill it in, or name no file for the defaults.")
    try:
        return method.config.read(given)
    except Invalid as refusal:
        message = f"{path} is no configuration for {method.id}. {refusal.message}"
        raise Invalid("invalid_configuration", message, **refusal.details) from refusal
