"""What an environment holds, read from its own records. Nothing in it is run."""

from __future__ import annotations

import glob
import os
import re

from .filesystem.files import read_json
from .sandboxing.toolchains import editable_packages
from .wire import Interpreter, Package

MAX_PACKAGES = 5000


def installed(prefix: str) -> list[Package]:
    import email.parser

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


def interpreter(candidates: list[str]) -> Interpreter | None:
    """The first of these Pythons that exists. Its records' names give the versions, so none of them is opened."""
    python = next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)
    if python is None:
        return None
    real, prefix = os.path.realpath(python), os.path.dirname(os.path.dirname(python))
    if not os.path.exists(f"{prefix}/pyvenv.cfg"):
        prefix = os.path.dirname(os.path.dirname(real))
    name, top = os.path.basename(real), glob.escape(prefix)
    version = name if re.fullmatch(r"python\d\.\d+t?", name) else "python*"
    packages = {"python": version[len("python") :]} if version != "python*" else {}
    for path in glob.glob(f"{top}/conda-meta/*-*-*.json"):
        name, number, _ = os.path.basename(path).rsplit("-", 2)
        packages[_normal(name)] = number
    # Debian's own Python has the last two.
    for folder in (f"lib/{version}/site-packages", "lib/python3/dist-packages", f"local/lib/{version}/dist-packages"):
        for path in glob.glob(f"{top}/{folder}/*-*.*-info"):
            if found := re.fullmatch(r"([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info", os.path.basename(path)):
                packages[_normal(found[1])] = found[2]
    editable = sorted({os.path.dirname(path) for path in editable_packages([f"{prefix}/lib"])})
    return Interpreter(path=python, packages=dict(sorted(packages.items())[:MAX_PACKAGES]), editable=editable)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
