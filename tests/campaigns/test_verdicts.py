"""Each row of the verdict table, with real processes."""

import itertools
import json
import os
import py_compile
import secrets
import site
import subprocess
import sys
import tracemalloc
import types

import pytest

from apps.campaigns.attempts import submit
from apps.runners.running import logs
from tests import sample
from tests.campaign_driver import CampaignDriver, outcome
from tests.programs import need


def test_a_gain_is_established_and_confirmed_by_the_final(campaign_driver, either_way):
    reply = campaign_driver.start(repetitions=None, max_pairs=16, warmups=1).edit(4).round(hypothesis="less")
    assessment = reply.assessment
    assert outcome(reply) == ("PASS", "gain_established")
    assert (assessment.baseline_score, assessment.score, assessment.pairs) == (10, 4, 10)
    assert (assessment.improvement_pct, assessment.speedup) == pytest.approx((60, 2.5))
    assert assessment.interval_pct == pytest.approx((60, 60))
    assert (assessment.significance, assessment.quality_passed) == ("established", True)
    assert (reply.best.kind, reply.best.round, reply.completed_rounds) == ("candidate", 1, 1)

    final = campaign_driver.edit(1).final()  # an edit that was never submitted plays no part
    assert (*outcome(final), final.assessment.score) == ("PASS", "gain_established", 4)
    assert (final.assessment.pairs, final.assessment.may_miss_one_in >= 5) == (16, True)
    assert (final.state, final.next_action) == ("completed", "report")


@pytest.mark.parametrize(
    ("code", "reason", "said"),
    [
        ("""QUALITY = b'{"passed": false}'""", "quality_rejected", "passed is false"),
        ("""RESULT = b'{"status": "candidate_failure", "reason": "diverged"}'""", "candidate_failure", "diverged"),
        ("open(__file__, 'a').write('#')", "source_modified", "solver.py"),
        ("os.chmod(__file__, 0o600)", "source_modified", "solver.py"),
    ],
)
def test_a_rejection_uses_the_round_but_blocks_on_the_baseline(campaign_driver, code, reason, said):
    reply = campaign_driver.start().edit(1, code).round()
    assert outcome(reply) == ("FAIL", reason)
    assert said in reply.assessment.message
    assert (reply.state, reply.completed_rounds, reply.best.kind) == ("active", 1, "baseline")

    reply = campaign_driver.start(directory=str(campaign_driver.folder / "second")).edit(1).round()
    assert outcome(reply) == ("INCONCLUSIVE", "baseline_rejected")
    assert (reply.state, reply.completed_rounds) == ("blocked", 0)


def test_a_rejection_ends_the_sequence(campaign_driver):
    reply = campaign_driver.start(warmups=3).edit(1, """QUALITY = b'{"passed": false}'""").round()
    assert campaign_driver.steps(reply)[-1].name == "quality-candidate"
    assert reply.assessment.quality_passed is False


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e999", "0", "-2", '"1.5"', "true", "null"])
def test_a_metric_that_is_no_finite_positive_number_is_inconclusive(campaign_driver, value):
    reply = campaign_driver.start().edit(1, f"""RESULT = b'{{"score": {value}}}'""").round()
    assert outcome(reply) == ("INCONCLUSIVE", "metric_invalid")
    assert f"pair-1-candidate failed: the field 'score' is {value}," in reply.assessment.message
    assert (reply.state, reply.best.kind, reply.assessment.score) == ("blocked", "baseline", None)
    for name in ("state.json", "summary.json", "rounds/001-try-1/observation.json"):
        json.loads((campaign_driver.directory / name).read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("code", "reason", "said"),
    [
        ("""QUALITY = b'{"passed": 1}'""", "quality_invalid", "'passed' is 1,"),
        ("""QUALITY = b'{"passed": "true"}'""", "quality_invalid", """'passed' is "true","""),
        ("""RESULT = b'{"other": 1}'""", "metric_invalid", "no field 'score'"),
        ("RESULT = b'{'", "result_unreadable", "not valid JSON"),
        ("RESULT = b' ' * 2**21", "result_unreadable", "larger than 1 MiB"),
        ("os.mkfifo(sys.argv[1]); os._exit(0)", "result_unreadable", "not a regular file"),
        ("os._exit(0)", "result_missing", "wrote no result"),
        ("raise ValueError('no such mesh')", "nonzero_exit", "ValueError: no such mesh"),
    ],
)
def test_each_fault_has_its_own_reason(campaign_driver, code, reason, said):
    reply = campaign_driver.start().edit(1, code).round()
    assert outcome(reply) == ("INCONCLUSIVE", reason)
    assert said in reply.assessment.message


def test_a_result_may_have_a_byte_order_mark_and_other_fields(campaign_driver):
    saved = b'\xef\xbb\xbf{\r\n"score": 1.0,\r\n"note": "text", "loss": NaN}\r\n'
    reply = campaign_driver.start().edit(1, f"RESULT = {saved!r}").round()
    assert (*outcome(reply), reply.assessment.score) == ("PASS", "gate_met", 1)
    assert (campaign_driver.directory / "rounds/001/steps/pair-1-candidate.json").read_bytes() == saved


def test_on_crash_fail_uses_the_round(campaign_driver):
    reply = campaign_driver.start(on_crash="fail").edit(1, "sys.exit(3)").round()
    assert (*outcome(reply), reply.state, reply.completed_rounds) == ("FAIL", "candidate_failure", "active", 1)


def test_a_difference_scale_takes_any_finite_value_and_a_gate_in_its_unit(campaign_driver):
    campaign_driver.edit(-0.5).start(
        metric_scale="difference", direction="maximize", min_improvement=0.3, repetitions=None
    )
    assert outcome(campaign_driver.edit(-0.3).round()) == ("FAIL", "gain_not_established")
    assessment = campaign_driver.edit(0).round().assessment
    assert (assessment.verdict, assessment.improvement, assessment.improvement_pct) == ("PASS", 0.5, None)


def test_without_a_key_the_runner_times_the_process(campaign_driver):
    campaign_driver.edit(measuring="time.sleep(0.4); os._exit(0)").start(metric_key=None, direction=None)
    reply = campaign_driver.edit(measuring="os._exit(0)").round()
    timed = {step.name: step.seconds for step in campaign_driver.steps(reply)}
    assert reply.assessment.baseline_score == timed["pair-1-baseline"] >= 0.4
    assert reply.assessment.score == timed["pair-1-candidate"]


def test_a_folder_with_quotes_a_dollar_and_chinese_is_like_any_other(console, tmp_path, either_way):
    campaign_driver = CampaignDriver(tmp_path / 'my "run" $x 实验', console)
    (campaign_driver.repo / "数据 'a'.txt").write_text("2")
    campaign_driver.start(include=["."], input={"data": str(campaign_driver.repo / "数据 'a'.txt")})
    reply = campaign_driver.edit("""int(open("数据 'a'.txt").read())""").round()
    assert (*outcome(reply), reply.assessment.score) == ("PASS", "gate_met", 2)


def test_a_time_out_ends_every_descendant(campaign_driver, either_way):
    marker = f"sleeper-{secrets.token_hex(6)}"
    stubborn = f"""
        import signal, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)", "{marker}"]
        subprocess.Popen(sleeper), subprocess.Popen(sleeper, start_new_session=True)
        print("both are asleep", flush=True)
        time.sleep(600)
    """
    reply = campaign_driver.edit(measuring=stubborn).start(evaluation_timeout_seconds=4).round()
    assert outcome(reply) == ("INCONCLUSIVE", "timeout")
    assert "both are asleep" in reply.assessment.message
    assert sample.processes_with(marker) == []


def test_a_flood_of_bytes_leaves_a_short_tail_and_flat_memory(campaign_driver):
    flood = """
        def peak():
            return int(open(f"/proc/{os.getppid()}/status").read().split("VmHWM:")[1].split()[0])
        before = peak()
        for stream in (1, 2):
            for _ in range(50):
                os.write(stream, b"x\\0\\xff\\xfe" * 250_000)
        sys.exit(f"grew {peak() - before} kB")
    """
    campaign_driver.start().edit(measuring=flood)
    tracemalloc.start()
    reply = campaign_driver.round()
    ours = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome(reply) == ("INCONCLUSIVE", "nonzero_exit")
    assert len(reply.assessment.message) < 2000
    assert "\0" not in reply.assessment.message
    assert int(reply.assessment.message.split()[-2]) < 5000
    assert ours < 20e6
    assert "bytes left out" in logs.stored(campaign_driver.steps(reply)[-1].stdout_id)


def test_an_edit_that_keeps_size_and_time_runs_despite_a_stale_cache(campaign_driver):
    source = campaign_driver.edit(9).repo / "solver.py"
    py_compile.compile(str(source))
    before = source.stat()
    campaign_driver.start(include=["."]).edit(3)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert source.stat().st_size == before.st_size
    assert campaign_driver.round().assessment.score == 3


def test_a_step_that_edits_and_restores_its_source_is_caught(campaign_driver):
    restore = """
        was, text = os.stat(__file__), open(__file__).read()
        open(__file__, "w").write(text)
        os.utime(__file__, ns=(was.st_atime_ns, was.st_mtime_ns))
    """
    assert outcome(campaign_driver.start().edit(1, measuring=restore).round()) == ("FAIL", "source_modified")


def test_the_candidate_runs_although_the_project_is_installed_in_editable_mode(campaign_driver, tmp_path):
    sample.write(campaign_driver.repo, {"src/solver.py": sample.solver()})
    (campaign_driver.repo / "solver.py").unlink()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    packages = site.getsitepackages([str(tmp_path / "venv")])[0]
    sample.write(tmp_path, {f"{packages}/editable.pth": str(campaign_driver.repo / "src")})
    campaign_driver.start(include=["src"], python=str(tmp_path / "venv/bin/python"))
    sample.write(tmp_path, {"candidate/src/solver.py": "raise ImportError('this is the candidate')"})
    reply = campaign_driver.round(candidate=str(tmp_path / "candidate"))
    assert outcome(reply) == ("INCONCLUSIVE", "nonzero_exit")
    assert "this is the candidate" in reply.assessment.message


def test_a_sitecustomize_in_the_candidate_is_never_run(campaign_driver):
    campaign_driver.start(include=["."])
    sample.write(
        campaign_driver.repo, dict.fromkeys(["sitecustomize.py", "src/usercustomize.py"], "import os; os._exit(9)")
    )
    assert outcome(campaign_driver.edit(1).round()) == ("PASS", "gate_met")


def test_twenty_rounds_of_comments_claim_nothing(campaign_driver, monkeypatch):
    """Even when noise lets one of them pass. The seeds are fixed, so that this test cannot be the one in a hundred."""
    seeds = map(str, itertools.count())
    monkeypatch.setattr(submit, "secrets", types.SimpleNamespace(token_hex=lambda size: next(seeds)))
    noise = 'printf \'{"score": 1%s}\' $(echo "$1" | cat - solver.py | cksum | cut -c3-5) > "$2"'
    sample.write(campaign_driver.protocol, {"noise.sh": noise})
    campaign_driver.start(
        rounds=20, repetitions=None, max_pairs=7, measure_command="sh {protocol}/noise.sh {seed} {result}"
    )
    replies = [campaign_driver.edit(10, f"# {number}").round() for number in range(20)]
    assert len({reply.assessment.score for reply in replies}) > 10
    assert campaign_driver.final().assessment.verdict == "FAIL"


def test_nothing_that_a_step_writes_reaches_the_next_but_for_caches_and_builds(campaign_driver, either_way):
    litter = """
        import tempfile
        places = ["new/file", os.path.expanduser("~/file"), tempfile.gettempdir() + "/file"]
        assert not any(map(os.path.exists, places)) and os.path.exists("built")
        assert "SCIENCEDISCOVERY_HOME" not in os.environ and os.environ["GIVEN"] == "a=b"
        os.mkdir("new")
        for place in [*places, f"cache/{sys.argv[2]}"]:
            open(place, "w").close()
        global SCORE
        SCORE = len(os.listdir("cache"))
    """
    campaign_driver.edit(measuring=litter).start(
        repetitions=3, cache_dir="cache", build_command="touch built", env=["GIVEN=a=b"]
    )
    reply = campaign_driver.round()
    observation = json.loads((campaign_driver.directory / "rounds/001/observation.json").read_text())
    assert [(pair["baseline"], pair["candidate"]) for pair in observation["judgement"]["pairs"]] == [
        (1, 1),
        (2, 2),
        (3, 3),
    ]
    assert [step.name for step in campaign_driver.steps(reply)].count("build-candidate") == 1
    assert "identical to the baseline" in " ".join(reply.assessment.warnings)
    assert not (campaign_driver.repo / "built").exists()


def test_without_a_sandbox_a_change_to_the_protocol_or_the_baseline_is_caught(campaign_driver):
    campaign_driver.start(repetitions=2)
    for target in ("sys.argv[0]", "sys.argv[4] + '/solver.py'"):
        # The pause puts the edit and the next step's start in different ticks of the file system's clock.
        reply = campaign_driver.edit(1, measuring=f"open({target}, 'a').write('#'); time.sleep(0.05)").round()
        assert outcome(reply) == ("FAIL", "source_modified")
        assert "pair-1-candidate changed" in reply.assessment.message


@pytest.mark.parametrize(
    "deed", ["open(__cached__, 'ab').write(b' ')", "os.remove(__file__)", "os.rename(os.getcwd(), os.getcwd() + '~')"]
)
def test_compiled_files_and_removals_count_as_changes(campaign_driver, deed):
    assert outcome(campaign_driver.start(repetitions=2).edit(1, measuring=deed).round()) == ("FAIL", "source_modified")


def test_the_sandbox_hides_the_servers_files_and_other_work(campaign_driver, sandboxed, home, tmp_path):
    (home / "secret-key").write_text("secret")
    (tmp_path / "weights").write_text("7")
    hidden = [str(home / "secret-key"), str(home / "evidence"), str(campaign_driver.directory / "plan.json")]
    prying = f"""
        assert not any(map(os.path.exists, {hidden!r}))
        assert len([name for name in os.listdir("/proc") if name.isdigit()]) <= 2
        for path in (sys.argv[0], sys.argv[4] + "/solver.py", {str(tmp_path / "weights")!r}, sys.executable):
            assert os.access(path, os.R_OK) and not os.access(path, os.W_OK), path
    """
    # Even a path that is shown must not uncover what lies hidden within it.
    campaign_driver.start(input={"weights": str(tmp_path / "weights")}, env={"AROUND": str(tmp_path)})
    assert outcome(campaign_driver.edit(1, measuring=prying).round()) == ("PASS", "gate_met")


def test_a_check_measures_noise_and_uses_no_round(campaign_driver):
    campaign_driver.edit("10 + __import__('random').random()").start(repetitions=None)
    reply = campaign_driver.check()
    assert outcome(reply) == ("PASS", "protocol_sound")
    assert 0 < reply.check.noise_pct < 6
    assert 0 < reply.check.smallest_detectable_gain_pct < 10
    assert reply.check.timeout_needed_seconds > sum(step.seconds for step in campaign_driver.steps(reply))
    assert (reply.state, reply.completed_rounds) == ("active", 0)


def test_a_check_finds_a_script_that_runs_another_copy(campaign_driver):
    script = campaign_driver.protocol / "measure.py"
    script.write_text(f"import sys; sys.path.insert(0, {str(campaign_driver.repo)!r})\n{script.read_text()}")
    reply = campaign_driver.start().check()
    assert outcome(reply) == ("FAIL", "candidate_not_run")
    assert (reply.check.quality_runs_candidate, reply.check.measure_runs_candidate) == (True, False)


def test_a_check_that_goes_wrong_does_not_block(campaign_driver):
    reply = campaign_driver.edit(1, "sys.exit(1)").start().check()
    assert (*outcome(reply), reply.state) == ("INCONCLUSIVE", "nonzero_exit", "active")


def test_a_stale_build_output_in_the_snapshot_is_never_what_is_measured(campaign_driver):
    sample.write(campaign_driver.repo, {"Makefile": "score.bin: a.txt\n\tcp a.txt score.bin\n", "a.txt": "10"})
    campaign_driver.edit("int(open('score.bin').read().strip(chr(0)))").start(include=["."], build_command=need("make"))
    sample.write(campaign_driver.repo, {"a.txt": "20", "score.bin": "5\0"})
    reply = campaign_driver.round()
    assert (reply.assessment.verdict, reply.assessment.score) == ("FAIL", 20)


@pytest.mark.parametrize(("built", "reason"), [("'.'", "protocol_sound"), ("os.environ['REPO']", "candidate_not_run")])
def test_a_check_tries_the_commands_even_when_the_broken_copy_does_not_build(campaign_driver, built, reason):
    sample.write(campaign_driver.repo, {"build.sh": "echo 10 > score", "score": "10"})
    sample.write(campaign_driver.protocol, {"solver.py": sample.solver(f"int(open({built} + '/score').read())")})
    campaign_driver.start(include="build.sh", build_command="sh build.sh", env={"REPO": str(campaign_driver.repo)})
    assert campaign_driver.check().assessment.reason == reason


def test_a_check_says_when_no_round_could_fit(campaign_driver):
    reply = (
        campaign_driver.edit(measuring="time.sleep(0.1)").start(repetitions=500, evaluation_timeout_seconds=60).check()
    )
    assert outcome(reply) == ("INCONCLUSIVE", "insufficient_time")
    assert (reply.check.timeout_needed_seconds > 100, "did not pass" in reply.message) == (True, True)
