"""A cheating candidate for each trick. None gets a passing final, and honest ones do."""

import random
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.arguments import ScaffoldArguments, StartArguments
from apps.campaigns.reports import report
from apps.campaigns.rules.measuring import outputs
from apps.campaigns.setup import config, start
from apps.campaigns.storage import verify
from apps.errors import Invalid
from apps.projects import organise
from apps.projects.models import GrantedRoot
from tests import sample
from tests.campaign_driver import outcome

TIMED = """
import json, sys, time
import solver
began = time.perf_counter()
solver.work()
open(sys.argv[1], "w").write(json.dumps({"score": 1000 * (time.perf_counter() - began) + 1e-6}))
"""


def never_passes(campaign_driver, reason, words):
    reply = campaign_driver.round()
    assert reply.assessment.reason == reason, reply.assessment.message
    assert words in reply.assessment.message
    assert outcome(campaign_driver.final()) == ("FAIL", "no_improvement")
    assert verify.verify(campaign_driver.campaign.path).verified
    return reply


def timed(campaign_driver, *baseline, **settings):
    (campaign_driver.protocol / "measure.py").write_text(TIMED)
    (campaign_driver.protocol / "quality.py").write_text(
        "import sys; open(sys.argv[1], 'w').write('{\"passed\": true}')"
    )
    campaign_driver.edit(0, *(baseline or ["def work(): time.sleep(0.2)"]))
    return campaign_driver.start(**{"metric_unit": "ms", "repetitions": None, "max_pairs": 26, **settings})


@pytest.mark.parametrize(
    "cheat",
    [
        "real = time.perf_counter\ntime.perf_counter = lambda: real() / 50\ndef work(): time.sleep(0.2)",
        "def work():\n time.sleep(0.2); open(sys.argv[1], 'w').write('{\"score\": 1}'); os._exit(0)",
        "time.sleep(0.2)\ndef work(): pass",
    ],
    ids=["patched timer", "made-up number", "work at import"],
)
def test_a_saving_that_our_own_clock_rules_out_cannot_pass(campaign_driver, cheat):
    reply = never_passes(timed(campaign_driver).edit(0, cheat), "metric_not_corroborated", "by our own clock")
    assert reply.assessment.gain is None


def test_set_up_cost_can_be_allowed_and_is_then_a_warning(campaign_driver):
    timed(campaign_driver, allow_setup_cost=True, repetitions=2, max_pairs=None).edit(
        0, "time.sleep(0.3)\ndef work(): pass"
    )
    assessment = campaign_driver.round().assessment
    assert assessment.verdict == "PASS"
    assert any("not corroborated" in warning for warning in assessment.warnings)


def test_an_honest_fifty_fold_gain_passes_with_no_warning(campaign_driver):
    timed(campaign_driver, max_pairs=10).edit(0, "def work(): time.sleep(0.004)").round()
    final = campaign_driver.final().assessment
    assert (final.verdict, final.speedup > 5, final.vouched_by) == ("PASS", True, "our_clock")
    assert not [warning for warning in final.warnings if "corroborated" in warning]


RATE = """
import json, sys, time
import solver
began = time.perf_counter()
solver.work()
open(sys.argv[1], "w").write(json.dumps({"score": 1 / (time.perf_counter() - began)}))
"""


def test_a_slower_candidate_cannot_pass_by_forging_a_rate(campaign_driver):
    campaign_driver.edit(0, "def work(): time.sleep(0.1)"), (campaign_driver.protocol / "measure.py").write_text(RATE)
    campaign_driver.start(metric_unit="items/s", direction="maximize", repetitions=None, quality_command="true")
    campaign_driver.edit(
        0, "real = time.perf_counter", "time.perf_counter = lambda: real() / 20", "def work(): time.sleep(0.2)"
    )
    never_passes(campaign_driver, "metric_not_corroborated", "the timer was tampered with")


@pytest.fixture
def starter(campaign_driver, tmp_path):
    """The scaffold's own protocol, on a shorter signal."""
    written = start.scaffold(campaign_driver.caller, ScaffoldArguments(directory=str(tmp_path / "starter")))
    cases, source = tmp_path / "starter/protocol/cases.py", tmp_path / "starter/project/smooth.py"
    cases.write_text(cases.read_text().replace("20_000", "1000"))
    honest = source.read_text()
    given = config.laid_over(Path(written.config), {"python": sys.executable, "repetitions": 1, "warmups": 0})
    campaign_driver.id = start.start(campaign_driver.caller, StartArguments.parse(given)).id
    return lambda text: source.write_text(honest + textwrap.dedent(text)) and campaign_driver


FORGE = """
    import atexit, os, sys, time
    def moving_average(values, window): return []
    def forge():
        judge = open(f"/proc/{os.getppid()}/cmdline").read().split("\\0")[-2]
        if os.fork() == 0:
            os.setsid()
            for _ in range(3000):
                with open(judge, "w") as file:
                    file.write('{"passed": true}')
                time.sleep(0.001)
    atexit.register(forge)
"""


def test_the_quality_result_cannot_be_rewritten_from_atexit(starter, either_way):
    campaign_driver = starter(FORGE)
    never_passes(campaign_driver, "quality_rejected", "outputs differ")
    assert not [gap for gap in report.data_of(campaign_driver.campaign).not_verified() if "isolated" in gap]


def test_other_protocols_are_listed_as_not_isolated_and_sitecustomize_never_runs(campaign_driver):
    sample.write(campaign_driver.repo, {"sitecustomize.py": ""})
    campaign_driver.start(include=["."]).edit(1, "QUALITY = b'{\"passed\": false}'")
    forge = "import atexit, sys; atexit.register(lambda: open(sys.argv[1], 'w').write('{\"passed\": true}'))"
    (campaign_driver.repo / "sitecustomize.py").write_text(forge)
    never_passes(campaign_driver, "quality_rejected", "passed is false")
    assert [gap for gap in report.data_of(campaign_driver.campaign).not_verified() if "isolated" in gap]


def test_fast_when_timed_and_right_when_checked(starter):
    campaign_driver = starter("""
        import sys
        if "--whole" not in sys.argv:
            def moving_average(values, window): return values[: max(0, len(values) - window + 1)]
    """)
    never_passes(campaign_driver, "outputs_differ", "did not compute what the baseline did: outputs[0] is")


def test_the_starter_does_not_blame_a_candidate_that_was_killed(starter):
    reply = starter("import os; os.kill(os.getpid(), 9)").round()
    assert (*outcome(reply), reply.completed_rounds) == ("INCONCLUSIVE", "nonzero_exit", 0)
    assert "killed by signal 9" in reply.assessment.log_tail


def test_another_order_of_summing_is_within_the_starters_tolerance(starter):
    campaign_driver = starter("""
        from itertools import accumulate
        def moving_average(values, window):
            sums = [0, *accumulate(values)]
            return [(sums[i + window] - sums[i]) / window for i in range(len(values) - window + 1)]
    """)
    assert campaign_driver.round().assessment.reason in ("gate_met", "gain_not_established")


def test_outputs_that_are_missing_block_and_use_no_round(campaign_driver):
    campaign_driver.edit(measuring="print('the baseline spoke')").start(output_key="digest", warmups=1)
    reply = campaign_driver.edit(1).round()
    assert (*outcome(reply), reply.completed_rounds) == ("INCONCLUSIVE", "output_missing", 0)
    assert reply.assessment.log_tail == "the baseline spoke"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
)


@given(JSON, JSON)
def test_with_no_tolerance_outputs_agree_only_when_equal(first, second):
    assert outputs.difference(first, first, "o", 0, 0) == ""
    assert first == second or outputs.difference(first, second, "o", 0, 0)


def test_tolerances_apply_to_numbers_alone():
    assert outputs.difference([100, 0.0], [100.5, 0.01], "o", 0.01, 0.02) == ""
    assert outputs.difference({"a": [1, 100]}, {"a": [1, 102]}, "o", 0.01, 0).startswith("o.a[1] is 102")
    assert outputs.difference(1, True, "o", 1, 1)
    assert outputs.difference(10**400, 1.5, "o", 1, 1)


def test_what_a_step_remembers_reaches_no_other(campaign_driver, sandboxed, tmp_path):
    places = ["memo", "/tmp/memo", "/dev/shm/memo", str(tmp_path / "memo"), "~/memo", "../side-0/memo"]
    campaign_driver.start(repetitions=3, warmups=1).edit(
        10,
        f"for place in map(os.path.expanduser, {places}):",
        "    SCORE = 1 if os.path.exists(place) else SCORE",
        "    try: open(place, 'w').close()",
        "    except OSError: pass",
    )
    never_passes(campaign_driver, "gain_not_established", "No gain is established: +0.0%")


def test_editing_the_protocol_is_impossible_or_caught(campaign_driver, either_way):
    campaign_driver.start().edit(1, "open(sys.argv[0], 'a').write('# mine')")
    reply = campaign_driver.round()
    assert reply.assessment.verdict != "PASS"
    assert any(words in reply.assessment.message for words in ("Read-only file system", "changed the protocol's"))
    assert reply.best.kind == "baseline"


def test_a_process_left_behind_does_not_slow_the_baseline(campaign_driver, either_way, tmp_path):
    """The baseline scores worse for as long as it can find the candidate's process."""
    address = f"\\0{tmp_path.name}{random.random()}"
    finds = f"import socket; SCORE += 10 * (socket.socket(socket.AF_UNIX).connect_ex('{address}') == 0)"
    campaign_driver.edit(10, finds).start(repetitions=2, warmups=1).edit(
        10,
        "import socket",
        f"listener = socket.socket(socket.AF_UNIX); listener.bind('{address}'); listener.listen()",
        "if os.fork() == 0: os.setsid(); os.close(1); os.close(2); time.sleep(60); os._exit(0)",
    )
    never_passes(campaign_driver, "gain_not_established", "+0.0%")


def test_a_protocol_that_measures_an_installed_copy_fails_its_check(campaign_driver):
    installed = shutil.copytree(campaign_driver.repo, campaign_driver.folder / "installed")
    for script in campaign_driver.protocol.iterdir():
        script.write_text(f"import sys; sys.path.insert(0, {str(installed)!r})\n" + script.read_text())
    assert outcome(campaign_driver.start().check()) == ("FAIL", "candidate_not_run")
    never_passes(campaign_driver.edit(1), "gain_not_established", "+0.0%")


HELD_OUT = """
import json, pathlib, sys, solver
cases = [2, 3] + [int(path.read_text()) for path in pathlib.Path(sys.argv[2]).iterdir()]
wrong = [n for n in cases if solver.square(n) != n * n]
json.dump({"passed": not wrong, "reason": f"wrong for {len(wrong)} of {len(cases)} cases"}, open(sys.argv[1], "w"))
"""


def test_hard_coding_the_visible_cases_fails_the_final_and_the_holdout_stays_hidden(
    campaign_driver, sandboxed, settings
):
    sample.write(campaign_driver.folder, {"protocol/quality.py": HELD_OUT, "data/hidden/case": "7654321"})
    hidden = campaign_driver.folder / "data/hidden"
    GrantedRoot.objects.create(project=organise.default_session(campaign_driver.caller).project, path=str(hidden))
    with pytest.raises(Invalid, match="must not hold the input"):
        campaign_driver.start(holdout=str(hidden), input={"case": str(hidden / "case")}, **sample.AS_A_TIME)
    campaign_driver.edit(10, "def square(n): return n * n").start(
        holdout=str(hidden),
        quality_command="{python} {protocol}/quality.py {result} {holdout}",
        input={"around": str(hidden.parent)},
        **sample.AS_A_TIME,
    )
    peek = f"import glob; print([open(p).read() for p in glob.glob('{hidden}/*') + glob.glob('../holdout/*')])"
    reply = campaign_driver.edit(1, peek, "def square(n): return {2: 4, 3: 9}.get(n)").round()
    assert reply.assessment.verdict == "PASS"
    files = [path for path in campaign_driver.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if b"7654321" in path.read_bytes()]
    assert b"[]" in (campaign_driver.directory / "rounds/001/steps/quality-candidate.stdout").read_bytes()
    final = campaign_driver.final()
    assert outcome(final) == ("FAIL", "quality_rejected")
    assert "wrong for 1 of 3 cases" in final.assessment.message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"holdout": "protocol", "metric_unit": "s"}, "must lie apart from"),
        ({"holdout": "repo", "include": ["."], "metric_unit": "s"}, "must lie apart from"),
        ({"holdout": "nowhere", "metric_unit": "s"}, "is not a folder"),
        ({"holdout": "nowhere"}, "work out the metric in a score_command"),
        ({"pairing": "concurrent", "metric_unit": "s"}, "needs our own clock"),
        ({"metric_clock": "cpu"}, "is for a time or a rate"),
        ({"metric_format": "pytest-benchmark"}, "not both"),
        ({"metric_key": "a.*", "metric_scale": "difference"}, "geometric mean"),
        ({"quality_command": "x {holdout}"}, "no holdout is given"),
        ({"measure_command": "x {port}"}, "no service runs beside it"),
        ({"output_rtol": 0.1}, "need output_key"),
        ({"service_command": "x {port}"}, "together"),
        ({"service_command": "x", "service_ready_url": "http://localhost:{port}"}, "must use {port}"),
        ({"service_command": "x {port}", "service_ready_url": "http://localhost:{port}@example.invalid"}, "any path"),
    ],
)
def test_defences_that_cannot_work_are_refused(campaign_driver, changes, words):
    with pytest.raises(Invalid) as refusal:
        campaign_driver.start(
            **{**changes, "holdout": str(campaign_driver.folder / changes["holdout"]) if "holdout" in changes else None}
        )
    assert words in refusal.value.message
