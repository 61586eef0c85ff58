"""A real job that only waits, so that a test can write its points and its output at chosen moments."""

import json
import os
from pathlib import Path

from apps.experiments.models import Experiment
from tests import sample

# It prints whatever comes through a pipe, and ends when that is closed.
SCRIPT = 'name=$SCIENCEDISCOVERY_RUN_ID; echo "$SCIENCEDISCOVERY_METRICS" > $name.path; exec cat $name.pipe'


class HeldJob:
    def __init__(self, fake_agents, directory, submit, name="r", words=(), **more):
        self.fake_agents, directory = fake_agents, Path(directory)
        os.mkfifo(directory / f"{name}.pipe")
        reply = submit("sii_submit_experiment", args=["sh", "-c", SCRIPT, *words], request_id=name, **more)
        self.id, self.pipe = reply["experiment"]["id"], (directory / f"{name}.pipe").open("wb", buffering=0)
        self.file = Path((directory / f"{name}.path").read_text().strip())
        sample.eventually(lambda: fake_agents.poll() or self.row.status == "running")

    @property
    def row(self):
        return Experiment.objects.get(pk=self.id)

    def write(self, text):
        with self.file.open("a") as file:
            file.write(text)

    def log(self, name, values, start=0):
        """Appends points, and lets the server read them."""
        self.write("".join(json.dumps({"step": n, name: value}) + "\n" for n, value in enumerate(values, start)))
        self.fake_agents.follow()

    def say(self, text):
        """Has the job print this, and lets the server look."""
        log = self.file.parent.with_name("log")
        self.pipe.write(text.encode())
        sample.eventually(lambda: log.exists() and log.read_text().endswith(text[-5:]))
        self.fake_agents.follow()

    def end(self):
        self.pipe.close()
        sample.eventually(lambda: self.fake_agents.poll() or self.row.has_ended)
