"""What a snapshot takes from a real repository, and which diffs and refs a round takes. None of this runs a step."""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.campaigns.storage import export
from apps.errors import Invalid, Refusal
from apps.ledger import evidence
from apps.projects.storage import snapshot, snapshot_rules
from tests import sample
from tests.repository import Repository

LINES = "".join(f"line {number}\n" for number in range(30))


def baseline(driver):
    return snapshot.load(driver.campaign.plan.baseline_sha256)


def contents(driver, attempt):
    files = export.files_of(attempt, baseline(driver))
    return {path: evidence.read(entry.sha256) for path, entry in files.items()}


def on_disk(root):
    files = [path for path in root.rglob("*") if ".git" not in path.parts and (path.is_file() or path.is_symlink())]
    return {
        str(path.relative_to(root)): os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()  # noqa: PTH115
        for path in files
    }


def test_what_git_ignores_is_left_out_of_the_baseline_and_of_each_candidate(campaign_driver, git, tmp_path):
    sample.write(tmp_path, {"config/git/ignore": "*.key\n"})
    git.commit({".gitignore": ".env\nbuild/\n*.log\n!keep.log\n", "keep.log": "", "deep/.gitignore": "own\n"})
    sample.write(git.path, {"forced.log": "1", "new.py": "", ".git/info/exclude": "notes\n"})
    git("add", "--force", "forced.log")
    secrets = dict.fromkeys([".env", "build/a.o", "deep/own", "deep/x.log", "notes", "a.key"], "made-up key")
    sample.write(git.path, secrets | {".pytest_cache/.gitignore": "*\n", ".pytest_cache/v": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", git.path / "env"], check=True)
    plan = campaign_driver.start(include=["."]).campaign.plan
    taken = {".gitignore", "deep/.gitignore", "forced.log", "keep.log", "new.py", "solver.py"}
    assert (baseline(campaign_driver).keys(), plan.empty_folders) == (taken, [])
    assert {".env", "build", ".pytest_cache"} <= set(plan.left_out)

    # A plain copy has lost the index, and the user's and the checkout's own rules.
    copy = shutil.copytree(git.path, tmp_path / "copy", ignore=shutil.ignore_patterns(".git"), symlinks=True)
    for folder in (git.path, copy):
        sample.write(folder, {"solver.py": "changed", ".pytest_cache/v": "rewritten"})
        assert list(campaign_driver.submit(candidate=str(folder)).changes) == ["solver.py"]


def test_a_named_path_is_taken_though_it_is_ignored_and_an_excluded_one_is_not(campaign_driver, git):
    git.commit({".gitignore": "made/\n*.so\n", "data/a.csv": "", "pkg/data/b.csv": "", "pkg/big.bin": ""})
    sample.write(git.path, {"made/table.h": "", "fast.so": "", "other.so": ""})
    campaign_driver.start(include=[".", "made", "fast.so"], exclude=["data", "*.bin", ".gitignore"])
    assert baseline(campaign_driver).keys() == {"solver.py", "pkg/data/b.csv", "made/table.h", "fast.so"}
    with pytest.raises(Invalid, match="snapshots skip"):
        campaign_driver.submit(files={"data/new.csv": ""})


def test_a_folder_that_its_checkout_ignores_is_no_part_of_it(campaign_driver):
    Repository(campaign_driver.folder).commit({".gitignore": "repo/\n"})
    assert campaign_driver.start(include=["."]).status().commit is None
    assert list(baseline(campaign_driver)) == ["solver.py"]


def test_the_commit_is_recorded_with_whether_the_tree_was_dirty(campaign_driver, git):
    clean = campaign_driver.start(directory=None).status()
    dirty = campaign_driver.edit(9).start(directory=None).status()
    head = git("rev-parse", "HEAD").strip()
    assert [(one.commit, one.dirty) for one in (clean, dirty)] == [(head, False), (head, True)]


def test_a_submodule_is_taken_by_its_own_rules_from_the_work_tree_and_from_a_ref(campaign_driver, git, tmp_path):
    (library := Repository(tmp_path / "library")).commit({"lib.c": "one", ".gitignore": "*.o\n"})
    git("submodule", "add", "--quiet", library.path, "vendor")
    first = git.commit()
    sample.write(git.path, {"vendor/lib.o": "", "vendor/lib.c": "two"})
    git("commit", "--quiet", "--all", "--message", "Two", cwd="vendor")
    git.commit()
    campaign_driver.start(include=["."])
    assert {"vendor/lib.c", "vendor/lib.o", "vendor/.git"} & baseline(campaign_driver).keys() == {"vendor/lib.c"}
    attempt = campaign_driver.submit(ref=first)
    assert (list(attempt.changes), contents(campaign_driver, attempt)["vendor/lib.c"]) == (["vendor/lib.c"], b"one")


@pytest.mark.parametrize("links", [{"a": "/etc/passwd"}, {"a": "../x"}, {"d/up": "..", "a": "d/up/.."}])
def test_a_link_that_leads_out_is_refused_however_it_gets_there(links):
    with pytest.raises(Invalid, match="leads out of the tree"):
        snapshot_rules.check_links(links)


@given(
    st.dictionaries(
        st.sampled_from(["a", "b", "d/a", "d/b"]),
        st.lists(st.sampled_from(["a", "b", "d", "..", "."]), min_size=1, max_size=4).map("/".join),
    )
)
def test_no_accepted_link_resolves_outside_on_a_real_disk(tmp_path_factory, links):
    try:
        snapshot_rules.check_links(links)
    except Invalid:
        return
    (root := tmp_path_factory.mktemp("links")).joinpath("d").mkdir()
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert all((root / name).resolve().is_relative_to(root) for name in links if (root / name).exists())


SETTINGS = {
    "plain": [],
    "no prefix": ["-c", "diff.noprefix=true"],
    "mnemonic": ["-c", "diff.mnemonicPrefix=true"],
    "colour": ["-c", "color.ui=always"],
    "no context": ["-c", "diff.context=0"],
    "bare blank lines": ["-c", "diff.suppressBlankEmpty=true"],
    "unquoted": ["-c", "core.quotePath=false"],
    "relative": ["-c", "diff.relative=true"],
    "copies": ["-c", "diff.renames=copies"],
}


@pytest.mark.parametrize("subfolder", [False, True], ids=["top", "subfolder"])
def test_any_diff_that_git_prints_gives_the_work_tree(campaign_driver, subfolder):
    repo = campaign_driver.repo
    git = Repository(campaign_driver.folder if subfolder else repo)
    files = {"a b/ü.txt": f"{LINES}\nend", "moved.txt": LINES * 2, "gone": "x\n", "run.sh": "", "solver.py": LINES}
    sample.write(repo, files | {".gitattributes": "*.bat text eol=crlf\n"})
    for name in ("converted.bat", "stored.txt"):
        (repo / name).write_bytes(LINES.replace("\n", "\r\n").encode())
    (repo / "table.bin").write_bytes(bytes(range(256)))
    git.commit()
    campaign_driver.start(include=["."], rounds=20, directory=None)

    sample.write(repo, {"a b/ü.txt": f"{LINES}\nnew end", "solver.py": LINES.replace("line 9\n", "line 9\nadded\n")})
    for name in ("converted.bat", "stored.txt"):
        (repo / name).write_bytes((repo / name).read_bytes().replace(b"line 5", b"five\r\nmore"))
    (repo / "moved.txt").rename(repo / "a b/moved.txt")
    (repo / "gone").unlink(), (repo / "run.sh").chmod(0o755), (repo / "empty").touch()
    (repo / "table.bin").write_bytes(bytes(range(255, -1, -1)))
    (repo / "link").symlink_to("solver.py")
    git("add", "--all")
    for name, settings in SETTINGS.items():
        attempt = campaign_driver.submit(patch=git(*settings, "diff", "--binary", "--stat", "-p", "HEAD", cwd=repo))
        assert contents(campaign_driver, attempt) == on_disk(repo), name
        assert (attempt.changes["run.sh"][1], attempt.changes["link"][1]) == (0o755, snapshot_rules.LINK)


def test_a_diff_that_cannot_be_used_names_the_cause(campaign_driver, git, tmp_path):
    (library := Repository(tmp_path / "library")).commit({"lib.c": "one\n"})
    git("submodule", "add", "--quiet", library.path, "vendor")
    git.commit({"table.bin": "\0", "solver.py": LINES})
    campaign_driver.start(include=["."])
    sample.write(git.path, {"table.bin": "\0\0", "vendor/lib.c": "two\n", "solver.py": LINES.replace("line 9", "line")})
    causes = {
        "table.bin": "git diff --binary",
        "vendor": "--submodule=diff",
        "--submodule=log solver.py vendor": "--submodule=diff",
        "--word-diff solver.py": "without --word-diff",
        "--cached": "is empty",
    }
    for arguments, cause in causes.items():
        with pytest.raises(Invalid, match=cause):
            campaign_driver.submit(patch=git("diff", *arguments.split()))
    assert list(campaign_driver.submit(patch=git("diff", "--submodule=diff", "vendor")).changes) == ["vendor/lib.c"]


def test_a_ref_is_read_as_a_checkout_would_have_it_and_changes_nothing(campaign_driver, git):
    git.commit({".gitattributes": "*.bat eol=crlf\n", "old.py": ""})
    git("switch", "--quiet", "--create", "idea")
    (git.path / "old.py").unlink()
    git.commit({"solver.py": "faster", "run.bat": "a\n"})
    git("switch", "--quiet", "main")
    (git.path / ".gitattributes").chmod(0o664)
    sample.write(git.path, {"untracked.csv": "1"})
    campaign_driver.start(include=["."])
    before = on_disk(git.path), (git.path / ".git/index").read_bytes()
    attempt = campaign_driver.submit(ref="idea")
    assert list(attempt.changes) == ["old.py", "run.bat", "solver.py"]
    assert contents(campaign_driver, attempt)["run.bat"] == b"a\r\n"
    assert (on_disk(git.path), (git.path / ".git/index").read_bytes()) == before
    for ref in ("nowhere", "--output=x"):
        with pytest.raises(Invalid, match="no commit named"):
            campaign_driver.submit(ref=ref)


def test_a_round_with_nothing_edited_is_refused_at_once(campaign_driver, git):
    git.commit({"tests/case": "1"})
    campaign_driver.start(fixed=["tests"], include=["."])

    def refusal():
        with pytest.raises(Refusal) as refused:
            campaign_driver.submit(again=False)
        assert refused.value.code == "candidate_unchanged"
        return refused.value.message

    assert "files are the baseline's" in refusal()
    sample.write(git.path, {"tests/case": "2"})
    assert "only fixed files: tests/case" in refusal()
    campaign_driver.edit(5).submit(again=False)
    assert "files are round 1's" in refusal()
    assert campaign_driver.campaign.attempts.count() == 1


def test_fixed_files_come_from_the_baseline_even_if_they_are_not_declared(campaign_driver):
    sample.write(campaign_driver.repo, {"tests/a.py": "strict", "src/b.py": "", "src/free_test.py": ""})
    fixed = ["tests", "**/conftest.py", "*_test.py", "!src/free_test.py"]
    assert campaign_driver.start(include=["src"], fixed=fixed).status().fixed == ["tests"]
    sample.write(campaign_driver.repo, {"tests/a.py": "lax", "src/conftest.py": "skip", "src/free_test.py": "new"})
    attempt = campaign_driver.submit()
    assert list(attempt.changes) == ["src/free_test.py"]
    assert "src/conftest.py" in attempt.facts.warnings[0]
    with pytest.raises(Invalid, match="tets"):
        campaign_driver.start(directory=None, fixed=["tets"])
