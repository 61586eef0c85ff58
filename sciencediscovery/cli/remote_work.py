"""Tasks and experiments on the server that SCIENCEDISCOVERY_URL names. See local_work.py for the other way."""

from typing import Any

from apps.ids import new_id
from sciencediscovery.cli import agent_wait
from sciencediscovery.cli.client import Client, part
from sciencediscovery.cli.lab import MOST_LISTED, Reply


class RemoteWork:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create_task(self, session_id: str | None, given: dict[str, Any]) -> Reply:
        return self._once(f"sessions/{self._client.session(session_id)['id']}/tasks", given)

    def tasks(self, **given: str | None) -> Reply:
        count, rows = self._client.rows("tasks", MOST_LISTED, **given)
        return {"count": count, "tasks": rows}

    def task(self, task_id: str, action: str = "", given: dict[str, Any] | None = None) -> Reply:
        if action:
            self._client.post(f"tasks/{part(task_id)}/{action}", given)
        return self._client.get(f"tasks/{part(task_id)}")

    def submit(self, given: dict[str, Any]) -> Reply:
        return self._once("experiments", given)

    def register(self, given: dict[str, Any]) -> Reply:
        return self._once("experiments/register", given)

    def experiments(self, **given: str | None) -> Reply:
        count, rows = self._client.rows("experiments", MOST_LISTED, **given)
        return {"count": count, "experiments": rows}

    def experiment(self, experiment_id: str, action: str = "") -> Reply:
        route = f"experiments/{part(experiment_id)}"
        return self._client.post(f"{route}/{action}") if action else self._client.get(route)

    def log(self, experiment_id: str) -> Reply:
        return self._client.get(f"experiments/{part(experiment_id)}/log")

    def csv(self, project_id: str | None, group: str) -> str:
        return self._client.text(f"{self._client.project_route(project_id)}/experiments.csv", group=group)

    def usage(self, project_id: str | None, days: int | None) -> Reply:
        return self._client.get(f"{self._client.project_route(project_id)}/usage/summary", days=days)

    def usage_csv(self, project_id: str | None, days: int | None) -> str:
        return self._client.text(f"{self._client.project_route(project_id)}/usage.csv", days=days)

    def wait(self, wanted: dict[str, Any]) -> Reply:
        if self._client.has_agent_token:
            return agent_wait.wait(self._client, wanted)
        return self._client.post("wait", wanted, repeatable=True)

    def is_up(self) -> bool:
        return True

    def _once(self, route: str, given: dict[str, Any]) -> Reply:
        return self._client.post(route, {"request_id": new_id("req"), **given}, repeatable=True)
