"""What an environment holds, read from its own records. Nothing in it is run."""

from __future__ import annotations

import email.parser
import glob
import os
import re

from .filesystem.files import read_json
from .wire import Package


def installed(prefix: str) -> list[Package]:
    packages, theirs = [], set()
    for path in glob.glob(f"{glob.escape(prefix)}/conda-meta/*.json"):
        record = read_json(path)
        source = record["url"] + (f"#{record['md5']}" if record.get("md5") else "")
        packages.append(Package(name=record["name"], version=record["version"], manager="conda", source=source))
        theirs.update(re.findall(r"site-packages/([^/\n]+\.dist-info)/", "\n".join(record.get("files", []))))
    # lib/python3.1 is a link to lib/python3.12
    folders = glob.glob(f"{glob.escape(prefix)}/lib/python*/site-packages/*.dist-info")
    for folder in set(map(os.path.realpath, folders)):
        if os.path.basename(folder) not in theirs:
            with open(f"{folder}/METADATA", encoding="utf-8", errors="replace") as file:
                about = email.parser.HeaderParser().parse(file)
            name, version = str(about["Name"]), str(about["Version"])
            packages.append(Package(name=name, version=version, manager="pip", source=f"{name}=={version}"))
    return sorted(packages, key=lambda package: (package["name"].lower(), package["manager"]))
