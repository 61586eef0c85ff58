from celery import shared_task

from apps.agents import launch, sweep, turns


@shared_task(name="agents.turn")
def run_turn(turn_id: str) -> None:
    turns.run(turn_id)


@shared_task(name="agents.sweep")
def sweep_tasks() -> None:
    sweep.sweep()


@shared_task(name="agents.tidy")
def tidy() -> None:
    launch.tidy()
