import json
import re
import shutil
import sys
from html import unescape

import pytest

from apps.campaigns.reports import charts, report
from apps.campaigns.rules.records import Pair

SCRIPT = "<script>alert(1)</script>"


def rendered(campaign_driver, directory=None):
    """The report less its inlined programs."""
    data = report.data_in(directory or campaign_driver.directory, None if directory else campaign_driver.campaign)
    return report.render(data).partition("</main>")[0]


@pytest.fixture
def finished(campaign_driver):
    campaign_driver.start(
        name=SCRIPT, scope=f"Two meshes in {campaign_driver.repo}", env={"API_KEY": "made-up-key-123"}
    )
    campaign_driver.edit(5, "print('a line of the log'); sys.exit(1)").round()
    campaign_driver.resume(reason="see /srv/private/notes.txt")
    campaign_driver.edit(5, f"# {SCRIPT}").round(hypothesis=SCRIPT, usage={"input_tokens": 100, "output_tokens": 10})
    campaign_driver.edit(1, 'QUALITY = b\'{"passed": false, "reason": "%s"}\' % __file__.encode()').round()
    campaign_driver.edit(4).round(usage={"input_tokens": 5, "output_tokens": 5})
    campaign_driver.final(usage={"input_tokens": 9000, "output_tokens": 1})
    return campaign_driver


def test_the_report_tells_the_result_and_keeps_the_machine_out(finished, tmp_path):
    html = rendered(finished)
    for told in (
        "+60.0%",
        "Significance not established",
        "Two meshes",
        "+SCORE = 4",
        "What was not verified",
        "9,001",
    ):
        assert told in html
    for private in (str(tmp_path), sys.executable, "/srv/private", "measure.py", "made-up-key", "a line of the log\n"):
        assert not [line for line in html.splitlines() if private in line]
    assert SCRIPT not in html
    assert "&lt;script&gt;alert(1)" in html
    assert not re.search(r"(src|href)=", html)


def test_the_curve_has_gaps_for_unknown_usage_and_leaves_out_the_final(finished):
    data = report.data_of(finished.campaign)
    assert charts.tokens(data)["data"][0]["y"] == [110, None, 120]
    assert charts.tokens(data)["data"][0]["name"] == "So far, at least"
    best, passes, fails = charts.gains(data)["data"]
    assert best["y"] == pytest.approx([50, 50, 60])
    assert (passes["x"], fails["x"]) == (["1", "3", "Final"], [])
    assert "&lt;script&gt;" in passes["hovertext"][0]
    metric = data.plan.metric.model_copy(update={"key": SCRIPT})
    for figure in (
        charts.gains(data),
        charts.samples(
            data.plan.model_copy(update={"metric": metric}), [Pair.model_construct(number=1, baseline=2, candidate=1)]
        ),
        charts.intervals([(SCRIPT, data.rounds[-1].assessment)], metric),
    ):
        assert ("<script" in json.dumps(figure), "&lt;script" in json.dumps(figure)) == (False, True)


def test_a_copied_folder_reports_without_its_database_and_is_checked_against_its_hashes(finished, tmp_path):
    copy = shutil.copytree(finished.directory, tmp_path / "copy")
    assert "+60.0% <small>" in rendered(finished, copy)
    observation = copy / "final/observation.json"
    observation.write_text(observation.read_text().replace("60.0", "90.0"))
    html = rendered(finished, copy)
    assert "final/observation.json is missing, or no longer matches its hash" in html
    assert "90.0" not in html
    (copy / "frozen/protocol/quality.py").write_text("")
    html = rendered(finished, copy)
    assert "Drift: frozen/protocol/quality.py was changed" in html
    assert "+50.0%" not in html


def test_a_sum_of_tokens_that_lacks_a_round_says_so(campaign_driver):
    campaign_driver.start().round(usage={"input_tokens": 100, "output_tokens": 10})
    assert "<dd>110 " in rendered(campaign_driver)
    campaign_driver.round()
    assert "<dd>at least 110 " in rendered(campaign_driver)


def test_a_division_in_a_diff_is_not_taken_for_a_path(campaign_driver):
    lines = ["# (limit + 0) /limit", "# total /count/2", "# x.replace(/a/g, '')"]
    campaign_driver.start().edit(5, *lines).round()
    assert [line for line in lines if line not in unescape(rendered(campaign_driver))] == []


def test_paths_are_blanked_wherever_they_stand_and_other_slashes_stay(campaign_driver):
    paths = ["-I/home/alice/inc", "-o/home/alice/a", "gpu1:/home/alice/x", "file:///home/alice/x", "D='/alice'"]
    others = "https://example.org/a/b x-a/b/c (a)/b/c n /2 a / b GB/s </div>"
    campaign_driver.start().edit(5, f"# {' '.join(paths)}").round(hypothesis=" ".join([*paths, others]))
    html = unescape(rendered(campaign_driver))
    assert ("alice" in html, others in html) == (False, True)


def test_a_campaign_without_a_final_is_incomplete(campaign_driver):
    campaign_driver.start().edit(5).round()
    assert "incomplete: no final yet" in rendered(campaign_driver)
    assert json.loads((campaign_driver.directory / "summary.json").read_text())["complete"] is False
