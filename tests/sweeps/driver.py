"""A sweep on the toy platform, whose trials log and end when a test says so."""

from unittest import mock

from django.utils import timezone

from apps.experiments.curves import store
from apps.experiments.models import Feed
from apps.experiments.rules.points import Points
from apps.sweeps.lifecycle import advance
from apps.sweeps.models import Sweep

ARGUMENTS = {
    "request_id": "s",
    "platform": "toy",
    "args": ["job", "{param:lr}"],
    "space": {"lr": "log:1e-4:1"},
    "metric": "loss",
    "group": "g",
    "seed": 1,
}


class SweepDriver:
    def __init__(self, fake_agents, call, **given):
        self.fake_agents = fake_agents
        with mock.patch.object(fake_agents.toy, "follow_seconds", 1):  # the curves are stored by `log`
            self.reply = call("sii_start_sweep", **ARGUMENTS | given)
        self.id = self.reply.get("id")

    @property
    def row(self):
        return Sweep.objects.get(pk=self.id)

    @property
    def statuses(self):
        return [trial.status for trial in self.row.trials.all()]

    @property
    def running(self):
        return list(self.row.trials.filter(status="running"))

    def look(self):
        """One look by a worker, and the poll that sends its cancels."""
        Sweep.objects.exclude(due_at=None).update(due_at=timezone.now())
        advance.advance(self.id)
        self.fake_agents.poll()
        return self

    def log(self, trial, values, name="loss"):
        points = Points(steps=[None] * len(values), values=list(map(float, values)))
        store.append(Feed(resource_id=trial.experiment.resource_id), {name: points})

    def end(self, trial, values=(), state="succeeded"):
        if values:
            self.log(trial, values)
        self.fake_agents.end(str(trial), state=state)

    def run_out(self, result=lambda params: [params["lr"]], state="succeeded"):
        while not self.look().row.has_ended:
            assert self.running
            for trial in self.running:
                self.end(trial, result(trial.params), state)
        return self.row
