"""Spaces, placeholders, checkpoints, and what we rely on in Optuna."""

import itertools
import math
import statistics
import subprocess
import sys

import pytest

from apps.errors import Invalid
from apps.sweeps.arguments import SweepArguments
from apps.sweeps.models import Trial
from apps.sweeps.rules import checkpoints, placeholders, space
from apps.sweeps.rules.space import Choices, Range

LOG = Range("log", 1e-5, 0.1)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (
            LOG,
            ["log:1e-5:1e-1", " LOG : 0.00001 : .1 ", "loguniform(1e-5, 1e-1)", '{"low":1e-5,"high":0.1,"log":true}'],
        ),
        (LOG, [{"distribution": "log_uniform_values", "min": "1e-5", "max": 0.1}]),
        (Range("float", 0, 0.5), ["float:0:0.5", "0:0.5", "uniform(0,0.5)", {"min": 0, "max": 0.5}]),
        (Range("float", 0.1, 0.3, 0.1), ["float:0.1:0.3:0.1", "0.1:0.35:0.1"]),
        (Range("int", 1, 9, 2), ["int:1:10:2", {"type": "int", "low": 1, "high": 9, "step": 2}]),
        (Range("int", 0, 2**31, 1), ["int:0:2147483648"]),
        (Range("logint", 8, 1000), ["logint:8:1e3", {"type": "int", "low": 8, "high": 1000, "log": True}]),
        (Choices(["a", "b"]), ["a,b", "a, b,", '["a", "b"]', "choice(a,b)", ["a", "b"], {"values": ["a", "b"]}]),
        (Choices([0.001, 1, "3.10", True, "cuda:0"]), ["1e-3,1,3.10,true,cuda:0"]),
        (Choices(["cuda:0", "cuda:1"]), ["cuda:0,cuda:1"]),
    ],
)
def test_a_space_is_read_as_people_type_it(expected, spellings):
    for spelling in spellings:
        found = space.parse([f"x={spelling}"] if isinstance(spelling, str) else {"x": spelling})
        assert found == space.parse(space.as_json(found)) == {"x": expected}, spelling


def test_what_is_ambiguous_or_wrong_in_a_space_is_named():
    causes = {
        "0:1": "whole numbers",
        "lgo:1e-5:1e-1": "'lgo' is not a kind of range",
        "log:-5:-1": "values themselves",
        "log:1e-1:1e-5": "must be below",
        "log:1e-5": "a low end, a high end",
        "int:1,2,4": "with colons between",
        "int:0.5:3": "not a whole number",
        "float:0:nan": "not a number",
        "float:0:1:0": "its step",
        "float:0:1:-1": "its step",
        "float:0,1:0,5": "'0,1' is not a number",
        "0,1:0,5": "does not look like one value",
        "0.1 0.01": "neither a range nor a list",
        "1e-5..1e-1": "neither a range nor a list",
        "1,2,...,8": "does not look like one value",
        "'a','b'": "does not look like one value",
        "range(1,5)": "'range' is not a kind",
        '{"low": null, "high": 1.0, "step": 2}': "'None' is not a number",
        "[a,b]": "not valid JSON",
        "a,a": "twice",
        "[NaN, 1]": "finite number",
        "[[1], [2]]": "finite number",
        '{"low": 1, "hihg": 2}': "Its keys are low, hihg",
        '{"distribution": "log_uniform", "min": 1, "max": 2}': "not a kind",
    }
    for text, cause in causes.items():
        with pytest.raises(ValueError, match=f"^'x': .*{cause}"):
            space.parse([f"x={text}"])


def test_arguments_that_do_not_fit_together_are_refused_in_the_callers_words():
    given = {"request_id": "r", "args": ["p", "{param:lr}"], "space": ["lr=log:0.1:1"], "metric": "loss"}
    for change, message in [
        ({"args": ["p", "{lr}"]}, "'lr' would change nothing. Put {param:lr} in the command."),
        ({"args": ["p", "{param:rate}"]}, "{param:rate} is not in the space, which has: lr."),
        ({"space": ["lr=1,2", "lr=3,4"]}, "--space: 'lr' is given twice."),
        ({"metric": "score"}, "give --goal, min or max"),
        ({"sampler": "Grid"}, "a grid needs a list or a step for lr"),
        ({"sampler": "grid", "space": ["lr=int:1:1001"]}, "and this has 1,001"),
        ({"completion_file": "out.json"}, "put {trial} in its path"),
        ({"outputs": ["model.pt"]}, "put {trial} in the path of each"),
        ({"params": {"lr": 1}}, "'lr' is in both --space and --params"),
        ({"required_for_task": False}, "only while its Task is open"),
    ]:
        with pytest.raises(Invalid) as refused:
            SweepArguments.parse(given | change, lambda name: f"--{name}")
        assert message in refused.value.message


def test_the_trials_name_goes_into_every_text_but_a_shells_own_variable():
    template = {"args": ["{param:a}/{trial}", "${trial} {param:.2f}"], "env": {"OUT": "{trial}"}, "gpus": 1}
    filled = {"args": ["{param:a}/g-1", "${trial} {param:.2f}"], "env": {"OUT": "g-1"}, "gpus": 1}
    assert (placeholders.with_trial(template, "g-1"), list(placeholders.names_in(template))) == (filled, ["a"])


def test_a_long_curve_has_few_checkpoints_however_it_arrives():
    points = [(step, math.inf if step == 3 else 1 / step) for step in range(1, 100_000)]
    whole, first = checkpoints.after(-1, points), checkpoints.after(-1, points[:777])
    assert first + checkpoints.after(first[-1][0], points[700:]) == whole
    assert (len(whole), whole[2], whole[15:17]) == (116, (3, None), [(16, 1 / 16), (18, 1 / 18)])


def search(given, sampler, count, loss=lambda params: 0.0, seed=0):
    """As a worker does it: with a new study for each trial."""
    from apps.sweeps.rules.study import Study

    trials = []
    for number in range(1, count + 1):
        params = Study(space.parse(given), "min", trials).suggest(sampler, seed)
        value = loss(params)
        trials.append(
            Trial(number=number, params=params, value=value, status="failed" if value is None else "succeeded")
        )
    return [trial.params for trial in trials]


def test_a_rebuilt_grid_gives_each_point_once():
    found = search({"a": [True, 1, "x"], "b": "float:0.1:0.3:0.1", "c": "int:1:2"}, "grid", 18)
    expected = itertools.product([True, 1, "x"], [0.1, 0.2, 0.3], [1, 2])
    assert sorted(repr(tuple(params.values())) for params in found) == sorted(map(repr, expected))


def test_a_rebuilt_random_sampler_does_not_repeat_itself_and_follows_its_seed():
    given = {"a": "log:1e-5:1", "b": "float:0.999999:0.9999999", "c": "logint:1:1000"}
    found = search(given, "random", 10)
    assert len({params["a"] for params in found}) == len({params["b"] for params in found}) == 10
    assert found == search(given, "random", 10) != search(given, "random", 10, seed=1)


def test_a_rebuilt_tpe_closes_in_and_keeps_away_from_failures():
    found = search({"x": "float:-10:10"}, "tpe", 50, lambda params: None if params["x"] < 0 else abs(params["x"] - 3))
    late = [params["x"] for params in found[-20:]]
    assert statistics.median(abs(x - 3) for x in late) < 2.5  # at random, it is 5
    assert sum(x < 0 for x in late) <= 6  # 10 at random, and 20 if TPE is not told of failures


def test_optuna_is_loaded_by_no_process_until_a_trial_is_chosen(tmp_path):
    program = (
        "import sys, django; django.setup();"
        "import sciencediscovery.tasks, apps.sweeps.urls, apps.sweeps.admin, apps.api.handlers.sweeps;"
        "import sciencediscovery.cli.commands.sweep; sys.exit('optuna' in sys.modules)"
    )
    env = {"DJANGO_SETTINGS_MODULE": "sciencediscovery.settings", "SCIENCEDISCOVERY_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=env, check=True)
