"""The campaign commands' own logic, in this process."""

import shutil

from apps.campaigns.models import Attempt
from tests import sample


def test_auto_exits_with_2_on_a_blocked_campaign(campaign_driver, fake_agents, cli):
    campaign_driver.start().edit(1, "sys.exit(1)").round()
    assert cli.run("campaign", "auto", "--agent=worker", "--id", campaign_driver.id, code=2)["pilot_task_id"]


def test_a_copied_folder_gets_its_report_on_a_computer_that_names_a_server(campaign_driver, cli, console, tmp_path):
    copy = shutil.copytree(campaign_driver.start(name="Copied").directory, tmp_path / "copy")
    cli.on_laptop(console.user).run("dashboard", "--input", copy, "--output", tmp_path / "report.html")
    assert "<h1>Copied" in (tmp_path / "report.html").read_text()


def test_a_declared_file_that_a_laptop_deleted_is_removed_on_the_server(cli, console, tmp_path):
    sample.write(tmp_path, {"repo/kept.py": "", "repo/old.py": ""})
    which, commands = ("--directory", tmp_path / "campaign"), ("--measure-command=true", "--quality-command=true")
    declared = ("--repo", tmp_path / "repo", "--include=kept.py", "--include=old.py")
    cli.on_laptop(console.user).run("campaign", "start", *which, *declared, *commands)
    (tmp_path / "repo/old.py").unlink()
    cli.run("campaign", "round", *which, "--no-wait")
    assert Attempt.objects.get().changes == {"old.py": None}
