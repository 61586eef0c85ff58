"""Warnings about likely mistakes in a protocol's commands. None is an error, since each can be intended."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from apps.campaigns.rules import commands
from apps.campaigns.rules.plan import Plan
from apps.runners.models import LOCAL

MAX_WARNINGS = 5
BUILD_TOOLS = ("make", "cargo", "go", "mvn", "gradle")


def warnings(plan: Plan, protocol_files: Collection[str], may_look: Callable[[Path], bool]) -> list[str]:
    named = {"measure": plan.measure_command, "quality": plan.quality_command, "build": plan.build_command}
    named |= {"service": plan.service.command if plan.service else None, "score": plan.score_command}
    found = [
        f"The {name} command {problem}."
        for name, argv in named.items()
        if argv and not plan.in_place  # where nothing is frozen, by design
        for problem in (*_about_placeholders(plan, name, argv), *_about_paths(plan, argv, protocol_files, may_look))
    ]
    return [*_about_defences(plan), *found][:MAX_WARNINGS]


def _about_defences(plan: Plan) -> Iterator[str]:
    metric = plan.metric
    if not plan.quality_command:
        yield "Quality was not checked: no validation command was given."
    if plan.holdout and "holdout" not in commands.placeholders([*plan.measure_command, *(plan.quality_command or [])]):
        yield "No command uses {holdout}, so the held-out cases are never tried."
    if plan.must_corroborate and metric.timing == ("time", None):
        yield f"{metric.key} looks like a time. Give its unit, or no more than the whole process's gain is claimed."


def _about_placeholders(plan: Plan, name: str, argv: list[str]) -> Iterator[str]:
    used = commands.placeholders(argv)
    writes_the_metric = name == ("score" if plan.score_command else "measure")
    if "result" not in used and writes_the_metric and (plan.metric.key or plan.outputs):
        yield "does not use {result}, so it cannot write its result"
    if name == "quality" and not used & {"protocol", "baseline"} and not plan.fixed_paths:
        yield "uses nothing from {protocol}, and no file is fixed, so a candidate may be able to change it"
    if name == "measure" and argv[0] in BUILD_TOOLS and not plan.build_command:
        yield f"starts with {argv[0]}, and there is no build command, so each timed run would compile the project too"


def _about_paths(
    plan: Plan, argv: list[str], protocol_files: Collection[str], may_look: Callable[[Path], bool]
) -> Iterator[str]:
    if plan.runner == LOCAL and not {"/", "{"} & set(argv[0]) and not shutil.which(argv[0], path=plan.env["PATH"]):
        yield f"starts with {argv[0][:100]}, which is no program on the PATH"
    for argument in argv:
        path = argument.rpartition("=")[2]
        if path.startswith("{protocol}/") and not commands.placeholders([path[1:]]):
            inside = os.path.normpath(path.removeprefix("{protocol}/"))
            if not any(inside in (".", file) or file.startswith(f"{inside}/") for file in protocol_files):
                yield f"names {path[:200]}, which the protocol does not have"
        elif path.startswith("/") and may_look(Path(os.path.realpath(path))):
            a_program = argument is argv[0] and not Path(path).is_relative_to(plan.repo)
            if not a_program and (os.path.isfile(path) or Path(path).is_relative_to(plan.repo)):  # noqa: PTH113
                yield f"names {path[:200]}, which is not frozen; use {{protocol}}, {{candidate}} or an input"
