"""Tasks: what people do with them, and what their agents do."""

from apps.agents import arguments
from apps.api.declare import operation
from apps.schemas import Arguments, Line


@operation("GET tasks", role="user", command="task list")
class FindTasks(Arguments):
    """Your Tasks, newest first."""

    session: Line | None = None
    state: Line | None = None
    group: Line | None = None


@operation("GET sessions/<session>/tasks")
class ListTasks(Arguments):
    """A Session's Tasks, newest first."""


@operation("POST sessions/<session>/tasks", status=201, command="task create")
class CreateTask(arguments.TaskArguments):
    """Give an agent a job. It starts when a model slot is free."""


@operation("GET tasks/<task>", command="task show TASK")
class GetTask(Arguments):
    """How a Task stands, and why it cannot finish yet."""


@operation("POST tasks/<task>/pause", page=True, command="task pause TASK")
class PauseTask(Arguments):
    """Start no further turn. A running one goes on to its end."""


@operation("POST tasks/<task>/resume", page=True, command="task resume TASK")
class ResumeTask(arguments.ResumeArguments):
    """Let a paused Task go on. With a message, this also wakes one that is waiting."""


@operation("POST tasks/<task>/cancel", page=True, command="task cancel TASK")
class CancelTask(Arguments):
    """Stop a Task and its sub-agents. Its experiments go on."""


@operation("POST tasks/<task>/close", page=True, command="task close TASK")
class CloseResident(Arguments):
    """End a resident agent's process. Its conversation is resumed in a new one when there is news."""


@operation(
    "POST tasks/<task>/finish", page=True, tool="tasks/finish_task", command="task finish TASK", destructive=True
)
class FinishTask(arguments.FinishArguments):
    """Complete a Task. Refused while a required result is running, is unknown, or has not reached its agent."""


@operation("POST tasks/<task>/wait", read_only=True)
class WaitForResults(arguments.WaitArguments):
    """Wait up to 20 s for results that a Task awaits."""


@operation("GET tasks/<task>/turns")
class ListTurns(Arguments):
    """A Task's turns."""


@operation("GET tasks/<task>/activities")
class ListActivities(Arguments):
    """Its agent's messages and tool calls, shortened."""


@operation("GET tasks/<task>/notifications")
class ListNotifications(Arguments):
    """The news that its agent was sent."""


@operation("GET tasks/<task>/receipts")
class ListReceipts(Arguments):
    """The proofs that results reached its agent."""


@operation("POST projects/<project>/reopen", status=204, page=True, command="task reopen")
class ReopenForTasks(arguments.ReopenArguments):
    """Let a group or a Project take Tasks again, after an agent has completed it."""


@operation(tool="tasks/start_task", outside_only=True)
class StartTask(arguments.StartArguments):
    """Start a Task to work under. Experiments and campaign rounds that you submit then belong to it."""


@operation(tool="tasks/defer_task", under_task=True)
class DeferTask(arguments.DeferArguments):
    """Sleep until there is news of these experiments, campaign attempts or sub-agents. End your turn after this."""


@operation(tool="tasks/wait", under_task=True, read_only=True, outside_only=True)
class WaitAsAgent(arguments.WaitArguments):
    """Wait up to 20 s for results. For longer work, run `sciencediscovery wait ID...` in the background."""


@operation(tool="tasks/get_result", under_task=True, read_only=True)
class GetResult(Arguments):
    """The stored result of an experiment, a campaign attempt or a sub-agent's Task that your Task awaits."""

    id: Line


@operation(tool="tasks/create_task", subject="own_task")
class Delegate(arguments.Work):
    """Give work to a sub-agent, in a subdirectory of yours. Defer on its id; you cannot finish before it has."""


@operation(tool="tasks/route_to_agent", subject="own_task", destructive=True)
class RouteToAgent(arguments.RouteArguments):
    """Like finish_task, and a new Task for another agent takes over your directory."""


@operation(tool="tasks/complete_group", subject="own_task", destructive=True)
class CompleteGroup(arguments.CompleteArguments):
    """Like finish_task, and your group takes no more Tasks. All its others must have ended."""


@operation(tool="tasks/complete_project", subject="own_task", destructive=True)
class CompleteProject(arguments.CompleteArguments):
    """Like finish_task, and the Project takes no more Tasks. All its others must have ended."""
