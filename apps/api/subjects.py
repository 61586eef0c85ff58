"""What operations act on, and how each is fetched for a caller. Functions are named, so that this needs no Django."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Subject:
    load: str = ""  # `load(caller, id)`. With none, the handler gets the id itself
    project: str = ""  # the attribute that leads to its Project, in which the operation's role is checked
    nested: bool = False  # `load` takes the subject before it in the route, and not the caller
    converter: str = "slug"  # Django's, for the route
    tool_arguments: tuple[str, ...] = ()  # with which an MCP tool names it
    find: str = ""  # `find(caller, *tool_arguments)`, where that is not `load`


SUBJECTS = {
    "project": Subject("apps.projects.access.get_project", "self"),
    "session": Subject(
        "apps.projects.access.get_session",
        "project",
        tool_arguments=("session",),
        find="apps.projects.organise.named_session",
    ),
    "session_or_task": Subject(
        project="project", tool_arguments=("session", "task_id"), find="apps.agents.access.session_of_agent"
    ),
    "sync": Subject("apps.projects.storage.sync.get_sync", tool_arguments=("sync_id",)),
    "runner": Subject("apps.runners.access.usable_runner", converter="str"),
    "host": Subject("apps.runners.access.visible_host", converter="str"),
    "environment": Subject("apps.runners.access.get_environment", nested=True, converter="str"),
    "number": Subject("apps.runners.access.get_revision", nested=True, converter="int"),
    "agent": Subject("apps.agents.access.profile_named", nested=True),
    "task": Subject(
        "apps.agents.access.get_task", "project", tool_arguments=("task_id",), find="apps.agents.access.own_task"
    ),
    "own_task": Subject("apps.agents.access.own_task", tool_arguments=("task_id",)),
    "document": Subject("apps.knowledge.library.get_document", nested=True),
    "campaign": Subject(
        "apps.campaigns.access.get_campaign",
        "session.project",
        tool_arguments=("campaign_id", "directory"),
        find="apps.campaigns.access.named_campaign",
    ),
    "attempt": Subject("apps.campaigns.access.get_attempt", nested=True),
    "run": Subject("apps.campaigns.access.get_run", tool_arguments=("run_id",)),
    "experiment": Subject(
        "apps.experiments.access.get_experiment",
        "task.project",
        tool_arguments=("experiment_id", "task_id"),
        find="apps.experiments.access.own_experiment",
    ),
    "project_experiment": Subject("apps.experiments.access.get_result", tool_arguments=("experiment_id",)),
    "session_experiment": Subject("apps.experiments.access.get_experiment", tool_arguments=("experiment_id",)),
    "sweep": Subject(
        "apps.sweeps.access.get_sweep",
        "project",
        tool_arguments=("sweep_id", "task_id"),
        find="apps.sweeps.access.own_sweep",
    ),
    "command": Subject("apps.experiments.commands.get_command", tool_arguments=("command_id",)),
    "job": Subject("apps.benchmarks.dispatch.get_job", "session.project", tool_arguments=("job",)),
    "pack": Subject(tool_arguments=("pack",)),
    "scope": Subject("apps.methods.access.get_scope", "session.project"),
    "scope_job": Subject("apps.methods.execution.jobs.get_job", nested=True),
    "authorization": Subject("apps.methods.access.get_authorization", "scope.session.project"),
    "artifact": Subject("apps.methods.access.get_artifact"),
    **dict.fromkeys(["name", "user"], Subject(converter="str")),
    **dict.fromkeys(["sha256", "token"], Subject()),
}
