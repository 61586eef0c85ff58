"""Apply a diff to a snapshot. Git does that in a scratch folder that holds only the files concerned."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from apps.campaigns.rules import patch_text
from apps.errors import Invalid
from apps.ledger import evidence
from apps.projects.git import ignoring
from apps.projects.git.client import GitFailed, ScratchGit, names_in
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot import Manifest
from apps.projects.storage.snapshot_rules import Selection
from apps.schemas import MAX_SENT_FILES, storable

_git = ScratchGit()


class DoesNotApply(Invalid):
    def __init__(self, why: str) -> None:
        super().__init__("invalid_patch", why)


def apply(base: Manifest, text: str, selection: Selection, prefix: str = "") -> Manifest:
    """Apply a diff whose paths start at the repo, or at the top of the checkout in which the repo is `prefix`."""
    patch = patch_text.read(text)
    with tempfile.TemporaryDirectory() as temporary:
        root, repository = Path(temporary, "tree").resolve(), Path(temporary, "git").resolve()
        root.mkdir()
        command = [f"--git-dir={ignoring.empty_repository(repository)}", "--work-tree=.", "apply", *patch.options]
        named = _paths_in(root, command, patch.content)
        inside = [path.removeprefix(prefix) for path in named]
        if not all(path.startswith(prefix) for path in named) or len(base.keys() & named) > len(base.keys() & inside):
            prefix, inside = "", named
        paths = set(snapshot.declared(inside, selection))
        before = {prefix + path: base[path] for path in paths & base.keys()}
        contents = {path: evidence.read(entry.sha256) for path, entry in before.items()}
        if not patch.has_context:  # so Git would put its lines into any file at all
            _require_same_files(patch.old_ids, list(contents.values()))
        snapshot.write(before, root)
        (repository / "info/attributes").write_text(_line_ends(contents), encoding="utf-8")
        try:
            _git(root, *command, "--whitespace=nowarn", given=patch.content)
        except GitFailed as failure:
            raise DoesNotApply(failure.message) from failure
        after = snapshot.of(snapshot.scan(root, Selection(), None))
    changed = snapshot.with_modes_of(base, {path.removeprefix(prefix): entry for path, entry in after.items()})
    return {path: entry for path, entry in base.items() if path not in paths} | changed


def _paths_in(root: Path, command: list[str], patch: bytes) -> list[str]:
    try:
        # Read backwards, it names the old path of a file that it renames or copies.
        listed = b"".join(_git(root, *command, "--numstat", "-z", *way, given=patch) for way in ([], ["--reverse"]))
    except GitFailed as failure:
        raise Invalid("invalid_patch", f"The patch cannot be read. {failure.message}. {patch_text.ADVICE}") from failure
    named = {storable(row.split("\t", 2)[2]) for row in names_in(listed)}
    if len(named) > MAX_SENT_FILES:
        raise Invalid("invalid_patch", f"A patch may change at most {MAX_SENT_FILES:,} files.")
    return sorted(named)


def _line_ends(contents: dict[str, bytes]) -> str:
    """Attributes under which Git fits a diff's line ends to each file. It prints LF for a file that it converts."""
    with_crlf = [
        path for path, text in contents.items() if b"\0" not in text and 0 < text.count(b"\r\n") == text.count(b"\n")
    ]
    patterns = ["/" + re.sub(r"([][*?\\])", r"\\\1", path) for path in with_crlf]
    quoted = ["".join(f"\\{byte:03o}" for byte in os.fsencode(pattern)) for pattern in patterns]
    return "* -text -ident -working-tree-encoding\n" + "".join(f'"{pattern}" text eol=crlf\n' for pattern in quoted)


def _require_same_files(old_ids: list[str], contents: list[bytes]) -> None:
    blobs = [b"blob %d\0%s" % (len(text), text) for raw in contents for text in (raw, raw.replace(b"\r\n", b"\n"))]
    ids = [hashlib.new(name, blob).hexdigest() for blob in blobs for name in ("sha1", "sha256")]
    lengths = set(map(len, old_ids))
    if not {*old_ids} <= {known[:length] for known in ids for length in lengths}:
        raise DoesNotApply("It has no lines of context, and was made from other files")
