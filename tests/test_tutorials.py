"""The commands of docs/tutorials, as written. The tutorial that needs an agent is in tests/agents/test_real_clis.py."""

import html
import re

import httpx
import pytest

from tests import tutorial
from tests.lab import Lab, sign_in
from tests.programs import need
from tests.repository import Repository

pytestmark = pytest.mark.xdist_group("tutorials")


def test_speed_up_a_repository(tmp_path):
    need("git")
    lab, folder = Lab(tmp_path / "lab").migrated(), tmp_path / "reader"
    (settings := tmp_path / "gitconfig").write_text("[user]\nname = Reader\nemail = reader@example.org\n")
    printed = tutorial.follow("speed-up-a-repository", lab, folder, GIT_CONFIG_GLOBAL=str(settings))

    *attempts, branch, verification = tutorial.replies(printed)
    assert [(reply["assessment"]["verdict"], reply["assessment"]["reason"]) for reply in attempts] == [
        ("PASS", "protocol_sound"),
        ("FAIL", "quality_rejected"),
        ("PASS", "gain_established"),
        ("PASS", "gain_established"),
    ], printed
    assert attempts[-1]["state"] == "completed"
    assert (verification["verified"], verification["root_digest"]) == (True, attempts[-1]["root_digest"])
    assert "dict.fromkeys" in Repository(folder / "words")("show", f"{branch['commit']}:unique.py")
    assert attempts[-1]["root_digest"] in (folder / "pull-request.md").read_text()


def test_run_a_study(tmp_path):
    need("jq"), need("redis-server", "valkey-server")
    lab, folder = Lab(tmp_path / "lab").migrated(), tmp_path / "reader"
    with lab.up() as server, httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
        printed = tutorial.follow("run-a-study", lab, folder, tutorial.WITHOUT_UP)

        waited, sweep, found, curves = tutorial.replies(printed)
        assert [result["status"] for result in waited["results"]] == ["succeeded"] * 2
        assert [(trial["params"]["lr"], trial["value"]) for trial in sweep["trials"]] == [(0.1, 0.0012), (1.0, 9)]
        assert [run["params"]["lr"] for run in found["experiments"]] == [0.1, 0.01]
        assert curves["series"]["loss"]["values"][::19] == [8.6436, 4.0113]

        sign_in(browser, server.sign_in_url)
        link = re.search(r'<a href="([^"]+)">rates</a>', browser.get(found["experiments"][0]["url"]).text)[1]
        page = browser.get(html.unescape(link)).text
        assert ("loss by lr" in page, "3 succeeded" in page, "Best loss" in page) == (True, True, True)
