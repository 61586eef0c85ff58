"""What an environment holds, read from its own records. Nothing in it is run."""

from __future__ import annotations

import glob
import os
import re

from .filesystem.files import read_json
from .filesystem.paths import lineage
from .filesystem.safe_paths import peek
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


def interpreter(candidates: list[str], cwd: str) -> Interpreter | None:
    """The first of these Pythons that exists. Its records' names give the versions, so none of them is opened."""
    chosen = (_behind_shim(path, cwd) for path in candidates)
    python = next((path for path in chosen if os.path.isfile(path) and os.access(path, os.X_OK)), None)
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


def _behind_shim(program: str, cwd: str) -> str:
    """The program that pyenv runs for one of its shims in this folder. Any other program is itself."""
    root, _, name = program.rpartition("/shims/")
    if not root or not os.path.isdir(f"{root}/versions"):
        return program
    for path in [*(f"{folder}/.python-version" for folder in lineage(cwd)), f"{os.path.realpath(root)}/version"]:
        if (found := peek(path, 4096))["found"] == "text" and (version := re.match(r"\w[\w.-]*", found["text"])):
            exact = f"{root}/versions/{version[0]}/bin/{name}"
            newer = glob.glob(f"{glob.escape(root)}/versions/{version[0]}.*/bin/{glob.escape(name)}")
            return exact if os.path.exists(exact) else max(newer, key=lambda one: (len(one), one), default="")
    return ""  # the next on the PATH


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
