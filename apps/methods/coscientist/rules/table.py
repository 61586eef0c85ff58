"""Read a table of past measurements."""

import contextlib
import csv
import io
import math
from collections.abc import Iterator, Mapping

from apps.errors import Invalid
from apps.methods.contract.coscientist import Device, Range, Value
from apps.methods.coscientist.rules.limits import allows, describe, plain
from apps.methods.coscientist.rules.steps import Measurement

MAX_BYTES = 8 * 2**20
MAX_REPLICATES = 20
NOT_MEASURED = ("", "na", "n/a", "nan")

Table = dict[tuple[Value, ...], list[Measurement]]


def key(device: Device, conditions: Mapping[str, Value]) -> tuple[Value, ...]:
    return tuple(plain(conditions[name]) for name in device.parameters)


def read(device: Device, content: bytes) -> Table:
    """Parse a CSV table into measurements by their conditions. Rows with the same conditions are replicates."""
    table: Table = {}
    try:
        for line, cells in _rows(content, [*device.parameters, *device.readings]):
            conditions = {name: _condition(cells[name], name, line, one) for name, one in device.parameters.items()}
            found = table.setdefault(key(device, conditions), [])
            found += [
                Measurement(name=name, value=_number(cells[name], name, line), origin="table", row=line)
                for name in device.readings
                if cells[name].casefold() not in NOT_MEASURED
            ]
            if len({reading.row for reading in found}) > MAX_REPLICATES:
                message = f"has more than {MAX_REPLICATES} rows with the conditions of line {line}"
                raise ValueError(f"{message}. Is a column missing from the device's parameters?")
        if not any(table.values()):
            raise ValueError("has no measurement below its header.")
    except ValueError as error:
        raise Invalid("invalid_file", f"{device.table} {error}") from None
    except csv.Error as error:
        raise Invalid("invalid_file", f"{device.table} is not CSV: {error}.") from None
    return table


def _rows(content: bytes, wanted: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    if len(content) > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES // 2**20} MiB.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text. Save it as CSV in UTF-8.") from None
    delimiter, start, header = _header(text, wanted)
    if twice := [name for name in wanted if header.count(_column(name)) > 1]:
        raise ValueError(f"has the column {twice[0]} twice.")
    lines = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in lines:
        cells = [cell.strip() for cell in row]
        if lines.line_num <= start or not any(cells):
            continue
        if any(cells[len(header) :]):
            raise ValueError(f"has more cells in line {lines.line_num} than its header has. Is a comma not quoted?")
        cells += [""] * (len(header) - len(cells))
        yield lines.line_num, {name: cells[header.index(_column(name))] for name in wanted}


def _header(text: str, wanted: list[str]) -> tuple[str, int, list[str]]:
    """The first of the top lines that names every column, with its delimiter and its number."""
    missing = wanted
    for number, line in enumerate(io.StringIO(text[:100_000], newline=None).readlines()[:20], 1):
        for delimiter in ",;\t":
            header = [_column(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            missing = min(missing, [name for name in wanted if _column(name) not in header], key=len)
            if not missing:
                return delimiter, number, header
    raise ValueError(f"has no column {', '.join(missing)}. Its header must name each parameter and reading.")


def _column(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _condition(cell: str, name: str, line: int, allowed: Range) -> Value:
    if not cell:
        raise ValueError(f"has no {name} in line {line}.")
    if not allowed.choices:
        return _number(cell, name, line)
    if allows(allowed, cell):
        return cell
    with contextlib.suppress(ValueError):
        if allows(allowed, number := _number(cell, name, line)):
            return number
    # No protocol could ask for it, so a typo would silently cost a replicate.
    message = f"has {cell[:40]!r} for {name} in line {line}, and the device allows {describe(allowed)}"
    raise ValueError(f"{message}. Correct the cell, or add it to the choices.")


def _number(cell: str, name: str, line: int) -> float:
    try:
        number = float(cell.replace("−", "-"))
    except ValueError:
        number = math.nan
    if not abs(number) <= 1e100:
        raise ValueError(f"has {cell[:40]!r} for {name} in line {line}. Write a number as 1234.5, with no unit.")
    return number
