"""Every Celery task. Apps send one by its name, through `apps.ledger.queue`, and so need not import Celery."""

from collections.abc import Callable

from celery import shared_task
from django.conf import settings
from django.utils.module_loading import import_string

from apps.agents.running import turns
from apps.campaigns import status
from apps.campaigns.attempts import advance
from apps.campaigns.models import Campaign
from apps.experiments import commands
from apps.experiments.artifacts import keeping
from apps.experiments.lifecycle import follow, watch
from apps.knowledge import embedding
from apps.methods.execution import running
from apps.projects import webhooks
from apps.projects.storage import sync
from apps.runners.conda import revisions
from apps.runners.machines import catalog
from apps.runners.models import Execution
from apps.sweeps.lifecycle.advance import advance as advance_sweep

# What a worker does with the id of a row.
WORK: dict[str, Callable[[str], object]] = {
    "agents.turn": turns.run,
    "campaigns.advance": advance.advance,
    "campaigns.write_folder": lambda campaign_id: status.write_folder(Campaign.objects.get(pk=campaign_id)),
    "experiments.command": lambda command_id: commands.wait_briefly(Execution.objects.get(pk=command_id), 0),
    "experiments.follow": lambda account_id: follow.follow(int(account_id)),
    "experiments.keep": keeping.keep,
    "experiments.poll": lambda account_id: watch.poll(int(account_id)),
    "knowledge.embed": lambda document_id: embedding.catch_up(),
    "methods.advance": running.advance,
    "projects.call": webhooks.call,
    "projects.sync": sync.carry_out,
    "runners.probe": catalog.probe_if_due,
    "runners.settle": revisions.settle,
    "sweeps.advance": advance_sweep,
}


def _register(name: str, work: Callable[[str], object]) -> None:
    @shared_task(name=name)
    def task(row_id: str) -> None:
        work(row_id)


for _name, _work in WORK.items():
    _register(_name, _work)


@shared_task(name="reconcile")
def reconcile(scan: str) -> None:
    if scan in settings.SCANS:
        import_string(scan)()
