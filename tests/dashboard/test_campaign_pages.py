"""Starting a campaign, and submitting its candidates, in the pages."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.campaigns.models import Attempt, Campaign
from apps.campaigns.reports import charts
from apps.ledger import evidence
from apps.projects import organise
from tests import sample
from tests.dashboard.reading import bundle, fields, link, words

BETTER = sample.solver(5)
PATCH = (
    "--- a/solver.py\r\n+++ b/solver.py\r\n@@ -1,2 +1,2 @@\r\n import os, sys, time\r\n-SCORE = 10\r\n+SCORE = 5\r\n"
)


@pytest.fixture
def session(console):
    sample.write((session := organise.default_session(console)).workspace, sample.files())
    return session


def changes():
    last = Attempt.objects.last().changes
    return {path: entry and evidence.read(entry[0]).decode() for path, entry in last.items()}


def test_the_example_fills_in_no_hidden_value(signed_in, session):
    page = signed_in.post(f"/sessions/{session.id}/campaigns/new", {"starter": "yes"})
    folded = page.context["form"].groups()[-1][1]
    assert (page.text.count("<details"), len(folded) > 10) == (1, True)
    assert not any(fields(page).get(field.name) for field in folded)
    assert fields(page)["output_rtol"] == "1e-06"


def test_a_mistyped_script_is_refused_before_anything_is_frozen(signed_in, session):
    url = f"/sessions/{session.id}/campaigns/new"
    form = sample.SETTINGS | {"repo": "repo", "protocol": "protocol", "python": ""}
    refused = signed_in.post(url, form | {"quality_command": "{python} {protocol}/qualty.py {result}"})
    assert "qualty.py, which the protocol does not have" in words(refused)
    assert ("qualty" in fields(refused)["quality_command"], Campaign.objects.count()) == (True, 0)
    assert signed_in.post(url, fields(refused) | {"anyway": "yes"}).status_code == 302


def test_starting_again_gives_the_same_terms(signed_in, api, session):
    own = {"repo": "repo", "rounds": 3, "env": {"A": "b c"}, "guard": ["peak_memory:+10%"], "warmups": 0}
    commands = {"measure_command": ["{python}", "-c", "print('a b')\nprint()", "{result}"], "protocol": "protocol"}
    api.post("/api/campaigns", sample.SETTINGS | own | commands | {"python": None, "network": True})
    api.post("/api/campaigns/optimize", own | {"test": "true", "bench": "true", "fixed": ["docs/*"]})
    for first in (campaigns := list(Campaign.objects.all())):
        url = link(signed_in.get(first.get_absolute_url()), "Start again")
        page = signed_in.post(url, fields(signed_in.get(url)) | {"anyway": "yes"}, follow=True)
        second = page.context["campaign"]
        assert (second.id != first.id, second.plan.terms) == (True, first.plan.terms)
        assert link(page, "repo/") == f"/sessions/{session.id}/files?folder=repo"
    assert len(campaigns) == 2


@pytest.mark.parametrize(
    ("source", "sent"),
    [
        ("edit", lambda: {"text": BETTER.replace("\n", "\r\n")}),
        ("upload", lambda: bundle({"solver.py": BETTER.encode()})),
        ("upload", lambda: bundle({"mine/solver.py": BETTER.encode(), "mine/.git/HEAD": b"", "mine/a.bin": b"\xff"})),
        ("patch", lambda: {"patch": PATCH}),
        ("patch", lambda: {"patch_file": SimpleUploadedFile("a.diff", PATCH.encode())}),
    ],
)
def test_each_way_to_send_a_candidate_gives_the_same_round(signed_in, campaign_driver, source, sent):
    campaign = campaign_driver.start().campaign
    url = f"{link(signed_in.get(campaign.get_absolute_url()), 'New candidate')}?source={source}"
    assert signed_in.post(url, fields(signed_in.get(url)) | sent()).url == campaign.get_absolute_url()
    assert changes() == {"solver.py": BETTER}
    assert (campaign_driver.repo / "solver.py").read_text() == sample.solver()
    assert not list(campaign.session.workspace.glob(".candidate*"))


def test_a_candidate_from_a_ref(signed_in, campaign_driver, git):
    organise.grant_root(
        campaign_driver.caller, campaign_driver.start().campaign.session.project, str(campaign_driver.repo)
    )
    campaign_driver.edit(5), git.commit(), campaign_driver.edit(7)
    signed_in.post(f"/campaigns/{campaign_driver.id}/candidate?source=ref", {"ref": "HEAD"})
    assert changes() == {"solver.py": BETTER}


def test_a_refused_candidate_uses_no_round_and_keeps_what_was_typed(signed_in, campaign_driver):
    url = f"/campaigns/{campaign_driver.start(include=['.']).id}/candidate"
    form = fields(signed_in.get(url)) | {"hypothesis": "Mine"}
    for source, sent, said in [
        ("edit", {}, "measured already"),
        ("edit", {"text": "edited", "open": "yes", "another": "../up"}, "must be a relative path"),
        ("edit", {"text": "edited", "open": "yes", "another": "new.py"}, "new.py"),
        ("candidate", {"candidate": "typo"}, "typo"),
        ("patch", {"patch": PATCH.replace("10", "11")}, "does not apply"),
        ("upload", bundle({"other/a.py": b"a"}), "none of the repo's files"),
    ]:
        page = signed_in.post(f"{url}?source={source}", form | sent)
        assert (said in words(page), fields(page)["hypothesis"]) == (True, "Mine")
        assert ">\nedited</textarea>" in page.text or "text" not in sent
    assert not Attempt.objects.exists()


def test_two_pack_campaigns_with_long_conditions_are_told_apart(signed_in, session):
    conditions = [f"the same long system prompt and tools as before, at temperature {value}" for value in (0, 1)]
    for condition in conditions:
        signed_in.post("/benchmarks/moe-forward/start", {"condition": condition})
    listed = words(signed_in.get("/campaigns"))
    for campaign in Campaign.objects.all():
        assert f"{campaign.plan.condition} admin's work / Default · {campaign.plan.repo.rpartition('/')[2]}" in listed
    assert Campaign.objects.count() == 2
    labels = charts.shortened([*conditions, "short"])
    assert ([label[-13:] for label in labels], max(map(len, labels))) == (
        ["temperature 0", "temperature 1", "short"],
        45,
    )
