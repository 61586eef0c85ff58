"""How to ask the owner of an unfinished thing how it stands. Owners register by the prefix of their ids."""

from typing import Any

from django.utils.module_loading import import_string

_PROGRESS: dict[str, str] = {}


def on_check(prefix: str, function: str) -> None:
    """`function(id)` is called with no lock held. It is named, so that start-up need not import it."""
    _PROGRESS[prefix] = function


def progress(thing: str) -> dict[str, Any]:
    function = _PROGRESS.get(thing.partition("_")[0])
    return dict(import_string(function)(thing)) if function else {}
