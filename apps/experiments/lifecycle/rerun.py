"""Run an experiment's recorded code again, in the same group."""

import contextlib

from apps.accounts import masking, vault
from apps.accounts.users import Caller
from apps.agents.models import Task
from apps.errors import Conflict, Invalid
from apps.experiments.arguments import RerunArguments, SubmitArguments
from apps.experiments.lifecycle import by_hand, submit
from apps.experiments.models import Experiment
from apps.experiments.provenance import reading
from apps.experiments.provenance.records import Recipe
from apps.experiments.rules import parameters
from apps.experiments.rules.parameters import Command
from apps.runners import transport


def rerun(caller: Caller, original: Experiment, given: RerunArguments, task: Task | None = None) -> Experiment:
    """Under an agent's `task`, or else by hand in the original's directory."""
    recipe, resource = reading.require_code(original)[0], original.resource
    task = task or by_hand.task_beside(caller, original.task)
    if task.project_id != resource.project_id:
        raise Conflict("other_project", "That experiment is of another Project than your Task.")
    if task.runner != original.task.runner:
        where = transport.name_of(original.task.runner)
        raise Conflict("other_runner", f"It ran on {where}, where its data and packages are. Use a Task on {where}.")
    command = Command(recipe.args or resource.args or [], _env(caller, task, original, recipe, given))
    if any(original.run_id in text for text in (*command.args, *command.env.values())):
        with contextlib.suppress(Invalid):  # it only happens to be there
            command = parameters.change(command, "run_id", {}, given.request_id)
    for name, value in given.params.items():
        try:
            command = parameters.change(command, name, original.params, value)
        except Invalid:
            if not any(f"{{param:{name}}}" in one.declared for one in recipe.inputs.values()):
                raise
    options = {
        "args": command.args,
        "env": command.env,
        "inputs": {name: one.declared for name, one in recipe.inputs.items()},
        "outputs": recipe.outputs,
        "completion_file": recipe.completion_file,
        "params": original.params | given.params,
        "group": original.group or None,
        "platform": resource.account.platform,
        "environment": resource.environment or None,
        "required_for_task": not task.standing,
        "request_id": given.request_id,
        "name": given.name,
    }
    return submit.submit(caller, task, SubmitArguments.parse(options | recipe.sizes), original=original)


def _env(caller: Caller, task: Task, original: Experiment, recipe: Recipe, given: RerunArguments) -> dict[str, str]:
    """Secrets are used again only by the Task that was given them, or by its user in person."""
    secrets = [name for name, value in recipe.env.items() if masking.PLACEHOLDER in value and name not in given.env]
    is_theirs = original.task.created_by_id == caller.user.pk and not caller.only_project_id
    if secrets and not (is_theirs or (task.id == original.task_id and not task.standing)):
        raise Conflict("secrets_needed", f"It was given another's secrets. Send your own in env: {', '.join(secrets)}.")
    return dict(vault.unseal(recipe.sealed_env, {})) | given.env
