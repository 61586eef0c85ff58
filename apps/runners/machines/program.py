"""The Runner program as one file. The same source gives the same bytes, so a hash tells whether a machine has it."""

import functools
import io
import zipfile
from pathlib import Path

from apps.version import __version__

SOURCE = Path(__file__).parents[1] / "daemon"
_MAIN = f"""\
import sys

if sys.version_info < (3, 8):
    sys.exit("The Runner needs Python 3.8 or newer.")
from daemon.serve import main

main({__version__!r})
"""


@functools.cache
def zipapp() -> bytes:
    sources = {f"daemon/{path.relative_to(SOURCE)}": path.read_bytes() for path in sorted(SOURCE.rglob("*.py"))}
    content = io.BytesIO()
    content.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(content, "w") as archive:
        for name, source in {"__main__.py": _MAIN.encode(), **sources}.items():
            archive.writestr(zipfile.ZipInfo(name), source)
    return content.getvalue()
