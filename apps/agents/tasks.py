from celery import shared_task

from apps.agents.running import turns


@shared_task(name="agents.turn")
def run_turn(turn_id: str) -> None:
    turns.run(turn_id)
