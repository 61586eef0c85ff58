"""Run by scripts/keep-release. Its arguments are paths that the kept lab must not hold."""

import gzip
import json
import os
import shutil
import sys
from pathlib import Path

from apps.version import __version__
from sciencediscovery import startup

ROOT = Path("/srv/lab")
SETTINGS = {
    "HOME": str(ROOT / "data"),
    "SECRET_KEY": "of a test fixture, and no secret",
    "ALLOWED_HOSTS": "testserver",
    "SANDBOX": "off",
    "EMBEDDING_MODEL": "off",
    "PROVISIONER_PATH": os.devnull,
}


def main(*private):
    os.environ.update({f"SCIENCEDISCOVERY_{name}": value for name, value in SETTINGS.items()})
    startup.prepare()
    from sciencediscovery.upkeep.backup import backup
    from tests.releases import records, surface

    expected = records.make(ROOT / "work")
    backup(ROOT / "lab.tar.gz")
    (ROOT / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    content = gzip.decompress((ROOT / "lab.tar.gz").read_bytes())
    assert not [path for path in private if path.encode() in content], "it holds a path of this machine"
    (kept := Path(__file__).parent / __version__).mkdir(exist_ok=True)
    for name in ("lab.tar.gz", "expected.json"):
        shutil.copyfile(ROOT / name, kept / name)
        print(f"tests/releases/{__version__}/{name}: {(kept / name).stat().st_size:,} bytes")
    lines = (f"{json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in surface.surface().items())
    kept.with_name(f"surface-{__version__}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
