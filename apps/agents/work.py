from apps.agents.models import Task, Turn
from apps.ledger.work import WorkKind


class Tasks(WorkKind):
    def supervise(self) -> None:
        from apps.agents.running import residents

        residents.tend()

    def stop_supervising(self) -> None:
        from apps.agents.running import residents

        residents.dismiss_all()

    def progress(self, work_id: str) -> dict[str, str]:
        task = Task.objects.get(pk=work_id)
        return {"status": task.state} | ({"needs_person": task.attention[:500]} if task.attention else {})

    def uses_workspace(self, session_id: str, runner: str) -> bool:
        return Turn.objects.filter(state=Turn.State.RUNNING, task__session=session_id, task__runner=runner).exists()
