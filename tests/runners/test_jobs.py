import os
import re
import signal
import sys
from pathlib import Path

import pytest

from apps.runners.daemon.execution import fair_share
from apps.runners.daemon.filesystem import safe_paths
from apps.runners.daemon.processes import endings, memory
from apps.runners.running import executions, isolation, logs
from tests import sample
from tests.runners.test_executions import block, create, ended


@pytest.fixture
def start(either_way, home):
    folder = home / "workspaces" / "ses_1"
    folder.mkdir(parents=True)

    def run(name, script, cwd=folder, **needs):
        walls = None if isolation.sandbox_problem() else isolation.sandbox("local", [sys.prefix, sys.base_prefix])
        job = {"argv": [sys.executable, "-uc", script], "cwd": str(cwd), "env": {}, "writes": [], "sandbox": walls}
        execution = create(name, job | needs)
        executions.start(execution)
        return execution

    run.folder = folder
    return run


HOLD = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\n"


def test_a_job_works_in_its_folder_and_its_log_is_readable_while_it_runs(start):
    job = start("one", f"import sys; print('a'); print('b', file=sys.stderr); print('1%\\r99%')\n{HOLD}sys.exit(7)")
    sample.eventually(lambda: logs.tail(job, 100) == "a\nb\n99%\n")
    (start.folder / "go").touch()
    assert ended(job).steps.get().exit_code == 7
    assert logs.tail(job, 4) == "99%\n"


def test_jobs_share_the_machine_and_a_measurement_waits_for_them(start):
    jobs = [start(name, f"print('up')\n{HOLD}") for name in ("one", "two")]
    sample.eventually(lambda: all(logs.tail(job, 9) for job in jobs))
    measurement = create("three", block("pass"))
    executions.start(measurement)
    sample.eventually(lambda: executions.collect(measurement) or measurement.waiting_for == fair_share.FOR_JOBS)
    assert ended(start("passing", "pass")).ending["reason"] == "finished"
    assert executions.collect(measurement) or measurement.state == "queued"
    (start.folder / "go").touch()
    assert ended(measurement).ending["reason"] == "finished"


def test_a_cancelled_job_is_warned_first(start, console):
    script = "import signal, sys; signal.signal(15, lambda *_: sys.exit(print('saved'))); print('up')\n" + HOLD
    job = start("one", script)
    sample.eventually(lambda: logs.tail(job, 9))
    executions.cancel(console, job)
    assert ended(job).ending["reason"] == "cancelled"
    assert logs.tail(job, 99) == "up\nsaved\n"


def test_a_flood_of_output_takes_bounded_space(start, home):
    job = ended(start("one", "for _ in range(50): print('x' * 2**20, end='')\nprint('end')"))
    assert logs.tail(job, 5) == "xend\n"
    assert sum(file.stat().st_size for file in (home / "runner/executions/one").iterdir()) < 100_000


def test_a_folder_that_became_a_link_is_not_entered(start, home):
    (start.folder / "inner").symlink_to(home)
    job = ended(start("one", "open('escaped', 'w')", cwd=start.folder / "inner"))
    assert job.ending["reason"] == "error"
    assert "inner is a link" in job.ending["message"]
    assert not (home / "escaped").exists()


def test_peek_reads_only_small_plain_files(tmp_path):
    (tmp_path / "plain").write_bytes(b"\xef\xbb\xbfok")
    (tmp_path / "large").write_bytes(b"x" * 2000)
    (tmp_path / "link").symlink_to("plain")
    (tmp_path / "twin").touch()
    os.link(tmp_path / "twin", tmp_path / "hard")
    os.mkfifo(tmp_path / "pipe")
    found = {
        name: safe_paths.peek(f"{tmp_path}/{name}", 1024) for name in ("plain", "large", "link", "hard", "pipe", "no")
    }
    assert {name: tuple(peek.values()) for name, peek in found.items()} == {
        "plain": ("text", "ok"),
        "large": ("unusable", "it is larger than 1 KiB"),
        "link": ("unusable", "it is a link"),
        "hard": ("unusable", "it is a hard link"),
        "pipe": ("unusable", "it is not a regular file"),
        "no": ("nothing", ""),
    }


def test_a_job_keeps_to_the_cpus_that_it_asked_for_and_dies_before_the_server(start):
    script = "import numpy, os; print(len(os.sched_getaffinity(0)), len(os.listdir('/proc/self/task')), end=' ')"
    script += "; print(os.environ['OMP_NUM_THREADS'], open('/proc/self/oom_score_adj').read())"
    assert logs.tail(ended(start("one", script, cpus=1)), 99).split() == ["1", "1", "1", "800"]


def test_a_job_that_was_killed_says_so_with_its_peak_memory(start):
    job = ended(start("one", "import os; print('shard 7'); kept = b'x' * 80_000_000; os.kill(os.getpid(), 9)"))
    said = re.fullmatch(
        r"It was killed by signal 9 \(SIGKILL\); its peak memory was (\d+) MB.", job.steps.get().remarks
    )
    assert (80 < int(said[1]) < 120, logs.tail(job, 99)) == (True, "shard 7\n")


def test_a_kill_is_put_down_to_memory_only_if_the_kernel_ran_out_of_it():
    usage = {"peak_memory": None, "oom_kills": 1}
    assert [endings.how_killed(code, usage) for code in (137, -11, 130, 1, 255, None)] == [
        "was killed by signal 9 (SIGKILL), and the kernel ran out of memory while it ran",
        "was killed by signal 11 (SIGSEGV)",
        "exited with 130, which stands for signal 2 (SIGINT)",
        *["", "", ""],
    ]


def test_memory_is_queued_for_and_freed_by_a_runner_that_is_killed(start, home):
    most = memory.total() * 2 // 3
    first = start("one", f"print('up')\n{HOLD}", memory=most)
    sample.eventually(lambda: logs.tail(first, 9))
    second = start("two", "pass", memory=most)
    sample.eventually(lambda: executions.collect(second) or "MB of memory" in second.waiting_for)
    os.kill(int((home / "runner/executions/one/claimed").read_text()), signal.SIGKILL)
    assert (ended(second).ending["reason"], second.waiting_for) == ("finished", "")
    (start.folder / "go").touch()


def test_a_lost_queue_gives_no_cpu_twice(start, home):
    cpus = len(os.sched_getaffinity(0))
    first = start("one", f"print('up')\n{HOLD}", cpus=cpus)
    sample.eventually(lambda: logs.tail(first, 9))
    (home / "runner/locks/queue.json").write_text("{")
    second = start("two", "import os; assert os.path.exists('go')", cpus=1)
    sample.eventually(lambda: "two" in (home / "runner/locks/queue.json").read_text())
    ended(start("three", "pass"))
    (start.folder / "go").touch()
    assert ended(second).steps.get().exit_code == 0


@pytest.mark.parametrize("how", ["setsid sleep 300 &", "(sleep 300 &) ;"])
def test_a_job_that_leaves_a_child_says_so(start, how):
    job = ended(start("one", f"import os; os.system('{how} (sleep 0.2; echo late) &')"))
    assert job.steps.get().remarks.startswith("It left a process running (sleep), which we ended.")
    assert (job.steps.get().exit_code, logs.tail(job, 99)) == (0, "late\n")


def test_the_helpers_of_multiprocessing_are_no_leftovers(start):
    script = "import multiprocessing as m\nwith m.get_context('spawn').Pool(1) as pool: pool.map(abs, [1])"
    assert ended(start("one", script)).steps.get().remarks == ""


def test_a_version_2_cgroup_is_made_beside_our_own_where_that_is_delegated(tmp_path, monkeypatch):
    """Plain files stand in for the kernel's."""
    own, made = tmp_path / "unit/server", tmp_path / f"unit/sciencediscovery-{os.getpid()}"
    sample.write(tmp_path, {"unit/cgroup.subtree_control": "", "unit/server/cgroup.procs": ""})
    settings = dict.fromkeys(("memory.max", "memory.swap.max", "memory.oom.group", "memory.events", "cgroup.procs"), "")
    monkeypatch.setattr(memory, "CGROUPS", str(tmp_path))
    monkeypatch.setattr(memory, "own_groups", lambda: [(str(own), True)])
    monkeypatch.setattr(memory, "_is_delegated", lambda folder: folder == str(own.parent))
    real_mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path: (real_mkdir(path), [Path(path, name).touch() for name in settings]))
    limit = memory.limit(12345)
    assert [(made / name).read_text() for name in settings] == ["12345", "0", "1", "", str(os.getpid())]
    assert ((own.parent / "cgroup.subtree_control").read_text(), limit.is_exceeded()) == ("+memory", False)
    (made / "memory.events").write_text("max 9\noom 1\noom_kill 2\n")
    assert limit.is_exceeded(at_end=True)
