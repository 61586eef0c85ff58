"""The fault run of perf/faults at a small size, in which each process and the SSH link is killed once."""

import pytest

from perf.faults import checks
from perf.faults.run import SHORT, Run

pytestmark = pytest.mark.xdist_group("fault run")


def test_all_work_runs_once_and_ends_while_every_part_of_the_lab_is_killed(machine):
    with Run(machine.folder, machine.serve(), SHORT, seed=1).to_its_end() as run:
        assert {check: found for check, found in checks.faults_found(run).items() if found} == {}
        assert run.kills.total() == len(run.cluster.parts)
