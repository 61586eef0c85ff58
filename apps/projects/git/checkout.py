"""Where a folder stands in Git, and the files of one of its commits."""

import tempfile
from pathlib import Path

from apps.errors import Invalid
from apps.projects.git import ignoring
from apps.projects.git.client import Git, GitFailed, as_input, names_in
from apps.projects.git.records import Checkout
from apps.schemas import storable

MAX_COMMITS = 2000  # of the history that steps are given
SUBMODULE = "160000"


def describe(git: Git, folder: Path, ref: str | None = None) -> Checkout | None:
    """Of the work tree, or else of a ref. None if the folder has no committed file."""
    top = git.top_of(folder)
    commit = top and _commit_of(git, folder, ref or "HEAD")
    if ref and not commit:
        raise _no_such_ref(folder, ref, top)
    if not (top and commit and (entries := _entries(git, folder, commit))):
        return None
    prefix = "" if folder == top else f"{folder.relative_to(top)}/"
    status = ["status", "--porcelain", "-z", "--untracked-files=normal", "--no-renames", "--", "."]
    changed = (
        [] if ref else [entry[3:].removeprefix(prefix).removesuffix("/") for entry in names_in(git(folder, *status))]
    )
    return Checkout(
        commit=commit,
        prefix=prefix,
        uncommitted=sorted(set(map(storable, changed))),
        submodules=[storable(path) for mode, _, path in entries if mode == SUBMODULE],
        ignore_rules=ignoring.rules_around(git, top, folder),
    )


def write_ref(git: Git, folder: Path, ref: str, target: Path) -> Path:
    """Check a ref out below an empty folder, with its submodules. Gives the copy of `folder`."""
    top = git.top_of(folder)
    if not (top and (commit := _commit_of(git, folder, ref))):
        raise _no_such_ref(folder, ref, top)
    copy = target / folder.relative_to(top)
    copy.mkdir(parents=True, exist_ok=True)
    _check_out(git, folder, commit, target, target)
    return copy


def write_history(git: Git, folder: Path, checkout: Checkout, target: Path) -> None:
    """Make an empty folder a repository with the recent commits and their tags, but with no file's contents.

    That is enough for `git describe`, `git rev-parse` and `git ls-files`, by which builds find their version.
    """
    rows = git.text(folder, "rev-list", "--parents", f"--max-count={MAX_COMMITS}", checkout.commit).splitlines()
    parents = {commit: rest for commit, *rest in map(str.split, rows)}
    is_shallow = git.text(folder, "rev-parse", "--is-shallow-repository") == "true"
    cut = [commit for commit, rest in parents.items() if set(rest) - parents.keys() or (is_shallow and not rest)]
    tags = git(folder, "for-each-ref", "--format=%(objectname) %(refname) %(*objectname)", "refs/tags").splitlines()
    kept = [words[:2] for words in map(bytes.split, tags) if words[-1 if words[2:] else 0].decode() in parents]
    trees = git(folder, "ls-tree", "-r", "-d", "-z", "--full-tree", checkout.commit).split(b"\0")[:-1]
    objects = [*parents, git.text(folder, "rev-parse", f"{checkout.commit}^{{tree}}")]
    objects += [sha.decode() for sha, _ in kept] + [row.split()[2].decode() for row in trees if b" tree " in row[:12]]
    pack = git(
        folder, "pack-objects", "--stdout", "--window=0", "-q", given="".join(f"{o}\n" for o in objects).encode()
    )

    hashing = "sha1" if len(checkout.commit) == 40 else "sha256"
    files = {
        "config": f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hashing}\n".encode(),
        "HEAD": f"{checkout.commit}\n".encode(),
        "refs/heads/baseline": f"{checkout.commit}\n".encode(),
        "packed-refs": b"".join(b"%s %s\n" % (sha, name) for sha, name in kept),
        **({"shallow": "".join(f"{commit}\n" for commit in cut).encode()} if cut else {}),
    }
    (ignoring.empty_repository(target) / "refs/heads").mkdir()
    for name, content in files.items():
        (target / name).write_bytes(content)
    # Git comes last. If it is confined, nothing may be written afterwards through a link that it could have left.
    git(target, f"--git-dir={target}", "index-pack", "--stdin", given=pack, writes=[target])
    git(target, f"--git-dir={target}", "read-tree", f"{checkout.commit}:{checkout.prefix}", writes=[target])


def _commit_of(git: Git, folder: Path, ref: str) -> str:
    return git.text(folder, "rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}", exit_codes=(0, 1))


def _entries(git: Git, folder: Path, commit: str) -> list[tuple[str, str, str]]:
    """The mode, id and path of each file that a commit has in the folder."""
    rows = (row.split("\t", 1) for row in names_in(git(folder, "ls-tree", "-r", "-z", commit)))
    return [(about.split()[0], about.split()[2], path) for about, path in rows]


def _check_out(git: Git, folder: Path, commit: str, target: Path, writable: Path) -> None:
    """Write the folder's part of a commit. `target` stands for the top of its checkout."""
    top, entries = Path(git.text(folder, "rev-parse", "--show-toplevel")), _entries(git, folder, commit)
    inside = folder.relative_to(top)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(target)}
        git(top, "read-tree", commit, env=env, writes=[scratch, writable])
        names = as_input([str(inside / path) for _, _, path in entries])
        git(top, "checkout-index", "-z", "--stdin", given=names, env=env, writes=[scratch, writable])
    for mode, pinned, path in entries:
        if mode == SUBMODULE and (folder / path / ".git").exists():  # one that was never fetched is empty here too
            try:
                _check_out(git, folder / path, pinned, target / inside / path, writable)
            except GitFailed as failure:
                message = f"The submodule {path} lacks its commit {pinned[:12]}. Fetch it. {failure.message}"
                raise Invalid("ref_not_found", message) from failure


def _no_such_ref(folder: Path, ref: str, top: Path | None) -> Invalid:
    if top is None:
        return Invalid("not_a_checkout", f"{folder} is in no Git checkout that you may read, so it has no ref {ref}.")
    return Invalid("ref_not_found", f"{top} has no commit named {ref}. In a shallow clone, fetch it first.")
