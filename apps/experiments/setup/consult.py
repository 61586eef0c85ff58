"""Ask a platform something: a bounded command, or one of its guides."""

import os
from pathlib import Path

from apps.accounts import masking
from apps.accounts.users import Caller
from apps.agents.lifecycle import state
from apps.agents.models import Task
from apps.errors import NotFound
from apps.experiments.accounting import policy
from apps.experiments.arguments import CommandArguments, GuideArguments, SubmitArguments
from apps.experiments.lifecycle import handles, submit
from apps.experiments.models import Experiment, Policy
from apps.experiments.platforms import registry
from apps.experiments.rules.outcome import SERVICES
from apps.experiments.schemas import CommandOutput, Guide
from apps.ledger import evidence

PAGE_CHARACTERS = 6000
MAX_GUIDES = 200


def command(caller: Caller, task: Task, arguments: CommandArguments) -> CommandOutput | Experiment:
    name = arguments.platform or policy.of(task.project_id).default_platform
    platform = registry.usable(caller, name)
    if args := platform.as_submission(arguments.args):
        request_id = arguments.request_id or f"command-{evidence.digest([name, args])[:16]}"
        order = SubmitArguments(args=list(args), request_id=request_id, platform=name)
        return submit.submit(caller, task, order, optional_kinds=SERVICES)  # a command can promise no completion file
    state.require_open(task)
    printed = platform.command(handles.place_of(task), arguments.args)
    output, third = masking.for_project(task.project_id).text(printed.output), PAGE_CHARACTERS // 3
    if len(output) > PAGE_CHARACTERS:
        output = f"{output[: 2 * third]}\n[{len(output) - 3 * third:,} characters are left out]\n{output[-third:]}"
    going_on = "It is still running. Follow it with command_status." if printed.command_id else None
    return CommandOutput(exit_code=printed.exit_code, output=output, command_id=printed.command_id, message=going_on)


def guide(caller: Caller, task: Task | None, arguments: GuideArguments) -> Guide:
    platform = registry.get(arguments.platform or (policy.of(task.project_id) if task else Policy()).default_platform)
    files = _markdown(Path(platform.settings.guides)) if platform.settings.guides else {}
    files |= {f"server/{name}" if name in files else name: path for name, path in _markdown(platform.guides).items()}
    names = sorted(files, key=lambda name: (not name.endswith("SKILL.md"), name))[:MAX_GUIDES]
    if arguments.path is None:
        return Guide(documents=names, platforms=registry.usable_names(caller))
    if arguments.path not in files:
        raise NotFound("guide_not_found", f"There is no guide {arguments.path!r}. These exist: {', '.join(names)}.")
    text, end = files[arguments.path].read_text("utf-8-sig", "replace"), arguments.offset + PAGE_CHARACTERS
    return Guide(documents=names, text=text[arguments.offset : end], next_offset=end if end < len(text) else None)


def _markdown(folder: Path) -> dict[str, Path]:
    if not os.path.isdir(folder):  # noqa: PTH112 - Path's own raises for a name that is too long
        return {}
    found = (path for path in folder.rglob("*.[mM][dD]") if path.resolve().is_relative_to(folder.resolve()))
    return {str(path.relative_to(folder)): path for path in found if path.is_file()}
