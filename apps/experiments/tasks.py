from celery import shared_task

from apps.experiments import commands
from apps.experiments.lifecycle import watch
from apps.runners.models import Execution


@shared_task(name="experiments.poll")
def poll(account_id: str) -> None:
    watch.poll(int(account_id))


@shared_task(name="experiments.command")
def start_command(command_id: str) -> None:
    commands.wait_briefly(Execution.objects.get(pk=command_id), 0)
