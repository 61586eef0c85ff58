"""Each release keeps a small lab here, made by scripts/keep-release. Every later one must open them all."""

import json
import sys
from pathlib import Path

import pytest

from apps.campaigns.storage.verify import verify
from apps.version import __version__
from sciencediscovery.upkeep import archive
from tests.lab import Lab

HERE = Path(__file__).parent
RELEASES = sorted({__version__, *(path.parent.name for path in HERE.glob("*/lab.tar.gz"))})


@pytest.mark.parametrize("release", RELEASES)
def test_it_opens(release, tmp_path):
    backup, expected = HERE / release / "lab.tar.gz", json.loads((HERE / release / "expected.json").read_text())
    lab = Lab(tmp_path, SCIENCEDISCOVERY_SANDBOX="off", PYTHONPATH=str(HERE.parents[1]))
    lab.run("restore", backup)  # which migrates
    lab.program = [sys.executable, "-m", "tests.releases.survey"]
    found = lab.run(*expected["pages"])
    assert found["pages"] == dict.fromkeys(expected["pages"], 200)
    assert not [model for model, count in expected["rows"].items() if found["rows"][model] < count]
    assert set(found["credentials"]) >= set(expected["credentials"])
    assert found["evidence"].items() >= expected["evidence"].items()
    assert found["root_digests"] == expected["root_digests"] != {}

    (as_made := tmp_path / "as made").mkdir()
    archive.unpack(backup, as_made)
    for folder, digest in expected["root_digests"].items():
        for home in (as_made, lab.home):
            assert (verdict := verify(home / folder, digest)).verified, verdict.message
