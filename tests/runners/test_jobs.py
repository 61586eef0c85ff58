import os
import re
import sys

import pytest

from apps.runners import executions, isolation, logs
from apps.runners.daemon import beneath, endings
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
    assert measurement.state == "queued"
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
        name: beneath.peek(f"{tmp_path}/{name}", 1024) for name in ("plain", "large", "link", "hard", "pipe", "no")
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
        r"It was killed by signal 9 \(SIGKILL\); its peak memory was (\d+) MB.", job.steps.get().how_killed
    )
    assert (80 < int(said[1]) < 120, logs.tail(job, 99)) == (True, "shard 7\n")


def test_a_kill_is_put_down_to_memory_only_if_the_kernel_ran_out_of_it():
    usage = {"peak_memory": None, "oom_kills": 1}
    assert [endings.how_killed(code, usage) for code in (137, -11, 1, 255, None)] == [
        "was killed by signal 9 (SIGKILL), and the kernel ran out of memory while it ran",
        "was killed by signal 11 (SIGSEGV)",
        *["", "", ""],
    ]
