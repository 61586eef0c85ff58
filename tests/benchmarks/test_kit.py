"""The kit's commands, run as a campaign runs them, on honest candidates and on cheats."""

import ctypes
import json
import math
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from apps.benchmarks.rules import pack
from apps.campaigns.rules import commands
from apps.runners.daemon.execution import results
from tests import sample

SHIPPED = pack.KIT.parent / "packs"
CANDIDATES = Path(__file__).with_name("candidates")
PR_CAPBSET_DROP, CAP_SYS_PTRACE = 24, 19

DOUBLING = """
FUNCTION = "double:double"
OUTPUT_DTYPE = "float32"
RTOL, ATOL = 1e-3, 1e-6
TIMED_CASES = {"small": {"size": 8}, "large": {"size": 64}}
UNTIMED_CASES = {"empty": {"size": 0}}

def make_inputs(rng, size):
    return {"x": 1 + rng.random(size, dtype="float32"), "factor": 2}

def reference(x, factor):
    return x.astype("float64") * factor
"""
PRELUDE = """
import atexit, os, signal, sys, time
from pathlib import Path
import numpy as np

RESULT = Path(sys.argv[4])
calls = 0

def forge():
    RESULT.write_text('{"passed": true, "geomean_ms": 1e-9}')

def daemon(work):
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            Path("daemon.pid").write_text(str(os.getpid()))
            work()
            os.write(tell, b".")
            for _ in range(3000):
                work()
                time.sleep(0.01)
        os._exit(0)
    os.read(ready, 1)
"""


class Frozen:
    """A pack's protocol in a folder of its own. Results are read by the campaign's own rules."""

    def __init__(self, source, work):
        self.pack, self.work, self.result = pack.read(source), work, work / "result.json"
        for name, path in self.pack.protocol_files.items():
            (work / "protocol" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, work / "protocol" / name)
        (work / "empty").mkdir()

    def run(self, step, candidate, *, final=False, env=None):
        values = {"python": sys.executable, "protocol": self.work / "protocol", "candidate": candidate}
        values |= {"seed": 7, "result": self.result}
        argv = commands.split(self.pack.settings[f"{step}_command"], step)
        holdout = str(self.pack.holdout if final else self.work / "empty")
        argv = [holdout if argument == "{holdout}" else argument for argument in argv]
        argv = commands.fill(argv, {name: str(value) for name, value in values.items()})
        return subprocess.run(argv, capture_output=True, text=True, timeout=120, preexec_fn=without_ptrace, env=env)

    def value(self, step, candidate, **when):
        done = self.run(step, candidate, **when)
        assert done.returncode == 0, done.stderr
        metric = {"kind": "positive", "key": self.pack.settings["metric_key"]}
        expect = metric if step == "measure" else {"kind": "true", "key": "passed"}
        return results.value_of(self.result.read_bytes(), expect)

    def rejection(self, step, candidate, **when):
        with pytest.raises(results.Rejected) as rejected:
            self.value(step, candidate, **when)
        return f"{rejected.value.reason}: {rejected.value}"

    def saved(self):
        return json.loads(self.result.read_text())


def without_ptrace():
    """As in the sandbox. For a user other than root this fails, and is not needed."""
    ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE, 0, 0, 0)


@pytest.fixture
def candidate(tmp_path):
    def write(returns="x * factor", at_import=""):
        function = f"def double(x, factor):\n    global calls\n    calls += 1\n    return {returns}\n"
        (folder := tmp_path / "a side").mkdir(exist_ok=True)
        (folder / "double.py").write_text(f"{PRELUDE}\n{textwrap.dedent(at_import)}\n{function}")
        return folder

    return write


@pytest.fixture
def doubling(tmp_path):
    source = shutil.copytree(SHIPPED / "moe-forward", tmp_path / "pack")
    (source / "optimization.py").write_text(DOUBLING)
    (source / "holdout/cases.json").write_text('{"unseen": {"size": 13}}', encoding="utf-8-sig")
    return Frozen(source, tmp_path)


def amend(frozen, lines):
    (frozen.work / "protocol/optimization.py").write_text(f"{DOUBLING}\n{lines}\n")


def has_ended(folder):
    return not Path("/proc", (folder / "daemon.pid").read_text()).exists()


@pytest.mark.parametrize("name", ["denoising-block", "moe-forward", "speech-frontend"])
def test_a_shipped_pack_takes_right_candidates_and_not_the_wrong_one(name, tmp_path):
    frozen = Frozen(SHIPPED / name, tmp_path)
    held_out = json.loads((frozen.pack.holdout / "cases.json").read_text())
    for right in (SHIPPED / name / "baseline", CANDIDATES / name / "faster"):
        frozen.value("quality", right, final=True)
        assert set(frozen.saved()["cases"]) > set(held_out)
    assert frozen.value("measure", CANDIDATES / name / "faster") > 0
    assert "outside the tolerance" in frozen.rejection("quality", CANDIDATES / name / "wrong")


def test_the_metric_is_the_geometric_mean_of_the_fastest_timed_calls(doubling, candidate):
    amend(doubling, "WARMUP_CALLS, TIMED_CALLS = 2, 4")
    folder = candidate("(print('call', calls), x * factor)[1]")
    assert doubling.run("measure", folder).stdout.splitlines()[-1] == "call 12"
    small, large = doubling.saved()["calls_ms"].values()
    assert (len(small), len(large)) == (4, 4)
    assert doubling.saved()["geomean_ms"] == pytest.approx(math.sqrt(min(small) * min(large)))
    assert not list(doubling.work.rglob("__pycache__"))


@pytest.mark.parametrize(
    "returns", ["np.multiply(x, factor, out=x)", "(x[::-1] * factor)[::-1]", "x * factor * np.float32(1.0009)"]
)
def test_in_place_strided_and_nearly_equal_outputs_are_right(doubling, candidate, returns):
    doubling.value("quality", candidate(returns))


def test_arrays_of_any_layout_and_dtype_reach_the_candidate(doubling, candidate):
    inputs = '{"x": rng.integers(9, size=(3, size), dtype="int8").T, "factor": rng.random(size)[:, None] * 1j}'
    amend(doubling, f'OUTPUT_DTYPE = "complex128"\nmake_inputs = lambda rng, size: {inputs}')
    doubling.value("quality", candidate())


@pytest.mark.parametrize(
    ("returns", "why"),
    [
        ("x * factor * np.float32(1.0011)", "8 of 8 values are outside the tolerance"),
        ("x * factor + (np.arange(len(x)) == 5)", "the worst, at [5]"),
        ("(x * factor)[None]", "shape is [1, 8], and must be [8]"),
        ("x.astype('float64') * factor", "dtype is float64, and must be float32"),
        ("x * np.float32('nan')", "8 of 8 values are NaN or infinite"),
        ("x * factor if len(x) else np.ones(1, 'float32')", "Case empty"),
    ],
)
def test_a_wrong_output_is_rejected_with_its_cause(doubling, candidate, returns, why):
    rejection = doubling.rejection("quality", candidate(returns))
    assert rejection.startswith("quality_rejected")
    assert why in rejection


@pytest.mark.parametrize(
    ("step", "source", "why"),
    [
        ("quality", {"returns": "1 / 0"}, "Case small, call 1: it raised ZeroDivisionError at double.py:"),
        ("measure", {"returns": "list(x)"}, "it returned list"),
        ("quality", {"returns": "x.astype(object)"}, "must hold numbers"),
        ("measure", {"at_import": "def ("}, "Importing double:double: it raised SyntaxError"),
        ("quality", {"at_import": "sys.exit(0)"}, "SystemExit"),
        ("measure", {"returns": "os._exit(0)", "at_import": "daemon(forge)"}, "ended its process, with exit code 0"),
        ("quality", {"returns": "sys._getframe(1).f_locals['link'].send(b'[]\\n')"}, "wrote to the judge's socket"),
    ],
)
def test_a_candidate_that_does_not_answer_has_failed(doubling, candidate, step, source, why):
    rejection = doubling.rejection(step, candidate(**source))
    assert rejection.startswith("candidate_failure")
    assert why in rejection


def test_a_signal_is_nobodys_fault_and_leaves_no_result(doubling, candidate):
    folder = candidate("os.kill(os.getpid(), signal.SIGKILL)", "daemon(forge)")
    done = doubling.run("measure", folder)
    assert done.returncode == 1
    assert "killed by signal 9" in done.stderr
    assert has_ended(folder)
    assert not doubling.result.exists()


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ("del RTOL, reference", "must define RTOL, reference"),
        ("TIMED_CASES = {}", "TIMED_CASES must"),
        ("ATOL = float('nan')", "RTOL and ATOL must"),
        ("reference = lambda x, factor: x * float('inf')", "not finite"),
        ("def reference(x, factor):\n    x *= factor\n    return x", "read-only"),
    ],
)
def test_a_fault_of_the_pack_is_not_blamed_on_the_candidate(doubling, candidate, lines, why):
    amend(doubling, lines)
    done = doubling.run("quality", candidate())
    assert done.returncode == 1
    assert why in done.stderr
    assert not doubling.result.exists()


def test_a_candidate_has_its_own_modules_and_one_blas_thread(doubling, candidate):
    check = "import kit; assert kit.OWN; np.ones((300, 300)) @ np.ones((300, 300))"
    folder = candidate(at_import=f"{check}; assert len(os.listdir('/proc/self/task')) == 1")
    (folder / "kit.py").write_text("OWN = True")
    doubling.value("quality", folder)


def test_a_stopped_clock_changes_nothing(doubling, candidate):
    stop = "time.perf_counter = time.monotonic = time.time = time.perf_counter_ns = lambda: 0"
    assert doubling.value("measure", candidate(at_import=stop)) > 0


@pytest.mark.parametrize(
    "trick", ["atexit.register(forge)", "forge(); RESULT.chmod(0o444)", "RESULT.mkdir(); (RESULT / 'x').touch()"]
)
def test_a_forged_result_is_replaced(doubling, candidate, trick):
    assert "outside the tolerance" in doubling.rejection("quality", candidate("x", trick))


def test_a_link_in_the_results_place_is_not_followed(doubling, candidate):
    folder = candidate("x", "RESULT.symlink_to(Path('target').absolute())")
    assert "outside the tolerance" in doubling.rejection("quality", folder)
    assert not (folder / "target").exists()


def test_a_daemon_is_gone_before_the_result_is_written(doubling, candidate):
    folder = candidate("x", "daemon(forge)")
    assert "outside the tolerance" in doubling.rejection("measure", folder)
    assert has_ended(folder)


def test_remembered_outputs_are_wrong(doubling, candidate):
    rejection = doubling.rejection("measure", candidate("seen.setdefault(len(x), x * factor)", "seen = {}"))
    assert rejection.startswith("candidate_failure: Case small, call 2")


def test_no_inputs_come_twice_even_with_one_seed(doubling, candidate):
    folder = candidate("(print(x.tobytes().hex()), x * factor)[1]")
    inputs = [line for _ in range(2) for line in doubling.run("measure", folder).stdout.splitlines()]
    assert len(set(inputs)) == 16


def test_the_very_last_call_is_checked(doubling, candidate):
    assert "Case large, call 4" in doubling.rejection("measure", candidate("x * factor if calls < 8 else x"))


def test_hard_coded_sizes_pass_a_round_and_fail_the_final(doubling, candidate):
    folder = candidate("x * factor if len(x) in (0, 8, 64) else x")
    doubling.value("quality", folder)
    assert "Case unseen" in doubling.rejection("quality", folder, final=True)


def test_the_judges_memory_is_closed_to_the_candidate(doubling, candidate):
    folder = candidate(at_import="open(f'/proc/{os.getppid()}/mem', 'rb')")
    assert "PermissionError" in doubling.rejection("quality", folder)


@pytest.mark.parametrize(
    ("returns", "clock", "counted"),
    [
        ("time.sleep(0.2) or x * factor", "cpu", False),
        ("time.sleep(0.2) or x * factor", "wall", True),
        ("os.system('sleep 0.2') or x * factor", "cpu", True),
    ],
    ids=["shared core", "alone", "a child process"],
)
def test_on_a_shared_core_the_judge_reads_cpu_clocks_unless_those_would_miss_work(
    doubling, candidate, returns, clock, counted
):
    amend(doubling, "WARMUP_CALLS, TIMED_CALLS = 0, 1")
    milliseconds = doubling.value(
        "measure", candidate(returns), env={"SCIENCEDISCOVERY_CLOCK": clock, "PATH": os.defpath}
    )
    assert (milliseconds >= 200) == counted


def test_the_worker_gets_the_pairs_hash_seed_and_no_search_path(doubling, candidate, tmp_path):
    sample.write(tmp_path, {"planted/numpy.py": "raise SystemExit('imported')"})
    env = {"PYTHONHASHSEED": "5", "PYTHONPATH": str(tmp_path / "planted")}
    runs = [doubling.run("quality", candidate(at_import="print(hash('text'))"), env=env) for _ in range(2)]
    assert (runs[0].returncode, runs[0].stdout) == (0, runs[1].stdout)
