"""Parsing points, and thinning them."""

import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX import SummaryWriter
from tensorboardX.proto import event_pb2, types_pb2
from tensorboardX.record_writer import RecordWriter

from apps.experiments.rules import authorship, event_files, metric_lines, thinning
from apps.experiments.rules.points import spelt


def points(parsed):
    return {name: list(zip(one.steps, map(spelt, one.values), strict=True)) for name, one in parsed.curves.items()}


@pytest.mark.parametrize(
    ("line", "found", "skipped"),
    [
        ('{"step": 3, "loss": 0.41, "val": {"top": 1}}', {"loss": [(3, 0.41)], "val.top": [(3, 1)]}, 0),
        ('\ufeff{"step": 3.0, "a": 1, "note": "x", "done": true, "b": null, "c": [1]}\r', {"a": [(3, 1)]}, 0),
        ('{"a": NaN, "b": -Infinity}', {"a": [(None, "NaN")], "b": [(None, "-Infinity")]}, 0),
        ('{"a": nan, "b": "inf"}', {"a": [(None, "NaN")], "b": [(None, "Infinity")]}, 0),
        ('{"a": 1%s}' % ("0" * 400), {"a": [(None, "Infinity")]}, 0),
        ('{"step": 3, "lo{"step": 4, "loss": 2}', {"loss": [(4, 2)]}, 1),
        ('{"step": 3, "val": {"top": 1}', {}, 1),
        *((f'{{"step": {step}, "a": 1}}', {}, 1) for step in ("0.5", '"x"', "NaN", "1e99", "true")),
        *((line, {}, 1) for line in ("[1]", "epoch 3", "\0\0", '{"a":' * 2000)),
        ("", {}, 0),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_line_loses_only_itself(line, found, skipped):
    parsed = metric_lines.parse(f'{line}\n{{"step": 9, "z": 1}}\n'.encode(), is_last=False)
    assert (points(parsed), parsed.skipped) == (found | {"z": [(9, 1)]}, skipped)


def test_a_line_without_its_newline_counts_only_when_it_is_whole_and_the_last():
    cases = [(b'{"a": 1}', False), (b'{"a": 1', True), (b'{"a": 1}', True)]
    assert [metric_lines.parse(text, is_last=is_last).used for text, is_last in cases] == [0, 0, 8]


@pytest.fixture
def events(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", 0.41, 1)
        writer.add_text("note", "x" * 5000, 1)
        writer.add_histogram("weights", np.arange(10), 1, bins="auto")
        writer.add_scalar("loss", math.inf, 2)
    return next(tmp_path.iterdir()).read_bytes()


def test_an_event_file_gives_the_same_scalars_wherever_it_is_cut(events):
    for cut in range(0, len(events), 37):
        first = event_files.parse(events[:cut], cut, 1000)
        rest = event_files.parse(events[first.used :], len(events) - first.used, 1000)
        assert points(first).get("loss", []) + points(rest).get("loss", []) == [(1, 0.41), (2, "Infinity")]
        assert ({*first.curves, *rest.curves}, first.used + rest.used) == ({"loss"}, len(events))


def test_a_damaged_event_loses_only_itself_and_a_damaged_length_the_rest(events):
    parsed = event_files.parse(events.replace(struct.pack("<f", 0.41), b"????"), len(events), 10**6)
    assert (points(parsed), parsed.skipped) == ({"loss": [(2, "Infinity")]}, 1)
    with pytest.raises(event_files.Damaged):
        event_files.parse(b"?" + events, len(events), 10**6)


def test_scalars_may_be_tensors_as_tensorflow_writes_them(tmp_path):
    event = event_pb2.Event(step=5)
    event.summary.value.add(tag="raw", tensor={"dtype": types_pb2.DT_FLOAT, "tensor_content": struct.pack("<f", 0.1)})
    event.summary.value.add(tag="double", tensor={"dtype": types_pb2.DT_DOUBLE, "double_val": [1 / 3]})
    hparams = {"plugin_data": {"plugin_name": "hparams"}}
    event.summary.value.add(tag="other", metadata=hparams, tensor={"dtype": types_pb2.DT_FLOAT, "float_val": [0]})
    writer = RecordWriter(str(tmp_path / "file"))
    writer.write(event.SerializeToString()), writer.close()
    content = (tmp_path / "file").read_bytes()
    assert points(event_files.parse(content, len(content), 1000)) == {"raw": [(5, 0.1)], "double": [(5, 1 / 3)]}


def test_an_event_file_belongs_to_the_job_that_was_running_and_names_its_folder():
    def job(name, command, start=0, end=10):
        return authorship.Job(name, start, end, authorship.words_of(command.split(), name))

    jobs = [job("a", "train --log=runs/slow --seed 1"), job("b", "train --log runs/fast"), job("c", "train", 11, 20)]
    cases = {
        ("runs/slow/v0", 5): "a",
        ("runs/b", 5): "b",
        ("runs/1", 5): "ab",
        ("runs/slow", 15): "c",
        ("runs", 30): "",
    }
    for (folder, at), authors in cases.items():
        assert authorship.possible_authors(f"/work/{folder}/events", at, jobs) == list(authors)
    assert authorship.span(["/c/started.5.5", "/c/ended.7.%N", "/c/job.jsonl"], None) == (5.5, 7)
    assert authorship.span(["/c/started.5", "/c/ended.7", "/c/started.9"], None) == (5, math.inf)


@given(st.lists(st.tuples(st.integers(-50, 50), st.floats()), min_size=1, max_size=300), st.integers(5, 40))
def test_thinning_keeps_the_ends_the_extremes_and_a_value_that_is_not_finite(curve, max_points):
    steps, values = map(np.array, zip(*curve, strict=True))
    pieces = [(steps[at : at + 64], values[at : at + 64]) for at in range(0, len(curve), 64)]
    kept = list(zip(*thinning.thin(pieces, steps.min(), steps.max(), max_points), strict=True))

    def facts(pairs):
        finite, spelling = [v for _, v in pairs if math.isfinite(v)], [(step, spelt(v)) for step, v in pairs]
        return spelling[0], spelling[-1], min(finite, default=0), max(finite, default=0), len(finite) < len(pairs)

    assert facts(kept) == facts(curve)
    assert len(kept) == len(curve) if len(curve) <= max_points else len(kept) <= max_points
