"""What higher apps tell this one. They register functions by name, so that start-up need not import them."""

from typing import Any, NamedTuple

from django.utils.module_loading import import_string

_PROGRESS: dict[str, str] = {}
_DUTIES: list[str] = []
_AFTER_TURN: list[str] = []
_LEFT_RUNNING: list[str] = []


class Duty(NamedTuple):
    """Work that a Task must see through before it may finish, though it awaits nothing of it just now."""

    id: str
    title: str
    link: str
    advice: str


def on_check(prefix: str, function: str) -> None:
    """`function(id)` says how an unfinished thing with this prefix stands. It is called with no lock held."""
    _PROGRESS[prefix] = function


def on_duty(function: str) -> None:
    """`function(task_id)` gives a Duty or None. It is called while the Task is locked, and only reads."""
    _DUTIES.append(function)


def on_turn_end(function: str) -> None:
    """`function(task_id)` is called once the end of a turn is committed."""
    _AFTER_TURN.append(function)


def on_leaving(function: str) -> None:
    """`function(task_id)` gives the ids of things that have posted their result, and have left something running."""
    _LEFT_RUNNING.append(function)


def progress(thing: str) -> dict[str, Any]:
    function = _PROGRESS.get(thing.partition("_")[0])
    return dict(import_string(function)(thing)) if function else {}


def duty(task_id: str) -> Duty | None:
    return next(filter(None, (import_string(function)(task_id) for function in _DUTIES)), None)


def left_running(task_id: str) -> list[str]:
    return [thing for function in _LEFT_RUNNING for thing in import_string(function)(task_id)]


def turn_ended(task_id: str) -> None:
    for function in _AFTER_TURN:
        import_string(function)(task_id)
