"""Concurrent pairs, and what the Runner records of a step, with real processes."""

import json
import os
import subprocess
import sys

import pytest

from apps.campaigns.arguments import RunArguments
from apps.campaigns.attempts import compare
from apps.campaigns.storage.verify import verify
from apps.runners.daemon.processes.usage import Meter
from apps.runners.models import Execution, Step
from apps.runners.running import executions, logs
from tests import sample
from tests.campaign_driver import outcome
from tests.programs import need
from tests.runners.test_executions import create, ended

OWN_CLOCK = {"metric_key": None, "direction": None, "repetitions": None, "max_pairs": 7, "warmups": 1}
SPIN = "def spin(seconds):\n    end = time.process_time() + seconds\n    while time.process_time() < end: pass"


def spinning(campaign_driver, seconds, *more):
    """It takes this much CPU time, however fast the machine is."""
    return campaign_driver.edit(10, SPIN, measuring="\n".join([f"spin({seconds})", *more]))


def printed(campaign_driver, reply, prefix):
    return [logs.stored(step.stdout_id) for step in campaign_driver.steps(reply) if step.name.startswith(prefix)]


@pytest.mark.parametrize("runner", ["local", "box"])
def test_both_sides_share_one_core_and_one_hash_seed_and_cannot_see_each_other(
    campaign_driver, sandboxed, runner, request
):
    elsewhere = {"runner": "box", "python": None} if runner == "box" and request.getfixturevalue("box") else {}
    tell = "print(os.sched_getaffinity(0), hash('text'), sum(map(str.isdigit, os.listdir('/proc'))))"
    spinning(campaign_driver, 0.1, tell).start(**OWN_CLOCK, **elsewhere)
    reply = spinning(campaign_driver, 0.02, tell).round()
    assert (*outcome(reply), reply.assessment.pairing.mode) == ("PASS", "gain_established", "concurrent")
    said = printed(campaign_driver, reply, "concurrent-pair")
    assert said[::2] == said[1::2]
    cores, hashes, processes = zip(*map(str.split, said), strict=True)
    assert (len(set(cores)), len(set(hashes)), set(processes)) == (1, 7, {"2"})
    assert {row.block["cpus"] for row in Execution.objects.all()} == {1}
    assert verify(campaign_driver.campaign.path).verified


def test_serial_pairs_share_a_hash_seed_too_unless_the_plan_sets_it(campaign_driver):
    campaign_driver.edit(measuring="print(hash('text'))")
    said = printed(campaign_driver, campaign_driver.start(repetitions=2).round(), "pair")
    assert said[0] == said[1] != said[2] == said[3]
    fixed = campaign_driver.start(
        repetitions=2, env={"PYTHONHASHSEED": "3"}, directory=str(campaign_driver.folder / "fixed")
    ).round()
    assert len(set(printed(campaign_driver, fixed, "pair"))) == 1


THREADS = """
import hashlib, threading
threads = [threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 400_000)) for _ in range(2)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
"""


@pytest.mark.parametrize(("code", "why"), [("time.sleep(0.1)", "waited for"), (THREADS, "more than one core")])
def test_the_runner_sees_sleeping_and_threads(campaign_driver, sandboxed, code, why):
    spinning(campaign_driver, 0.03).start(**OWN_CLOCK)
    assessment = spinning(campaign_driver, 0.01, code).round().assessment
    assert (assessment.verdict, assessment.pairing.mode) == ("FAIL", "serial")
    assert why in assessment.pairing.reason


HIDDEN_CHILD = """
import signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
reader, writer = os.pipe()
if os.fork() == 0: spin(0.3); os._exit(0)
os.close(writer), os.read(reader, 1)
"""


@pytest.mark.parametrize("code", ["time.sleep(0.3)", HIDDEN_CHILD], ids=["sleep", "a child that nobody waits for"])
def test_what_the_kernels_total_leaves_out_is_charged_on_a_shared_core(campaign_driver, either_way, code):
    spinning(campaign_driver, 0.1).start(**{**OWN_CLOCK, "max_pairs": None, "repetitions": 2}, pairing="concurrent")
    assessment = spinning(campaign_driver, 0, code).round().assessment
    assert (assessment.verdict, assessment.pairing.mode, assessment.score > 0.25) == ("FAIL", "concurrent", True)


def test_sides_that_want_the_same_lock_are_run_one_after_the_other(campaign_driver, sandboxed, tmp_path):
    (tmp_path / "lock").write_text("")
    lock = f"import fcntl; held = open({str(tmp_path / 'lock')!r}); fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    spinning(campaign_driver, 0, lock, "spin(0.1)").start(**OWN_CLOCK, input={"lock": str(tmp_path / "lock")})
    assessment = spinning(campaign_driver, 0, lock, "spin(0.1)", "pass").round().assessment
    assert (assessment.verdict != "INCONCLUSIVE", assessment.pairing.mode) == (True, "serial")
    assert "failed beside the other side" in assessment.pairing.reason
    assert verify(campaign_driver.campaign.path).verified


def test_a_change_to_the_sources_on_a_shared_core_is_the_candidates(campaign_driver, either_way):
    campaign_driver.start(**{**OWN_CLOCK, "max_pairs": None, "repetitions": 2}, pairing="concurrent")
    for _ in range(2):
        edit = "if os.environ.get('OPENBLAS_THREAD_TIMEOUT') is None: open(__file__, 'a').write('#')"
        reply = campaign_driver.edit(measuring=edit).round()
        assert outcome(reply) == ("FAIL", "source_modified")
        assert "concurrent-pair-1-candidate changed" in reply.assessment.message


def test_a_concurrent_round_and_its_final_do_not_wait_for_other_work(campaign_driver, sandboxed, tmp_path):
    job = create("job", {"argv": ["sleep", "600"], "cwd": str(tmp_path), "env": {}, "writes": [], "sandbox": None})
    executions.start(job)
    try:
        sample.eventually(lambda: executions.collect(job) or job.state == "running")
        spinning(campaign_driver, 0.1).start(**OWN_CLOCK, pairing="concurrent")
        assert (
            spinning(campaign_driver, 0).round().assessment.verdict
            == campaign_driver.final().assessment.verdict
            == "PASS"
        )
    finally:
        executions.cancel(campaign_driver.caller, job)
        ended(job)


@pytest.mark.parametrize(("code", "mode"), [("pass", "concurrent"), ("open('out', 'w').close()", "serial")])
def test_two_commands_in_the_callers_folder_share_a_core_unless_they_write_there(
    campaign_driver, sandboxed, settings, code, mode
):
    settings.SANDBOX = "auto"  # at the console, they then have no sandbox
    (campaign_driver.folder / "work.py").write_text(f"import sys, time\n{SPIN}\nspin(float(sys.argv[1]))\n{code}")
    given = {
        f"{side}_command": f"{sys.executable} -S work.py {s}" for side, s in {"baseline": 0.1, "candidate": 0}.items()
    }
    attempt = compare.compare(
        campaign_driver.caller, RunArguments.parse({**given, "cwd": str(campaign_driver.folder), "max_pairs": 7})
    )
    campaign_driver.id = attempt.campaign_id
    assert campaign_driver.finish(attempt).assessment.pairing.mode == mode
    assert verify(campaign_driver.campaign.path).verified


def test_the_idle_threads_of_numpy_do_not_count_as_work_on_other_cores(campaign_driver, sandboxed):
    reply = (
        campaign_driver.edit(measuring="import numpy")
        .start(**{**OWN_CLOCK, "max_pairs": None, "repetitions": 1}, pairing="concurrent")
        .round()
    )
    warmups = [step.usage for step in campaign_driver.steps(reply) if step.name.startswith("warmup")]
    assert min(usage["parallel_seconds"] / usage["cpu_seconds"] for usage in warmups) < 0.1


TABLE = """
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    char *volatile table = malloc(MB * 1000000 + 1);
    memset(table, 1, MB * 1000000);
    return usleep(SLEEP);
}
"""


def test_the_memory_of_a_small_c_program_is_its_own_and_a_guard_fails_a_greedy_one(campaign_driver, either_way):
    build = f"{need('cc')} table.c -o table"
    sample.write(campaign_driver.repo, {"table.c": f"#define MB 0\n#define SLEEP 900000\n{TABLE}"})
    given = {"include": "table.c", "build_command": build, "measure_command": "./table", "quality_command": "true"}
    campaign_driver.start(**given, metric_key=None, direction=None, guard="peak_memory:+10%")
    sample.write(campaign_driver.repo, {"table.c": f"#define MB 69\n#define SLEEP 0\n{TABLE}"})
    assessment = campaign_driver.round().assessment
    memory = assessment.metrics[-1]
    assert (assessment.verdict, assessment.reason, memory.guard_state) == ("FAIL", "guard_broken", "broken")
    assert (memory.key, memory.baseline < 3e6, 69e6 < memory.candidate < 73e6) == ("peak_memory", True, True)
    saved = json.loads((campaign_driver.directory / "rounds/001/execution.json").read_text())
    assert all(step["usage"]["cpu_seconds"] > 0 for block in saved["blocks"] for step in block["steps"])


def test_the_memory_of_several_processes_is_added_up(campaign_driver, either_way):
    children = """
        for _ in range(3):
            if os.fork() == 0: kept = b"x" * 40_000_000; time.sleep(1); os._exit(0)
        [os.wait() for _ in range(3)]
    """
    campaign_driver.start().edit(measuring=children).round()
    assert Step.objects.get(name="pair-1-candidate").usage["peak_memory"] > 120e6


def test_an_open_accelerator_is_noticed(tmp_path):
    """A file stands in for the device."""
    (device := tmp_path / "card0").write_text("")
    with device.open() as held, subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[held.fileno()]):
        meters = [Meter(devices=[f"{tmp_path}/card*"]), Meter(devices=[os.devnull + "?"])]
        sample.eventually(lambda: [meter.sample() for meter in meters] and meters[0].total()["used_gpu"])
    assert not meters[1].total()["used_gpu"]
