"""A machine on which no sandbox can start."""

import shutil
import sys

import pytest

from apps.agents.setup import harness_access
from apps.errors import Refusal
from apps.experiments.platforms import registry
from apps.projects import organise
from apps.projects.models import Role
from apps.runners.machines import bubblewrap
from apps.runners.running import isolation
from sciencediscovery.server import doctor
from tests import sample
from tests.campaign_driver import CampaignDriver, outcome
from tests.programs import need
from tests.sandbox.test_sight import submit
from tests.sandbox.test_toolchains import executables


@pytest.fixture
def forbidden(home, settings, tmp_path, monkeypatch):
    """bubblewrap as on a stock Ubuntu 24.04."""
    executables(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"})
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    settings.SANDBOX = "auto"


def test_only_staff_may_run_code_until_they_allow_more(forbidden, team, api, client):
    campaign_driver = CampaignDriver(team.session.workspace / "bench", team.console).start(session=team.session.id)
    assert outcome(campaign_driver.edit(5).round()) == ("PASS", "gate_met")
    campaign_driver.caller = team.editor
    for run_code in (
        campaign_driver.round,
        lambda: campaign_driver.start(session=team.session.id, directory=None),
        lambda: submit(team.editor, team.session, "true"),
    ):
        with pytest.raises(Refusal, match="only staff may run code there"):
            run_code()
    assert team.post("true")["code"] == "sandbox_unavailable"
    assert team.api.post("/api/runners/local/environments", {"name": "e"}).json()["code"] == "sandbox_unavailable"
    client.force_login(team.editor.user)
    assert "Only staff may run code here" in client.get("/").text

    assert team.api.patch("/api/runners/local/sharing", {"allowUnsandboxed": True}).status_code == 403
    client.force_login(team.console.user)
    assert client.post("/settings/runners/local/sharing", {"allow_unsandboxed": "on"}).status_code == 302
    assert team.shell("echo ran") == "ran\n"
    client.post("/settings/runners/local/sharing", {})
    assert team.post("true")["code"] == "sandbox_unavailable"


def test_an_agent_runs_only_while_no_editor_could_steer_it_who_is_not_staff(forbidden, fake_agents, person):
    fake_agents.turn(first := fake_agents.task(), lambda agent: agent.finish())
    assert fake_agents.state(first) == "completed"
    organise.set_role(fake_agents.caller, fake_agents.project, person("viewer").user, Role.VIEWER)
    fake_agents.turn(second := fake_agents.task(), lambda agent: agent.finish())
    assert fake_agents.state(second) == "completed"
    third = fake_agents.task()
    harness_access.allow(fake_agents.caller, "claude", [fake_agents.project.id])
    organise.set_role(fake_agents.caller, fake_agents.project, person("alice").user, Role.EDITOR)
    fake_agents.turn(third)
    assert fake_agents.state(third) == "sandbox_unavailable"


def test_doctor_prints_the_mend(forbidden, tmp_path):
    finding = doctor._sandbox("local", "sandbox")
    assert (finding.status, "Only staff may run code" in finding.detail) == ("warning", True)
    assert f"{tmp_path}/bin/bwrap" in finding.mend
    assert "userns," in finding.mend


def test_slurm_is_for_staff_until_they_allow_it(home, settings, team, api):
    settings.SANDBOX = "auto"
    assert ("slurm" in registry.usable_names(team.console), "slurm" in registry.usable_names(team.editor)) == (
        True,
        False,
    )
    with pytest.raises(Refusal, match="no sandbox, so it is for staff"):
        submit(team.editor, team.session, "--wrap", "true", platform="slurm")
    for allowing in ({"restricted": True, "allowedUsers": ["alice"]}, {"settings": {"outsideSandbox": True}}):
        api.patch("/api/platforms/slurm", allowing)
        assert "slurm" in registry.usable_names(team.editor)
        api.patch("/api/platforms/slurm", {"restricted": False})
    api.patch("/api/platforms/inspire", {"settings": {"program": "/bin/sh"}})
    assert ["inspire" in registry.usable_names(caller) for caller in (team.console, team.editor)] == [True, False]


@pytest.mark.installs
def test_where_bubblewrap_is_missing_conda_forges_is_installed_and_used(sandboxed, team, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for program in ("micromamba", "sh", "ls"):
        shutil.copy(need(program), tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    assert "is not installed" in team.post("true")["error"]
    bubblewrap.install("local", 240)
    assert sample.eventually(lambda: not isolation.sandbox_problem(), 10)
    assert "No such file" in team.shell(f"ls {sys.prefix}")
