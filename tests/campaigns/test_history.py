"""What came before: other finals of the same candidate, and attempts that older rules judged."""

import hashlib
import json
import random
from pathlib import Path

import pytest
from django.test import Client

from apps.campaigns.attempts import submit
from apps.campaigns.rules.records import Rival
from apps.campaigns.setup import freeze
from apps.campaigns.storage.verify import verify
from apps.projects import organise
from apps.projects.models import Membership, Project, Role, Session
from tests.campaign_driver import outcome
from tests.campaigns.simulation import play, reported
from tests.campaigns.test_verify import forge

# What release 0.1.0's own code gave for each number of `judged_by_version_1`.
VERSION_1 = json.loads(Path(__file__).with_name("version1.json").read_text())


def test_a_final_lists_the_earlier_ones_that_its_reader_may_see(campaign_driver, api, api_of, person):
    own = organise.default_session(campaign_driver.caller)
    other = Session.objects.create(project=Project.objects.create(name="Other"), title="Other")
    ids = []
    for number, (session, score) in enumerate([(other, 5), (own, 5), (own, 4), (own, 5)]):
        campaign_driver.edit(10).start(
            directory=str(campaign_driver.folder / str(number)), session=session.id, min_improvement_pct=number
        )
        campaign_driver.edit(score).round()
        warnings, _ = campaign_driver.final().assessment.warnings, ids.append(campaign_driver.id)
    assert "This Project had earlier finals of the same baseline, protocol and candidate: 1 PASS." in warnings

    def listed(client, campaign_id):
        return [one["campaignId"] for one in client.get(f"/api/campaigns/{campaign_id}").json()["earlierFinals"]]

    Membership.objects.create(project=own.project, user=(viewer := person("viewer")).user, role=Role.VIEWER)
    assert (listed(api, ids[3]), listed(api, ids[0])) == ([ids[1], ids[0]], [])
    assert listed(api_of(viewer), ids[3]) == [ids[1]]
    (browser := Client()).force_login(viewer.user)
    page = browser.get(f"/campaigns/{ids[3]}").text
    assert (ids[1] in page, ids[0] in page) == (True, False)
    assert ids[0] not in (campaign_driver.campaign.path / "summary.json").read_text()


def test_the_history_gives_each_hypothesis_with_its_verdict_and_gain(campaign_driver, cli):
    campaign_driver.edit(10).start().check()
    campaign_driver.edit(12).round(hypothesis="Add work")
    campaign_driver.edit(5).round(hypothesis="Halve it")
    campaign_driver.edit(4).submit(hypothesis="Not measured yet")
    rows = cli.run("campaign", "history", "--directory", campaign_driver.directory)["history"]
    assert [(row["round"], row["parent"], row["hypothesis"], row["verdict"], row["gain"]) for row in rows] == [
        (1, 0, "Add work", "FAIL", -20),
        (2, 0, "Halve it", "PASS", 50),
        (3, 2, "Not measured yet", None, None),
    ]


def judged_by_version_1(number):
    choose = random.Random(number).choice
    told, real, noise = choose([1, 0.9, 0.5, 0.02]), choose([1, 0.97, 0.5]), choose([0, 0.02, 0.3])
    factor = {"candidate": (told, real), "best": (choose([0.5, 0.95]), 1)}

    def noisy(order, which):
        return factor.get(order.side, (1, 1))[which] * (
            1 + random.Random(f"{order.name}{which}").uniform(-noise, noise)
        )

    rival = choose([None, Rival(attempt_id="att_1", round=1, sha256="best", interval=(5, 60))])
    timed_part, crash_at = choose([2, 800]), choose(["none"] * 6 + ["pair-3-candidate"])
    judgement, steps = play(
        lambda order: timed_part * noisy(order, 0),
        seconds=lambda order: noisy(order, 1),
        crash=lambda order: order.side == "broken" or order.name == crash_at,
        facts={"rules_version": 1, "kind": choose(["round", "round", "final", "check"]), "rival": rival},
        metric=reported(choose(["ms", "ms", ""])),
        repetitions=choose([None, None, None, 1, 3]),
        allow_setup_cost=choose([False, False, True]),
        max_pairs=26,
        gate=choose([0, 2]),
    )
    told, orders = judgement.assessment, " ".join(f"{step.order.name} {step.order.seed}" for step in steps)
    figures = [
        told.score,
        told.gain,
        *(told.gain_interval or ()),
        judgement.check and judgement.check.timeout_needed_seconds,
    ]
    words = [told.verdict, told.reason, judgement.selection and judgement.selection.outcome]
    return " ".join(
        [
            *map(str, words),
            *(f"{x:.6g}" for x in figures if x is not None),
            hashlib.sha256(orders.encode()).hexdigest()[:6],
        ]
    )


def test_version_1_of_the_rules_still_judges_as_the_release_did():
    assert [judged_by_version_1(number) for number in range(len(VERSION_1))] == VERSION_1


@pytest.fixture
def begun_by_the_release(campaign_driver, monkeypatch):
    with monkeypatch.context() as release:
        for module in (freeze, submit):
            release.setattr(module, "RULES_VERSION", 1)
        campaign_driver.start(metric_unit="us").edit(5).round()
        return campaign_driver.edit(4).submit()


def test_an_unfinished_campaign_goes_on_under_the_new_rules(campaign_driver, begun_by_the_release):
    """Our clock cannot confirm a made-up 6 µs. Version 1 only warned of that."""
    assert outcome(campaign_driver.finish(begun_by_the_release)) == ("PASS", "gate_met")
    assert outcome(campaign_driver.edit(1, "time.sleep(0.5)").round()) == ("FAIL", "metric_not_corroborated")
    campaign_driver.final()
    assert [attempt.facts.rules_version for attempt in campaign_driver.campaign.attempts.all()] == [1, 1, 2, 2]
    assert verify(campaign_driver.directory).verified
    forge(campaign_driver.directory, lambda observation: observation["facts"].update(rules_version=1))
    assert "older rules" in verify(campaign_driver.directory).message
