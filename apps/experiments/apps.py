from typing import TYPE_CHECKING

from django.apps import AppConfig

if TYPE_CHECKING:
    from apps.projects.models import Session


class ExperimentsConfig(AppConfig):
    name = "apps.experiments"

    def ready(self) -> None:
        from apps.agents import kinds
        from apps.experiments import live
        from apps.projects import locations
        from apps.runners import executions, health, pins

        executions.on_change("res", _wake)
        health.on_return(_wake_account)
        kinds.on_check("exp", "apps.experiments.settle.progress")
        kinds.on_leaving("apps.experiments.live.left_running")
        locations.kept_while(_is_at_work)
        pins.pinned_by(live.environments)
        pins.busy_while(live.are_on)


def _wake(resource_id: str) -> None:
    from apps.experiments import watch  # not at start-up, which every CLI command pays for

    watch.wake(resource_id)


def _wake_account(runner: str) -> None:
    from apps.experiments import watch
    from apps.experiments.models import Account

    watch.end_back_off(Account.objects.filter(name=runner))


def _is_at_work(session: "Session", runner: str) -> bool:
    """An agent in mid-turn, or an experiment of which something is left to learn."""
    from apps.agents.models import Turn
    from apps.experiments.models import Resource

    theirs = {"task__session": session, "task__runner": runner}
    return (
        Turn.objects.filter(state=Turn.State.RUNNING, **theirs).exists()
        or Resource.objects.filter(due_at__isnull=False, **theirs).exists()
    )
