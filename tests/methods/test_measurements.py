"""A table of measurements, as people and spreadsheets save it."""

import re

import pytest

from apps.errors import Invalid
from apps.methods.contract.coscientist import Device
from apps.methods.coscientist.rules import table

DEVICE = Device.parse(
    {
        "driver": "table",
        "version": "1",
        "manuals": [{"file": "notes.md", "version": "1"}],
        "table": "runs.csv",
        "readings": ["yield_percent"],
        "parameters": {"base": {"choices": ["Hünig", "none"]}, "hours": {"choices": [1, 2.5, "overnight"]}},
    }
)
PLAIN = "base,hours,yield_percent\nHünig,1,20.5\nHünig,1,22\nnone,overnight,-0.5\n"


def read(text):
    rows = table.read(DEVICE, text if isinstance(text, bytes) else text.encode())
    return {key: [reading.value for reading in readings] for key, readings in rows.items()}


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("base,hours,yield_percent", "Base, HOURS ,Yield Percent"),
        PLAIN.replace("\n", "\n\n,,\n"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        "Runs of spring\n\n" + PLAIN,
        PLAIN.replace("Hünig,1,22", '"HU\u0308NIG ",1.0,2.2e1'),
        PLAIN.replace("-0.5", "−0.5") + "none,overnight,n/a\nHünig,1,\n",
        PLAIN.replace("\n", ",note\n"),
    ],
)
def test_each_way_to_save_it_gives_the_same_readings(text):
    assert read(text) == {("hünig", 1): [20.5, 22], ("none", "overnight"): [-0.5]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.encode("cp1252"), "is not UTF-8"),
        (PLAIN.replace("hours", "time"), "has no column hours"),
        (PLAIN.replace("percent", "percent,Base"), "has the column base twice"),
        (PLAIN.replace("20.5", "20,5"), "more cells in line 2"),
        (PLAIN.replace("22", "22%"), "'22%' for yield_percent in line 3"),
        (PLAIN.replace("none", "non"), "'non' for base in line 4, and the device allows one of Hünig, none"),
        (PLAIN.replace("overnight", ""), "has no hours in line 4"),
        (PLAIN + "Hünig,1,3\n" * 19, "more than 20 rows with the conditions of line 23"),
        (PLAIN.partition("\n")[0], "has no measurement"),
        pytest.param(PLAIN + "\n" * table.MAX_BYTES, "is larger than 8 MiB", id="large"),
    ],
)
def test_what_cannot_be_read_is_named(text, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        read(text)
