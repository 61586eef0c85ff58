"""The files that people write for a campaign: campaign.toml, and a usage export."""

import os
import tomllib
from pathlib import Path
from typing import Any

from apps.campaigns.arguments import Usage
from apps.errors import Invalid
from apps.projects.storage import files
from apps.schemas import ARTIFACT, as_list

_SAMPLING = {"max_pairs", "repetitions"}
_TABLES = {"env", "input"}  # merged name by name
_PATHS = ("directory", "repo", "protocol", "instructions", "holdout", "answers")


def read_config(path: Path, *, resolved: bool = False) -> dict[str, Any]:
    """The settings of `start`, with the keys in snake_case."""
    settings: dict[str, Any] = {}
    for key, value in files.parse(path, tomllib.loads, "TOML", resolved=resolved).items():
        name = key.lower().replace("-", "_")
        if name in settings:
            raise Invalid("invalid_file", f"{path} sets {name} twice, in two spellings.")
        settings[name] = value
    return settings


def laid_over(
    path: Path | None, given: dict[str, Any], *, at: Path | None = None, resolved: bool = False, afar: bool = False
) -> dict[str, Any]:
    """Merge `given` over the settings in a file. Relative paths start at the file's folder, or for `given` at `at`.

    A path on the Runner is left alone if that is another machine, as even `local` is for a CLI that works from `afar`.
    """
    stored = read_config(path, resolved=resolved) if path else {}
    runners = as_list((stored | given).get("runner", "local"))
    here = not afar and isinstance(runners, list) and "local" in [str(name).strip().lower() for name in runners]
    stored = _anchored(stored, path.absolute().parent, here) if path else stored
    return merged(stored, _anchored(given, at, here) if at else given)


def merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if given.keys() & _SAMPLING:  # two ways to say one thing, so either replaces both
        stored = {name: value for name, value in stored.items() if name not in _SAMPLING}
    both = {name: _entries(stored[name]) + _entries(given[name]) for name in _TABLES & stored.keys() & given.keys()}
    return stored | given | both


def _entries(table: Any) -> list[Any]:
    if isinstance(table, dict):
        return [f"{name}={value}" for name, value in table.items()]
    return table if isinstance(table, list) else [table]


def _anchored(settings: dict[str, Any], folder: Path, runner_is_here: bool) -> dict[str, Any]:
    """Make the paths absolute. What is not text is left for validation to name."""

    def anchor(value: Any) -> Any:
        is_path = value and isinstance(value, str) and "\0" not in value
        return str(folder / os.path.expanduser(value)) if is_path else value  # noqa: PTH111

    def anchor_input(value: Any) -> Any:
        return value if str(value).startswith(ARTIFACT) else anchor(value)

    def anchor_entry(entry: Any) -> Any:
        name, equals, value = entry.partition("=") if isinstance(entry, str) else ("", "", "")
        return f"{name}={anchor_input(value)}" if equals else entry

    result = settings | {name: anchor(settings[name]) for name in _PATHS if name in settings}
    if not runner_is_here:
        return result
    for name in ("python", "environment"):
        if "/" in str(settings.get(name)):  # a bare name is looked up
            result[name] = anchor(settings[name])
    match settings.get("input"):
        case dict(table):
            result["input"] = {name: anchor_input(value) for name, value in table.items()}
        case list(entries):
            result["input"] = [anchor_entry(entry) for entry in entries]
        case str(entry):
            result["input"] = anchor_entry(entry)
    return result


def read_usage(path: Path) -> Usage:
    data = files.read_json(path)
    try:
        return Usage.parse({key.lower(): value for key, value in data.items()} if isinstance(data, dict) else data)
    except Invalid as refusal:
        raise Invalid("invalid_file", f"{path} is no usage export. {refusal.message}") from refusal
