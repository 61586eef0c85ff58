"""Ask a platform something: a bounded command, or one of its guides."""

from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.errors import NotFound
from apps.experiments import handles, policy, submit
from apps.experiments.arguments import CommandArguments, GuideArguments, SubmitArguments
from apps.experiments.documents import CommandOutput, Guide
from apps.experiments.models import Experiment, Policy
from apps.experiments.platforms import registry
from apps.ledger import evidence

PAGE_CHARACTERS = 6000


def command(caller: Caller, task: Task, arguments: CommandArguments) -> CommandOutput | Experiment:
    name = arguments.platform or policy.of(task.project_id).default_platform
    platform = registry.get(name)
    if args := platform.as_submission(arguments.args):
        request_id = arguments.request_id or f"command-{evidence.digest([name, args])[:16]}"
        return submit.submit(caller, task, SubmitArguments(args=list(args), request_id=request_id, platform=name))
    printed = platform.command(handles.place_of(task), arguments.args)
    cut = "[the start is left out]\n" if len(printed.output) > PAGE_CHARACTERS else ""
    return CommandOutput(exit_code=printed.exit_code, output=cut + printed.output[-PAGE_CHARACTERS:])


def guide(task: Task | None, arguments: GuideArguments) -> Guide:
    folder = registry.get(
        arguments.platform or (policy.of(task.project_id) if task else Policy()).default_platform
    ).guides
    found = (
        str(path.relative_to(folder))
        for path in folder.rglob("*.md")
        if path.resolve().is_relative_to(folder.resolve())
    )
    names = sorted(found, key=lambda name: (name != "SKILL.md", name))[:200]
    if arguments.path is None:
        return Guide(documents=names)
    if arguments.path not in names:
        raise NotFound("guide_not_found", f"There is no guide {arguments.path!r}. These exist: {', '.join(names)}.")
    text, end = (folder / arguments.path).read_text("utf-8-sig"), arguments.offset + PAGE_CHARACTERS
    return Guide(documents=names, text=text[arguments.offset : end], next_offset=end if end < len(text) else None)
