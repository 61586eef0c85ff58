"""For `manage shell`: put Tasks to sleep on one running job, as their first turns would have, with no harness."""

from django.db import transaction

from apps.accounts.users import console_caller
from apps.agents.arguments import DeferArguments, TaskArguments
from apps.agents.lifecycle import create
from apps.agents.waking import awaiting
from apps.experiments.arguments import RegisterArguments
from apps.experiments.lifecycle import submit
from apps.projects.models import Session


def put_to_sleep(count: int, session_id: str, job: str) -> None:
    caller, session = console_caller(), Session.objects.get(pk=session_id)
    watch = RegisterArguments(kind="job", name=job, workspace="local", request_id="r", check_interval_minutes=60)
    for _ in range(count):
        with transaction.atomic():
            task = create.create_task(caller, session, TaskArguments(prompt="Sleep.", agent="ordinary"))
            task.turns.create(number=1, purpose="prompt", state="ended")
            experiment = submit.register(caller, task, watch)
            awaiting.defer(caller, task, DeferArguments(ids=[experiment.id], context=""))
