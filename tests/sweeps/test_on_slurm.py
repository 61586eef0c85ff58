"""A sweep whose trials go through SSH to a real Slurm."""

import pytest

from apps.sweeps.lifecycle import advance
from apps.sweeps.models import Sweep
from tests import sample
from tests.fake_agents import Outsider
from tests.slurm import slurm  # noqa: F401 - a fixture

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.slow]

# With a loss of 9 it stays until it is pruned.
SCRIPT = """#!/bin/sh
for step in 0 1 2; do echo "{\\"step\\": $step, \\"loss\\": $1}" >> "$SCIENCEDISCOVERY_METRICS"; done
[ "$1" != 9 ] || exec sleep 600
echo "{\\"step\\": 9, \\"loss\\": $1}" >> "$SCIENCEDISCOVERY_METRICS"
"""


def test_a_slurm_job_is_pruned_by_its_curve(slurm, api, fake_agents, box):  # noqa: F811
    api.patch("/api/platforms/slurm", {"settings": {"config": str(slurm.config)}})
    agent = Outsider(fake_agents, runner="box")
    (agent.directory / "train.sh").write_text(SCRIPT)
    agent("push_files", runner="box", task_id=agent.task_id)
    given = {"args": ["train.sh", "{param:loss}"], "space": {"loss": [9, 1]}, "metric": "loss", "seed": 0}
    sweep_id = agent("sii_start_sweep", request_id="s", platform="slurm", pruner="halving", **given)["id"]

    def has_ended():
        fake_agents.poll(), fake_agents.follow(), advance.advance(sweep_id)
        return Sweep.objects.get().has_ended

    sample.eventually(has_ended, 120, pause=0.5)
    assert [row[2:] for row in agent("sii_get_sweep", sweep_id=sweep_id)["facts"]["rows"]] == [
        ["succeeded", 1, 9, 1],
        ["pruned", 9, 2, 9],
    ]
