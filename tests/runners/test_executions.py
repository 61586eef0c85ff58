import concurrent.futures
import json
import shutil
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.ledger import evidence
from apps.ledger.models import Event
from apps.runners.daemon.execution import results
from apps.runners.daemon.runner import Runner
from apps.runners.daemon.wire import Parcel
from apps.runners.models import Execution
from apps.runners.running import executions, supervisor
from apps.runners.transport import connect
from tests import sample


def block(*scripts, stage="stage", files=None, time_limit=60):
    manifest = {name: [evidence.store(content), 0o644, len(content)] for name, content in (files or {}).items()}
    step = {"label": {}, "env": {}, "tree": "t", "reads": [], "builds": False, "optional": False, "expect": None}
    return {
        "stage": stage,
        "trees": {"t": {"manifest": evidence.store(evidence.canonical(manifest)), "changes": {}, "keep": []}},
        "env": {},
        "steps": [
            {**step, "name": f"s{n}", "scratch": f"s{n}", "argv": [sys.executable, "-c", script]}
            for n, script in enumerate(scripts)
        ],
        "time_limit": time_limit,
        "sandbox": None,
    }


def create(execution_id, block):
    return executions.create(execution_id, block, runner="local", owner="test_1", stream="s", subject="s")


def ended(execution):
    sample.eventually(lambda: executions.collect(execution) or execution.state not in Execution.LIVE)
    return execution


def test_an_attribute_on_a_folder_does_not_reach_the_next_step(home):
    leave = "import contextlib, os\nwith contextlib.suppress(OSError): os.setxattr('.', 'user.cache', b'42')"
    execution = create("one", block(leave, "import os; assert 'user.cache' not in os.listxattr('.')"))
    executions.start(execution)
    assert [step.exit_code for step in ended(execution).steps.all()] == [0, 0]


def test_a_block_keeps_each_steps_record_and_stops_at_a_failure(home):
    execution = create("one", block("print('out')", "import sys; sys.exit(7)", "print('never')"))
    executions.start(execution)
    first, second = ended(execution).steps.all()
    assert (first.exit_code, evidence.read(first.stdout_id), first.stderr_id) == (0, b"out\n", None)
    assert (second.exit_code, execution.ending["reason"]) == (7, "halted")


def test_it_starts_once_however_many_ask_and_even_after_clean_up(home, tmp_path):
    witness = tmp_path / "witness"
    execution = create("one", block(f"open({str(witness)!r}, 'a').write('x')"))
    runner = connect("local")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: runner.start("one", execution.block), range(8)))
    ended(execution)
    runner.discard("stage", ["one"])
    runner.start("one", execution.block)
    assert (runner.status("one")["state"], witness.read_text()) == ("lost", "x")  # its records are gone


def test_one_block_has_the_machine_at_a_time_and_queueing_is_not_charged(home, tmp_path):
    gate = tmp_path / "gate"
    first = create("one", block(f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"))
    executions.start(first)
    sample.eventually(lambda: executions.collect(first) or first.state == "running")
    second = create("two", block("pass", stage="other", time_limit=2))
    executions.start(second)
    time.sleep(2.1)  # longer than its limit
    executions.collect(second)
    assert second.state == "queued"
    gate.touch()
    assert ended(second).ending["reason"] == "finished"
    assert second.ending["queued_seconds"] > 2
    assert second.steps.get().started_at > ended(first).steps.get().started_at


def test_a_stale_collector_adds_nothing_and_an_end_is_never_left(home):
    execution = create("one", block("pass", "pass"))
    stale = Execution.objects.get()
    executions.start(execution)
    ended(execution)
    executions.collect(stale)
    shutil.rmtree(home / "runner/executions")
    supervisor.watch_once()
    assert (Execution.objects.get().state, execution.steps.count()) == ("ended", 2)
    assert Event.objects.filter(kind="execution.ended").count() == 1


def test_records_that_vanish_are_lost_and_never_a_success(home):
    execution = create("one", block("pass"))
    Execution.objects.update(state="running")
    supervisor.watch_once()
    execution.refresh_from_db()
    assert (execution.state, execution.ending) == ("lost", None)


def test_a_runner_with_a_store_of_its_own_is_sent_only_what_it_lacks(home, tmp_path, monkeypatch):
    sent = []

    class Elsewhere(Runner):
        def put_blobs(self, sizes, parcel):
            sent.extend(sizes)
            super().put_blobs(sizes, parcel)

    runner = Elsewhere(str(tmp_path / "far"), str(tmp_path / "far/blobs"))
    monkeypatch.setattr(executions, "connect", lambda name: runner)
    for name, content in {"one": b"1", "two": b"2"}.items():
        execution = create(name, block("print(open('b').read())", stage=name, files={"a": b"same", "b": content}))
        executions.start(execution)
        assert evidence.read(ended(execution).steps.get().stdout_id) == content + b"\n"
    assert len(sent) == len(set(sent)) == 5  # two manifests, and three files
    with pytest.raises(OSError, match="another hash"):
        runner.put_blobs({"0" * 64: 1}, Parcel(1, iter([b"x"])))


@pytest.mark.parametrize(
    ("result", "key"), [({"a": {"b": 2}}, "a.b"), ({"val.loss": 2}, "val.loss"), ({"runs": [{"t": 2}]}, "runs.0.t")]
)
def test_a_metric_is_found_by_its_dotted_path(result, key):
    assert results.value_of(json.dumps(result).encode(), {"key": key, "kind": "positive"}) == 2


@given(
    st.binary()
    | st.from_regex(r'\{"k": (-?[0-9]{1,400}(e-?[0-9]{1,4})?|NaN|\[{0,3000})\}', fullmatch=True).map(str.encode)
)
def test_any_bytes_give_a_positive_number_or_a_reason(content):
    try:
        value = results.value_of(content, {"key": "k", "kind": "positive"})
    except results.Unusable as problem:
        value = problem.reason
    assert value in ("result_unreadable", "metric_invalid") or 0 < value < float("inf")
