import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.arguments import StartArguments
from apps.campaigns.models import Campaign
from apps.campaigns.setup import config
from apps.errors import Conflict, Invalid, Refusal
from apps.projects.storage import snapshot, snapshot_rules
from apps.runners.daemon.sandboxing import sandbox
from apps.runners.models import Execution
from tests import sample


def test_start_freezes_files_with_their_permissions_and_measures_nothing(campaign_driver):
    sample.write(
        campaign_driver.repo, {"tool.sh": "", ".git/HEAD": "", "a/__pycache__/x": "", "a/b.pyc": "", "a/b.py": ""}
    )
    sample.write(campaign_driver.folder, {"task.txt": "Make it fast."})
    (campaign_driver.repo / "tool.sh").chmod(0o755)
    campaign_driver.start(include=["."], instructions=str(campaign_driver.folder / "task.txt"))
    frozen = campaign_driver.directory / "frozen"
    manifest = json.loads((frozen / "baseline.json").read_text())
    assert list(manifest) == ["a/b.py", "solver.py", "tool.sh"]
    assert manifest["tool.sh"][1] == (frozen / "baseline/tool.sh").stat().st_mode & 0o777 == 0o755
    assert (frozen / "TASK.md").read_text() == "Make it fast."
    assert (frozen / "protocol/measure.py").exists()
    assert not Execution.objects.exists()
    reply = campaign_driver.status()
    assert (reply.state, reply.next_action, reply.best.kind) == ("active", "round", "baseline")


def test_a_snapshots_identity_is_its_files_bytes_and_permissions(campaign_driver):
    def identity():
        return snapshot.identity(snapshot.take(campaign_driver.repo, ["."]))

    seen = {identity()}
    os.utime(campaign_driver.repo / "solver.py", (0, 0))
    assert identity() in seen
    for change in (
        lambda: campaign_driver.edit(1),
        lambda: (campaign_driver.repo / "solver.py").chmod(0o700),
        (campaign_driver.repo / "b").touch,
    ):
        change()
        assert identity() not in seen
        seen.add(identity())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"direction": None}, "metric_key needs direction"),
        ({"metric_key": None, "direction": "maximize"}, "wall-clock"),
        ({"max_pairs": 20}, "not both"),
        ({"repetitions": None, "max_pairs": 6}, "at least 7"),
        ({"min_improvement_pct": 100}, "below 100"),
        ({"min_improvement_pct": "nan"}, "min_improvement_pct"),
        ({"min_improvement": 1}, "difference"),
        ({"rounds": True}, "must be a number"),
        ({"max_minutes": 1, "final_reserve_seconds": 60}, "no time for rounds"),
        ({"warmup": 2}, "did you mean warmups"),
        ({"env": ["NOVALUE"]}, "NAME=VALUE"),
        ({"scope": "a\0b"}, "NUL"),
        ({"include": []}, "at least one"),
        ({"include": ["missing.py"]}, "missing.py cannot be read"),
        ({"include": ["../protocol"]}, "outside the repo"),
        ({"include": ["x" * 300]}, "too long"),
        ({"repo": "/no/such/folder"}, "not a folder"),
        ({"protocol": None}, "no protocol folder"),
        ({"instructions": "/no/such/file"}, "cannot be read"),
        ({"python": "/no/such/python"}, "interpreter"),
        ({"measure_command": "run {input:data}"}, "no input has that name"),
        ({"input": ["data=/no/such/file"]}, "input data"),
        ({"cache_dir": "../up"}, "relative path"),
        ({"cache_dir": "solver.py/cache"}, "within a declared file"),
        ({"session": "ses_none"}, "no Session"),
        ({"runner": "cluster"}, "not a Runner of this Session"),
        ({"directory": "/proc/version/campaign"}, "cannot be used"),
        ({"directory": "/proc/campaign"}, "cannot be made"),
    ],
)
def test_bad_settings_name_their_cause_and_leave_nothing(campaign_driver, changes, cause):
    with pytest.raises(Refusal, match=cause):
        campaign_driver.start(**changes)
    assert sorted(path.name for path in campaign_driver.folder.iterdir()) == ["protocol", "repo"]
    assert not Campaign.objects.exists()


def test_the_directory_must_be_new_and_outside_the_repo(campaign_driver):
    with pytest.raises(Invalid, match="outside the repo"):
        campaign_driver.start(directory=str(campaign_driver.repo / "campaign"))
    campaign_driver.start()
    with pytest.raises(Conflict, match="exists already"):
        campaign_driver.start()


@pytest.mark.parametrize("include", [".", "link", "link/measure.py"])
def test_links_that_lead_out_of_the_repo_are_refused(campaign_driver, include):
    (campaign_driver.repo / "link").symlink_to(campaign_driver.protocol)
    with pytest.raises(Invalid, match="symbolic link"):
        campaign_driver.start(include=[include])


def test_a_pipe_and_a_name_that_is_no_text_are_refused(campaign_driver):
    os.mkfifo(campaign_driver.repo / "pipe")
    with pytest.raises(Invalid, match="not a regular file"):
        campaign_driver.start(include=["."])
    (campaign_driver.repo / "pipe").rename(campaign_driver.repo / os.fsdecode(b"\xff"))
    with pytest.raises(Invalid, match="not UTF-8"):
        campaign_driver.start(include=["."])


def test_an_oversized_tree_is_refused_before_it_is_read(campaign_driver, home, monkeypatch):
    with (campaign_driver.repo / "weights").open("wb") as file:
        file.truncate(snapshot_rules.MAX_BYTES + 1)
    with pytest.raises(Invalid, match=r"more than 1 GiB.*--input"):
        campaign_driver.start(include=["."])
    monkeypatch.setattr(snapshot_rules, "MAX_FILES", 1)
    (campaign_driver.repo / "weights").write_text("")
    with pytest.raises(Invalid, match="more than 1 declared files"):
        campaign_driver.start(include=["."])
    assert not (home / "evidence").exists()


@pytest.mark.parametrize(
    ("changes", "timeout", "reserve"),
    [
        ({}, 900, 900),
        ({"max_minutes": 3}, 60, 60),
        ({"evaluation_timeout_seconds": 50}, 50, 50),
        ({"max_minutes": 3, "evaluation_timeout_seconds": 900}, 900, 60),
        ({"final_reserve_seconds": 0}, 900, 0),
    ],
)
def test_default_times_shrink_to_fit(campaign_driver, changes, timeout, reserve):
    plan = campaign_driver.start(**changes).campaign.plan
    assert (plan.evaluation_timeout_seconds, plan.final_reserve_seconds) == (timeout, reserve)


def test_a_replayed_start_makes_one_campaign(campaign_driver):
    assert campaign_driver.start(request_id="a").id == campaign_driver.start(request_id="a").id
    with pytest.raises(Conflict, match="other arguments"):
        campaign_driver.start(request_id="a", rounds=3)


def test_a_required_sandbox_that_is_missing_is_refused(campaign_driver, settings, monkeypatch):
    settings.SANDBOX = "required"
    monkeypatch.setattr(sandbox, "problem", lambda _: "bwrap cannot start")
    with pytest.raises(Refusal, match="required, but bwrap cannot start"):
        campaign_driver.start()


TOML = """repo = "code"
include = "a.py"
measure_command = "m"
quality_command = "q"
metric_key = "k"
direction = "maximize"
knowledge = "off"
[env]
THREADS = 1
"""


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + TOML.replace("\n", "\r\n"),
        TOML.replace("_command", "-command").replace("\n", "\n\n"),
        TOML.replace("repo", "Repo").replace("maximize", "Maximise").replace('"off"', "false"),
    ],
)
def test_a_config_means_the_same_however_it_was_saved(tmp_path, variant):
    def read(text):
        (tmp_path / "campaign.toml").write_bytes(text.encode())
        return StartArguments.parse(config.laid_over(tmp_path / "campaign.toml", {}))

    assert read(variant) == read(TOML)
    assert (read(TOML).repo, read(TOML).env) == (str(tmp_path / "code"), {"THREADS": "1"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"repo = ", "not valid TOML"),
        (TOML.encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 2**21, "larger than 1 MiB"),
        (b"max_pairs = 9\nmax-pairs = 8", "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_config_names_its_cause(tmp_path, content, cause):
    (tmp_path / "campaign.toml").write_bytes(content)
    with pytest.raises(Invalid, match=cause):
        config.read_config(tmp_path / "campaign.toml")


def test_a_usage_export_may_have_a_byte_order_mark(tmp_path):
    path = tmp_path / "usage.json"
    path.write_bytes(b'\xef\xbb\xbf{"input_tokens": 5,\r\n"Output_Tokens": 2, "model": "m"}\r\n')
    assert config.read_usage(path).plain() == {"input_tokens": 5, "output_tokens": 2, "cached_input_tokens": None}
    for text, cause in {
        '{"input_tokens": 1}': "output_tokens: required",
        "[]": "object",
        "{": "not valid JSON",
    }.items():
        path.write_text(text)
        with pytest.raises(Invalid, match=cause):
            config.read_usage(path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(list(StartArguments.model_fields)), JSON, max_size=3))
def test_any_settings_are_understood_or_refused(changes):
    given = {"repo": "r", "include": "a", "measure_command": "m", "quality_command": "q", **changes}
    try:
        parsed = StartArguments.parse(config.laid_over(None, given, at=Path("/work")))
    except Invalid as refusal:
        problems = refusal.details["fields"]
        assert problems
    else:
        assert StartArguments.parse(parsed.plain()) == parsed


@pytest.mark.parametrize(
    ("command", "doubt"),
    [
        ("{python} {protocol}/typo.py {result}", "which the protocol does not have"),
        ("{python} PROTOCOL/measure.py {result}", "which is not frozen"),
        ("THREADS=1 python {result}", "no program on the PATH"),
        ("{python} {protocol}/measure.py", "cannot write its result"),
    ],
)
def test_a_doubtful_command_is_warned_of_at_the_start_and_with_each_verdict(campaign_driver, command, doubt):
    (warning,) = (
        campaign_driver.start(measure_command=command.replace("PROTOCOL", str(campaign_driver.protocol)))
        .status()
        .warnings
    )
    assert doubt in warning
    assert warning in campaign_driver.round().assessment.warnings


def test_flags_add_to_a_configs_environment(tmp_path):
    (tmp_path / "campaign.toml").write_text(TOML + "SIZE = 1")
    given = config.laid_over(tmp_path / "campaign.toml", {"env": ["SIZE=2"]})
    assert StartArguments.parse(given).env == {"THREADS": "1", "SIZE": "2"}
