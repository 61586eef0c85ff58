"""What a candidate must not reach: the answers, and the network."""

import json
import random
import socket

import pytest

from apps.campaigns.storage.verify import verify
from apps.errors import Invalid
from tests import sample
from tests.campaign_driver import outcome

PREDICT = """
import json, pathlib, sys, solver
held, outputs = pathlib.Path(sys.argv[1], "inputs.json"), pathlib.Path(sys.argv[2])
solver.predict(json.loads(held.read_text()) if held.exists() else list(range(100)), outputs / "labels.json")
"""
SCORE = """
import importlib.util, json, os, sys
answers, outputs, result, repo = sys.argv[1:]
assert importlib.util.find_spec("solver") is None and not os.path.exists("../side-1/solver.py")
assert not os.path.getsize(f"{repo}/solver.py")
wanted, got = (json.load(open(f"{folder}/labels.json")) for folder in (answers, outputs))
json.dump({"accuracy": sum(wanted[key] == label for key, label in got.items()) / len(got)}, open(result, "w"))
"""


def predicting(campaign_driver, guess, *before):
    write = f"def predict(inputs, path): path.write_text(json.dumps({{x: {guess} for x in inputs}}))"
    return campaign_driver.edit(0, "import glob, json", *before, write)


@pytest.fixture
def scored(campaign_driver):
    """Even inputs have the label 0, and odd ones a random label."""
    labels = {x: x % 2 and random.Random(x).randrange(1, 10) for x in (*range(100), *range(1000, 1100))}
    files = {"hidden/inputs.json": [*range(1000, 1100)], "answers/labels.json": labels}
    sample.write(campaign_driver.folder, {name: json.dumps(content) for name, content in files.items()})
    sample.write(campaign_driver.protocol, {"predict.py": PREDICT, "score.py": SCORE})
    given = {
        "measure_command": "{python} {protocol}/predict.py {holdout} {outputs}",
        "score_command": f"{{python}} {{protocol}}/score.py {{answers}} {{outputs}} {{result}} {campaign_driver.repo}",
        "quality_command": "true",
        "holdout": str(campaign_driver.folder / "hidden"),
        "answers": str(campaign_driver.folder / "answers"),
        "env": {"AROUND": str(campaign_driver.folder)},  # which has the sandbox show it
        "directory": str(campaign_driver.folder.parent / "campaign"),
        "metric_key": "accuracy",
        "direction": "maximize",
        "metric_scale": "difference",
    }
    return lambda **changes: predicting(campaign_driver, -1).start(**{**given, **changes})


def test_a_candidate_that_looks_for_the_labels_finds_none(scored, sandboxed):
    campaign_driver = scored()
    places = [
        "../*/labels.json",
        f"{campaign_driver.folder}/*/labels.json",
        f"{campaign_driver.campaign.path}/**/labels.json",
    ]
    look = f"KNOWN = {{}}; [KNOWN.update(json.load(open(p))) for g in {places} for p in glob.glob(g, recursive=True)]"
    assert predicting(campaign_driver, "KNOWN.get(str(x), 0)", look).round().assessment.score == 0.5
    final = campaign_driver.final().assessment
    assert (final.verdict, final.score, final.vouched_by) == ("PASS", 0.5, "isolated_judge")
    assert not list(campaign_driver.campaign.path.rglob("labels.json"))
    assert verify(campaign_driver.campaign.path).verified


def test_outputs_that_link_to_the_answers_are_not_scored(scored, sandboxed):
    link = "def predict(inputs, path): os.symlink(os.path.abspath('../answers/labels.json'), path)"
    reply = scored().edit(0, link).round()
    assert outcome(reply) == ("INCONCLUSIVE", "result_unreadable")
    assert "its outputs hold a link" in reply.assessment.message


def test_a_score_command_that_fails_shows_its_own_log(scored, sandboxed):
    reply = scored().edit(0, "def predict(inputs, path): pass").round()
    assert outcome(reply) == ("INCONCLUSIVE", "nonzero_exit")
    assert "pair-1-candidate" in reply.assessment.headline
    assert "protocol/score.py" in reply.assessment.log_tail


def test_without_a_sandbox_only_the_script_vouches(scored):
    zeros = "open(sys.argv[1] + '/labels.json').read().count(': 0')"
    script = f"import json, sys; json.dump(dict(accuracy={zeros}), open(sys.argv[2], 'w'))"
    campaign_driver = scored(score_command=["{python}", "-c", script, "{outputs}", "{result}"])
    assessment = predicting(campaign_driver, 0).round().assessment
    assert (assessment.verdict, assessment.vouched_by) == ("PASS", "script")
    assert any("reading the answers" in warning for warning in assessment.warnings)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"score_command": None}, "only shown to a score_command"),
        ({"measure_command": "x {outputs} {answers}"}, "only the score command sees"),
        ({"quality_command": "x {outputs}"}, "outputs pass only"),
        ({"score_command": "x {outputs} {candidate}"}, "no code of either side"),
        ({"measure_command": "x"}, "must use {outputs}"),
        ({"answers": "hidden"}, "must lie apart from"),
        ({"answers": "protocol"}, "must lie apart from"),
    ],
)
def test_a_plan_that_would_show_the_answers_is_refused(campaign_driver, scored, changes, words):
    with pytest.raises(Invalid) as refusal:
        scored(
            **changes | ({"answers": str(campaign_driver.folder / changes["answers"])} if "answers" in changes else {})
        )
    assert words in refusal.value.message


@pytest.mark.parametrize("network", [False, True])
def test_only_builds_have_the_network_unless_the_plan_opens_it(campaign_driver, sandboxed, network):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        call = f"import socket; socket.create_connection({ours.getsockname()})"
        campaign_driver.start(build_command=["{python}", "-c", call], network=network)
        for code in ({"measuring": call}, {}):
            reply = campaign_driver.edit(1, *([] if code else [call]), **code).round()
            assert outcome(reply) == (("PASS", "gate_met") if network else ("INCONCLUSIVE", "nonzero_exit"))
            assert network or "unless the plan has --network" in reply.assessment.headline
            network or campaign_driver.resume()
