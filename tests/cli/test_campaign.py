"""The campaign commands' own logic, called in this process."""

import shutil
from unittest import mock

import pytest
import typer
from sciencediscovery.cli.lab import Which
from sciencediscovery.cli.local import LocalLab

from apps.campaigns.arguments import RoundArguments
from sciencediscovery.cli import campaign, records, remote


def test_auto_exits_with_2_on_a_blocked_campaign(campaign_driver, fake_agents, monkeypatch):
    monkeypatch.setattr(campaign, "open_lab", LocalLab)
    campaign_driver.start().edit(1, "sys.exit(1)").round()
    with pytest.raises(typer.Exit) as ended:
        campaign.auto("worker", id=campaign_driver.id)
    assert (ended.value.exit_code, bool(campaign_driver.campaign.pilot())) == (2, True)


def test_a_copied_folder_gets_its_report_on_a_computer_that_names_a_server(campaign_driver, tmp_path, monkeypatch):
    campaign_driver.start(name="Copied").status()
    monkeypatch.setenv("SCIENCEDISCOVERY_URL", "https://lab.invalid")
    monkeypatch.setattr(records, "open_lab", lambda: remote.RemoteLab(mock.Mock()))
    records.dashboard(shutil.copytree(campaign_driver.directory, tmp_path / "copy"), tmp_path / "report.html")
    assert "<h1>Copied" in (tmp_path / "report.html").read_text()


def test_a_declared_file_that_a_laptop_deleted_is_removed_on_the_server(tmp_path, monkeypatch):
    (tmp_path / "kept.py").touch()
    client, workspace = mock.Mock(), mock.MagicMock()
    client.get.return_value = {"session_id": "s", "include": ["kept.py", "old.py"], "cache_dirs": []}
    client.post.return_value = {"attempt_id": "a"}
    workspace.listing = lambda target: {"files": {f"{target}/old.py": ("0" * 64, 0o644, 1)}}
    monkeypatch.setattr(remote, "RemoteFiles", lambda *_: workspace)
    remote.RemoteLab(client).round(Which(id="c", directory=None), RoundArguments(candidate=str(tmp_path)), None)
    assert [name.rpartition("/")[2] for name in workspace.receive.call_args.kwargs["remove"]] == ["old.py"]
