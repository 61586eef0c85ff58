"""Git diffs of snapshots. Git applies and makes them, in a scratch folder that holds only the files concerned."""

import os
import re
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

from apps.errors import Invalid, Unavailable
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot import Manifest
from apps.schemas import MAX_SENT_FILES, storable


def apply(base: Manifest, patch: str, include: list[str], skip: Collection[str]) -> Manifest:
    patch = patch.removeprefix("\ufeff")
    if "\n" not in patch.replace("\r\n", "") or re.search(r"^\+\+\+ .*\r$", patch, re.MULTILINE):
        patch = patch.replace("\r\n", "\n")  # the diff itself was saved on Windows, whatever its files are like
    if re.search(r"^(GIT binary patch|Binary files .* differ)$", patch, re.MULTILINE):
        raise Invalid("invalid_patch", "The patch changes a binary file. Send the candidate as a folder.")
    _refuse_miscounted(patch.split("\n"))
    content = (patch if patch.endswith("\n") else f"{patch}\n").encode(errors="replace")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        # Read backwards, it names the old path of a file that it renames or copies.
        listed = _git(root, content, "--numstat", "-z") + _git(root, content, "--numstat", "-z", "--reverse")
        named = {os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listed.split(b"\0") if entry}
        if len(named) > MAX_SENT_FILES:
            raise Invalid("invalid_patch", f"A patch may change at most {MAX_SENT_FILES:,} files.")
        paths = {snapshot.declared(storable(path), include, skip) for path in named}
        snapshot.write({path: base[path] for path in paths & base.keys()}, root)
        _git(root, content, "--whitespace=nowarn")
        changed = snapshot.take(root, ["."])
    for path, entry in changed.items():  # Git knows only whether a file can be run
        if path in base and bool(entry.mode & 0o100) == bool(base[path].mode & 0o100):
            changed[path] = entry._replace(mode=base[path].mode)
        else:
            changed[path] = entry._replace(mode=0o755 if entry.mode & 0o100 else 0o644)
    return snapshot.checked({path: entry for path, entry in base.items() if path not in paths} | changed)


def _refuse_miscounted(lines: list[str]) -> None:
    """Refuse a hunk that is longer than its counts. Git would silently skip the rest as a comment."""
    old = new = 0
    after_hunk = False
    for number, line in enumerate(lines, 1):
        begins_a_file = line.startswith("--- ") and number < len(lines) and lines[number].startswith("+++ ")
        if old > 0 or new > 0:
            old, new = old - (line[:1] not in ("+", "\\")), new - (line[:1] not in ("-", "\\"))
        elif hunk := re.match(r"@@ -[0-9]+(?:,([0-9]{1,9}))? \+[0-9]+(?:,([0-9]{1,9}))? @@", line):
            old, new, after_hunk = int(hunk[1] or 1), int(hunk[2] or 1), True
        elif line[:1] not in ("", " ", "+", "-", "\\") or line == "-- " or begins_a_file:
            after_hunk = False
        elif after_hunk and line[:1] in ("+", "-"):
            raise Invalid(
                "invalid_patch",
                f"Line {number} of the patch lies past the end of its hunk. Correct the counts after @@.",
            )


def diff(root: Path) -> bytes:
    """The diff from the folder `a` to the folder `b` of `root`."""
    options = ["--no-index", "--no-prefix", "--no-renames", "--binary", "--full-index", "a", "b"]
    ran = _run_git(root, b"", "diff", *options)
    if ran.returncode > 1:  # 1 means that they differ
        raise Unavailable("git_failed", f"Git could not make the patch: {_stderr(ran)}")
    return ran.stdout


def _git(root: Path, patch: bytes, *options: str) -> bytes:
    ran = _run_git(root, patch, "apply", *options)
    if ran.returncode:
        raise Invalid(
            "invalid_patch", f"The patch does not apply to the best snapshot so far. Git says: {_stderr(ran)}"
        )
    return ran.stdout


def _run_git(root: Path, given: bytes, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = {"PATH": os.environ.get("PATH", ""), "GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(root.parent)}
    try:
        return subprocess.run(["git", *arguments], cwd=root, env=env, input=given, capture_output=True, timeout=60)
    except FileNotFoundError:
        raise Unavailable("git_missing", "Git is not installed on the server. Use the files themselves.") from None
    except subprocess.TimeoutExpired:
        raise Invalid("invalid_patch", "Git took more than a minute over the patch.") from None


def _stderr(ran: subprocess.CompletedProcess[bytes]) -> str:
    return storable(" ".join(ran.stderr.decode(errors="replace").replace("error: ", "").split()))[:500]
