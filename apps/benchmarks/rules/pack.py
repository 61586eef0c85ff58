"""Read a pack's folder. Its code is only listed: never imported, never run."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apps.benchmarks.rules.manifest import Manifest
from apps.errors import Invalid
from apps.projects.storage import files
from apps.projects.storage.snapshot_rules import is_litter

KIT = Path(__file__).resolve().parent.parent / "kit"
KIT_JUDGE = "{python} -I {protocol}/kit/run.py"
MAX_ENTRIES = 5000
MAX_MIB = 256
FILES = ("task.json", "TASK.md", "optimization.py")
FOLDERS = ("baseline", "checks", "holdout", "answers")
HOLDOUT_CASES = "holdout/cases.json"


class Pack(Manifest):
    """A task pack: its task.json, and what else its folder holds."""

    folder: Path
    task: str
    holdout: Path | None
    answers: Path | None
    uses_kit: bool
    settings: dict[str, Any]  # keys of `campaign start`
    protocol_files: dict[str, Path]  # from a path within the frozen protocol to its source


def read(folder: Path) -> Pack:
    folder = Path(os.path.realpath(folder))
    found = _list_files(folder)
    for name in ("task.json", "TASK.md", "baseline/", "checks/"):
        if not _holds(found, name):
            raise _broken(folder, name, "it is missing" + (", or has no files" if name.endswith("/") else ""))
    with _reading(folder, "task.json") as path:
        manifest = Manifest.parse(_json_object(path))
    for name in manifest.candidate_files:
        if not _holds(found, str(Path("baseline", name))):
            raise _broken(folder, "task.json", f"candidate_files names {name}, and baseline/ has no such file")
    with _reading(folder, "TASK.md") as path:
        task = files.read_text(path, resolved=True)
    if not task.strip() or "\0" in task:
        raise _broken(folder, "TASK.md", "it must describe the task, in UTF-8 text")

    uses_kit, has_holdout = "optimization.py" in found, _holds(found, "holdout")
    settings = manifest.defaults
    protocol = {name: folder / name for name in found if name == "optimization.py" or name.startswith("checks/")}
    if uses_kit:
        if has_holdout:
            _check_holdout_cases(folder)
        modules = list(dict.fromkeys([*manifest.requires.python_modules, "numpy"]))
        manifest.requires = manifest.requires.model_copy(update={"python_modules": modules})
        settings = _kit_settings(has_holdout) | settings
        protocol |= {f"kit/{source.name}": source for source in sorted(KIT.glob("*.py"))}
    elif missing := [key for key in ("measure_command", "quality_command") if not settings.get(key)]:
        raise _broken(folder, "task.json", f"with no optimization.py, defaults must give {' and '.join(missing)}")
    return Pack.model_construct(
        **dict(manifest),
        folder=folder,
        task=task,
        holdout=folder / "holdout" if has_holdout else None,
        answers=folder / "answers" if _holds(found, "answers") else None,
        uses_kit=uses_kit,
        settings=settings,
        protocol_files=protocol,
    )


def _kit_settings(has_holdout: bool) -> dict[str, Any]:
    judge, step = KIT_JUDGE, "{candidate} {seed} {result}"
    return {
        "measure_command": f"{judge} measure {step}",
        "quality_command": f"{judge} quality {step}" + (" {holdout}" if has_holdout else ""),
        "metric_key": "geomean_ms",
        "metric_unit": "ms",
        "metric_clock": "cpu",
        "direction": "minimize",
        "allow_setup_cost": True,  # the judge reads the clock, so the candidate cannot misreport it
    }


def _list_files(folder: Path) -> list[str]:
    """The paths of the files under FILES and FOLDERS. Anything else in the pack's folder is ignored."""
    if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises where it may not look
        raise _broken(folder, ".", "it is not a folder that can be read")
    ahead = [name for name in (*FILES, *FOLDERS) if os.path.lexists(folder / name)]
    found, entries, size = [], 0, 0
    while ahead:
        name = ahead.pop()
        if not name.isprintable():
            raise _broken(folder, ascii(name), "its name is not printable UTF-8")
        with _reading(folder, name) as path:
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                raise _broken(folder, name, "it is a symbolic link, and a pack holds none")
            if stat.S_ISDIR(status.st_mode) and name not in FILES:
                ahead += [f"{name}/{inner.name}" for inner in path.iterdir() if not is_litter(inner.name)]
            elif stat.S_ISREG(status.st_mode) and name not in FOLDERS:
                found.append(name)
                size += status.st_size
            else:
                raise _broken(folder, name, f"it must be a {'folder' if name in FOLDERS else 'regular file'}")
        entries += 1
        if entries > MAX_ENTRIES:
            raise _broken(folder, name, f"it takes the pack past {MAX_ENTRIES:,} files and folders")
        if size > MAX_MIB * 2**20:
            raise _broken(folder, name, f"it takes the pack past {MAX_MIB} MiB")
    return sorted(found)


def _holds(found: list[str], name: str) -> bool:
    inside = f"{name.rstrip('/')}/"
    return any(path == name or path.startswith(inside) for path in found)


def _check_holdout_cases(folder: Path) -> None:
    """Validate the held-out cases now. The kit first reads them in the final, which is too late to find a mistake."""
    with _reading(folder, HOLDOUT_CASES) as path:
        cases = _json_object(path)
    if not cases or not all(isinstance(case, dict) for case in cases.values()):
        raise _broken(folder, HOLDOUT_CASES, "it must map each case's name to an object with its parameters")


def _json_object(path: Path) -> dict[str, Any]:
    document = files.parse(path, json.loads, "JSON", resolved=True)
    if not isinstance(document, dict):
        raise Invalid("invalid_file", "it must hold a JSON object")
    return document


@contextlib.contextmanager
def _reading(folder: Path, name: str) -> Iterator[Path]:
    try:
        yield folder / name
    except OSError as error:
        raise _broken(folder, name, f"it cannot be read: {error.strerror}") from error
    except Invalid as error:
        if error.code == "invalid_pack":
            raise
        raise _broken(folder, name, error.message.replace(str(folder / name), "it")) from error


def _broken(folder: Path, name: str, cause: str) -> Invalid:
    where = "" if name == "." else f" at {name}"
    message = f"The pack {folder} is broken{where}: {cause.rstrip('.')}."
    return Invalid("invalid_pack", message, folder=str(folder), file=name)
