"""Each release keeps a small lab here, made by scripts/keep-release. Every later one must open them all."""

import json
import sqlite3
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


def test_an_upgrade_from_0_1_0_uncovers_no_path_and_strengthens_no_token(tmp_path):
    lab = Lab(tmp_path)
    lab.home.mkdir()
    archive.unpack(HERE / "0.1.0/lab.tar.gz", lab.home)
    database = sqlite3.connect((lab.home / "database.dump").rename(lab.home / "db.sqlite3"))
    database.executescript(f"""
        UPDATE campaigns_campaign SET directory = '{lab.home}/' || id;
        UPDATE campaigns_campaign
        SET directory = '/data/campaign',
            plan_json = json_set(plan_json, '$.holdout', json('{{"source": "/data/held"}}'))
        WHERE id = (SELECT min(id) FROM campaigns_campaign);
        UPDATE benchmarks_packfolder SET path = '/data/packs';
        UPDATE methods_scope SET secrets = '["/data/scorer.py"]';
    """)
    with lab.spawn("manage", "migrate") as migrating:
        migrating.communicate()
    [(project,)] = database.execute("SELECT id FROM projects_project")
    assert database.execute("SELECT path, kind, project_id FROM projects_privatepath ORDER BY path").fetchall() == [
        ("/data/campaign", "records", project),
        ("/data/held", "secret", project),
        ("/data/packs", "secret", None),
        ("/data/scorer.py", "secret", project),
    ]
    assert database.execute("SELECT DISTINCT may_administer FROM accounts_token").fetchall() == [(False,)]
    database.close()
