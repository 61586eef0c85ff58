"""Read a recipe's splits, check them against each other, and keep their labels apart from their tasks."""

import csv
import io
import itertools
import json
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from apps.errors import Invalid
from apps.ledger import evidence
from apps.methods.biomni.records import Split
from apps.methods.contract import checking
from apps.methods.contract.biomni import TRAIN, Splits
from apps.methods.models import Scope
from apps.methods.protocol.call import OPERATOR_ONLY, Call

MAX_BYTES = 2**26
MAX_TASKS = 100_000
MIN_HELD_OUT = 10  # the mean score of fewer tasks would reveal too much about each
OURS = {"id", "label"}  # a task's other fields are its input
Row = dict[str, Any]


class Task(NamedTuple):
    id: str
    input: Row
    label: Any
    place: str


def freeze(call: Call, declared: Splits) -> None:
    splits = {name: _read(call.scope, path) for name, path in declared.plain().items()}
    for name, tasks in splits.items():
        if len(tasks) < (fewest := 1 if name == TRAIN else MIN_HELD_OUT) or len(tasks) > MAX_TASKS:
            raise _invalid(getattr(declared, name), f"has {len(tasks)} tasks, and needs {fewest} to {MAX_TASKS:,}")
    _require_same_inputs(splits)
    _require_disjoint(splits)
    hidden = Call(call.scope, hold=OPERATOR_ONLY)
    for name, tasks in splits.items():
        shown = Call(call.scope) if name == TRAIN else hidden
        asked = shown.keep("tasks", as_lines({"id": t.id, "input": t.input} for t in tasks), f"split:{name}")
        labels = hidden.keep("labels", as_lines({"id": t.id, "label": t.label} for t in tasks), f"labels:{name}")
        digest = evidence.digest([asked.content_id, labels.content_id])
        kept = {"tasks_artifact_id": asked.id, "labels_artifact_id": labels.id}
        Split(id=name, tasks=len(tasks), digest=digest, **kept).save(call.scope)


def rows_in(scope: Scope, artifact_id: str) -> list[Row]:
    return [json.loads(line) for line in evidence.read(scope.artifacts.get(pk=artifact_id).content_id).splitlines()]


def as_lines(rows: Iterable[Row]) -> bytes:
    """Rows as JSON Lines, in ASCII so that the reading program's locale cannot matter."""
    return "".join(f"{json.dumps(row, sort_keys=True)}\n" for row in rows).encode()


def _read(scope: Scope, path: str) -> list[Task]:
    entry = scope.manifest.get(path)
    if entry is None or entry.size > MAX_BYTES:
        raise _invalid(path, "must be one file of at most 64 MiB")
    try:
        text = evidence.read(entry.sha256).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _invalid(path, "is not UTF-8 text. Save it as UTF-8") from None
    lines = io.StringIO(text, newline=None)
    rows = _objects(path, lines) if path.lower().endswith(".jsonl") else _table(path, lines)
    return [_task(f"{path}, line {number}", row) for number, row in rows]


def _objects(path: str, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise _invalid(f"{path}, line {number}", "is not a JSON object")
            names = zip(_names(f"{path}, line {number}", list(row)), row.items(), strict=True)
            yield number, {name if name in OURS else spelt: value for name, (spelt, value) in names}


def _table(path: str, lines: io.StringIO) -> Iterator[tuple[int, Row]]:
    (start, delimiter), names = _header(lines.getvalue()), None
    blanked = ("\n" if number < start else line for number, line in enumerate(lines))  # titles keep their line numbers
    reader = csv.reader(blanked, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            place = f"{path}, line {reader.line_num}"
            if not any(cells):
                continue
            if names is None:
                names = _names(place, cells)
                continue
            row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            if not row.keys() >= set(names) - {""} or sum(map(bool, cells)) > sum(map(bool, row.values())):
                raise _invalid(place, "has other cells than the header names")
            yield reader.line_num, row
    except csv.Error as error:
        raise _invalid(f"{path}, line {reader.line_num}", f"is not CSV: {error}") from None


def _header(text: str) -> tuple[int, str]:
    """How many lines come before the header, and its delimiter. It is the first of the top lines with id and label."""
    for number, line in enumerate(text[:100_000].split("\n")[:20]):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if {cell.strip().lower() for cell in cells} >= OURS:
                return number, delimiter
    return 0, max(",;\t", key=text.lstrip("\n ").partition("\n")[0].count)


def _names(place: str, given: list[str]) -> list[str]:
    names = [name.strip().lower() for name in given]
    named = list(filter(None, names))
    if not set(named) > OURS or len(set(named)) < len(named):
        raise _invalid(place, "must name id, label and at least one input, each once")
    return names


def _task(place: str, row: Row) -> Task:
    try:
        checking.require_storable(row)
    except Invalid as refusal:
        raise _invalid(place, f"cannot be used. {refusal.message.rstrip('.')}") from None
    key, label = row.pop("id"), row.pop("label")
    if not isinstance(key, str | int) or not 0 < len(str(key).strip()) <= 200 or label in (None, ""):
        raise _invalid(place, "needs an id of at most 200 characters, and a label")
    return Task(str(key).strip(), row, label, place)


def _require_same_inputs(splits: dict[str, list[Task]]) -> None:
    """Refuse an input field that only some splits have. The policy would see it, and it would hide duplicates."""
    fields = {name: {field: task for task in tasks[::-1] for field in task.input} for name, tasks in splits.items()}
    for one, other in itertools.permutations(fields, 2):
        if extra := fields[one].keys() - fields[other].keys():
            problem = f"has the input {min(extra)[:80]!r}, which the {other} split lacks. Remove it, or add it there"
            raise _invalid(fields[one][min(extra)].place, problem)


def _require_disjoint(splits: dict[str, list[Task]]) -> None:
    """Refuse splits that share a task, even under another id or with other case or spacing."""
    ids, inputs = dict[str, tuple[str, Task]](), dict[str, tuple[str, Task]]()
    for name, task in ((name, task) for name, tasks in splits.items() for task in tasks):
        values = (
            value if isinstance(value, str) else json.dumps(value, sort_keys=True) for value in task.input.values()
        )
        words = evidence.digest(sorted(_folded(value) for value in values if value))
        for what, seen, key in (("id", ids, task.id.casefold()), ("input", inputs, words)):
            split, first = seen.setdefault(key, (name, task))
            if split != name:
                message = f"The splits {split} and {name} overlap: {task.place} has the {what} of {first.place}."
                raise Invalid("splits_overlap", message)
            if what == "id" and first is not task:
                raise _invalid(task.place, f"has the id of {first.place}")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _invalid(place: str, problem: str) -> Invalid:
    return Invalid("invalid_split", f"{place} {problem}.")
