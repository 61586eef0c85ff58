"""What an operator declares for Biomni-R0, and the rule that promotes."""

import json

import numpy as np
import pytest

from apps.errors import Invalid
from apps.methods.models import Scope
from apps.methods.rules import gains
from tests.methods.cast import Cast, example
from tests.methods.trainer import EXAMPLE, rows_of

TEST, SPLIT = (EXAMPLE / "splits/test.csv").read_text(), "splits/test.csv"
TRAINED_ON = rows_of("train")[0]


def create(console, folder, *changes, files=None):
    return Cast.create(console, "biomni-r0", example("biomni-r0", folder, *changes, files=files))


def digests(cast):
    return [split["digest"] for split in cast.main.read_training_recipe()["splits"]]


def test_without_a_verified_recipe_all_is_blocked(console, tmp_path, client):
    (empty := tmp_path / "scope.toml").write_text('objective = "Train something"')
    unverified = create(console, tmp_path / "scope", ("verified = true", ""))
    client.force_login(console.user)
    for cast, code in ((Cast.create(console, "biomni-r0", empty), "recipe_missing"), (unverified, "recipe_unverified")):
        refusals = {
            cast.preflight.refused("get_capabilities"),
            cast.main.refused("read_training_recipe"),
            cast.curator.refused("create_training_plan", recipeId="tool-choice", plan={}),
            cast.curator.refused("evaluate_policy", policyHash="h", splitId="validation", planId="p"),
            cast.rollout.refused("collect_trajectories", policyHash="h", taskIds=["t"], planId="p"),
            cast.reward.refused("score_trajectories", trajectoryManifestId="t", rewardRecipeId="r"),
            cast.trainer.refused(
                "submit_training", basePolicyHash="h", recipeId="r", trajectoryManifestId="t", rewardManifestId="r"
            ),
            cast.trainer.refused("register_checkpoint", trainingJobReceiptId="r"),
            cast.deployer.refused("deploy_checkpoint", checkpointHash="h", authorizationId="a"),
            cast.deployer.refused("get_deployment", deploymentId="d"),
            cast.evaluator.refused("promote_checkpoint", checkpointHash="h", evaluationReceiptId="r", policyId="p"),
        }
        assert refusals == {("blocked", code)}
        assert "No verified recipe" in client.get(cast.scope.get_absolute_url()).text


def test_a_split_has_one_digest_however_it_was_saved(console, tmp_path):
    header, _, body = TEST.partition("\n")
    saved = [
        {SPLIT: "\ufeff" + f"\n{header.upper()},\n,,,\n{body}\n".replace("\n", "\r\n")},
        {SPLIT: TEST.replace(",", "; ")},
        {"test.jsonl": "\n\n".join(map(json.dumps, rows_of("test"))).replace('"id"', '"ID"')},
    ]
    clean = digests(Cast.create(console, "biomni-r0"))
    for number, files in enumerate(saved):
        assert digests(create(console, tmp_path / str(number), (SPLIT, *files), files=files)) == clean
    relabelled = digests(create(console, tmp_path / "other", files={SPLIT: TEST.replace(",0\n", ",1\n", 1)}))
    assert [new == old for new, old in zip(relabelled, clean, strict=True)] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{TEST}TRAIN-001,New?,ACGT,1", "train and test overlap: splits/test.csv, line 122 has the id of .*line 2"),
        (f"{TEST}new,{TRAINED_ON['question'].upper()},{TRAINED_ON['sequence']},1", "overlap: .* has the input of"),
        (f"{TEST}test-001,New?,ACGT,1", "line 122 has the id of splits/test.csv, line 2"),
        (f"{TEST}new,New?,ACGT,", "line 122 needs an id .* and a label"),
        (f"{TEST}new,Long, or short?,ACGT,1", "line 122 has other cells than the header"),
        (f"Held out\n{TEST}new,New?,ACGT,", "line 123 needs an id"),
        (TEST.replace("label", "answer"), "line 1 must name id, label"),
        (TEST.replace("\n", ",remarks\n"), "line 2 has the input 'remarks', which the train split lacks"),
        ("".join(TEST.splitlines(True)[:4]), "has 3 tasks, and needs 10"),
    ],
    ids=["id", "input", "twice", "unlabelled", "comma", "titled", "header", "remarks", "few"],
)
def test_splits_that_overlap_or_cannot_be_read_are_refused(console, tmp_path, text, said):
    with pytest.raises(Invalid, match=said):
        create(console, tmp_path / "scope", files={SPLIT: text})
    assert not Scope.objects.exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (('"train.py", "policy.py"', '"train.py", "splits", "policy.py"'), "train.files has splits/test.csv"),
        (('"train.py", "policy.py"', '"train.py", "copy.txt", "policy.py"'), "holds the labels of the test split"),
        (("epochs = [1, 200]", "epochs = [1, 2]"), "tunable.epochs"),
        (("timeout_seconds = 120", 'platform = "inspire"'), "must be runner or slurm"),
        (("timeout_seconds = 120", 'platform = "slurm"\nplatform_options = "-t 5"'), "none of --time"),
    ],
)
def test_a_bad_recipe_is_refused_by_its_cause(console, tmp_path, change, said):
    with pytest.raises(Invalid, match=said):
        create(console, tmp_path / "scope", change, files={"copy.txt": TEST} if "copy" in change[1] else {})


def test_title_rows_above_a_header_change_nothing(console, tmp_path):
    titled = create(console, tmp_path / "scope", files={SPLIT: f'"Held out; 5" tasks; v2\n,,\n{TEST}'})
    assert digests(titled) == digests(Cast.create(console, "biomni-r0"))


@pytest.mark.parametrize(("name", "text"), [("a.toml", ""), ("a.toml", "# To do\n"), ("a.json", "{}")])
def test_an_empty_configuration_does_not_use_up_the_scopes_id(console, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(Invalid, match="has no settings"):
        Cast.create(console, "chemical-coscientist", tmp_path / name)
    assert not Scope.objects.exists()


def test_a_plan_sets_only_what_the_recipe_lets_it(console):
    cast = Cast.create(console, "biomni-r0")
    recipe, named = cast.curator.read_training_recipe(), {"recipeId": "tool-choice"}
    assert "no reproduction of Biomni-R0" in recipe["source"]
    made = cast.curator.create_training_plan(**named, plan={"seed": 3, "parameters": {"epochs": 5}})
    frozen = json.loads(cast.audit.text(made["planId"]))
    assert (frozen["parameters"], frozen["seed"]) == (recipe["parameters"] | {"epochs": 5}, 3)
    assert (frozen["recipeSha256"], frozen["acceptancePolicyId"]) == (recipe["digests"]["recipe"], "clear-gain")
    for plan in [{"parameters": one} for one in ({"epochs": 201}, {"epochs": 2.5}, {"samples": 9}, {"new": 1})]:
        assert cast.curator.refused("create_training_plan", **named, plan=plan) == ("failed", "invalid_arguments")
    for plan in ({"acceptancePolicyId": "any-gain"}, {"epochs": 5}, {"hyperparameters": {"epochs": 5}}):
        assert cast.curator.refused("create_training_plan", **named, plan=plan) == ("failed", "invalid_arguments")
    assert cast.curator.refused("create_training_plan", recipeId="mine", plan={}) == ("failed", "recipe_not_found")


def test_the_bound_keeps_its_risk_where_rare_losses_cancel_a_steady_gain():
    """A t-test sees no loss in a third of these samples, and is then sure of a gain."""
    dice = np.random.default_rng(0)
    samples = dice.choice([-1, 1 / 49], (200, 50), p=[0.02, 0.98])
    assert sum(gains.lower_bound(list(one), 1, 0.05) > 0 for one in samples) <= 10
    assert sum(gains.lower_bound(list(one), 1, 0.2) > 0 for one in dice.choice([-1, 1], (200, 50))) <= 40
    assert 0.3 < gains.lower_bound([1, 0] * 60, 1, 0.05) < 0.5
    assert sum(gains.risk_of_attempt(0.95, attempt) for attempt in range(1, 1000)) == pytest.approx(0.05, 0.01)
