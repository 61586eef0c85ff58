"""A program that follows a release's docs keeps working. scripts/keep-release records each release's names."""

import json
from pathlib import Path

import pytest

from tests.releases.surface import surface

RECORDS = sorted(Path(__file__).parent.glob("surface-*.json"))


def gone(released, now):
    """A flag that repeats is recorded with dots after it. One that has come to repeat still takes one value."""
    now = {name: {*words, *(word.removesuffix("...") for word in words)} for name, words in now.items()}
    missing = [name for name in released if name not in now]
    return missing + [f"{name}: {one}" for name in released.keys() & now for one in {*released[name]} - now[name]]


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_no_route_tool_or_flag_of_a_release_is_gone(record):
    released, now = json.loads(record.read_text()), surface()
    assert gone(released, now) == []

    del now["/mcp campaign_round"]
    now["sciencediscovery task finish"].remove("--marker...")
    assert gone(released, now) == ["/mcp campaign_round", "sciencediscovery task finish: --marker..."]
