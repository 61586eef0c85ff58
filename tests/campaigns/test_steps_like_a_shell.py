"""A step runs what runs in the user's shell."""

import subprocess
import venv

import pytest

from apps.campaigns.storage.verify import verify
from tests import sample
from tests.campaign_driver import outcome
from tests.programs import need

PASSED = ("PASS", "gate_met")


def test_links_modes_and_empty_folders_reach_the_step_and_the_records(either_way, campaign_driver, git):
    git.commit({"data/a.txt": "a", "run.sh": "#!/bin/sh\n", ".gitignore": "*.log\n", "logs/old.log": ""})
    (git.path / "docs/empty").mkdir(parents=True), (git.path / "run.sh").chmod(0o755)
    (git.path / "docs/a").symlink_to("../data/a.txt"), (git.path / "docs/all").symlink_to("../data")
    campaign_driver.start(include=["."])
    seen = """
        assert open("docs/a").read() == open("docs/all/a.txt").read() and os.path.islink("docs/a")
        assert os.listdir("docs/empty") == os.listdir("logs") == [] and os.system("./run.sh") == 0
    """
    assert outcome(campaign_driver.edit(5, measuring=seen).round()) == PASSED
    assert verify(campaign_driver.directory).verified
    (link := campaign_driver.directory / "rounds/001/candidate/docs/a").unlink()
    link.symlink_to("../run.sh")
    assert [problem.file for problem in verify(campaign_driver.directory).problems] == ["rounds/001/candidate/docs/a"]


def test_a_build_finds_its_version_in_git_but_no_files_contents(either_way, campaign_driver, git):
    git.commit({"secret.txt": "not declared"})
    git("tag", "--annotate", "--message", "One", "v1.0")
    git.commit()
    build = "git describe > version && git describe --dirty && ! git show HEAD:secret.txt"
    campaign_driver.start(build_command=["sh", "-c", build])
    reading = f"assert open('version').read() == {git('describe')!r}"
    assert outcome(campaign_driver.edit(5, measuring=reading).round()) == PASSED


def test_a_compile_error_fails_the_round_in_the_compilers_words_and_blocks_nothing(campaign_driver):
    sample.write(campaign_driver.repo, {"a.c": "int a;\n"})
    campaign_driver.start(include=["."], build_command=[need("cc"), "-c", "a.c"]).edit(5)
    reply = campaign_driver.round(files={"a.c": "int a = misspelt;\n"})
    assert (*outcome(reply), reply.state, reply.completed_rounds) == ("FAIL", "build_failed", "active", 1)
    assert "misspelt" in reply.assessment.log_tail
    assert outcome(campaign_driver.round()) == PASSED
    assert verify(campaign_driver.directory).verified


@pytest.mark.parametrize("build", ["exit 1", "grep -q 'SCORE = 10' solver.py || kill -9 $$"])
def test_a_build_that_fails_for_the_baseline_too_or_is_killed_is_not_the_candidates_fault(campaign_driver, build):
    assert campaign_driver.start(build_command=["sh", "-c", build]).edit(5).round().assessment.verdict == "INCONCLUSIVE"


def test_a_build_keeps_its_downloads_and_what_later_steps_change_of_it_is_put_back(either_way, campaign_driver):
    sample.write(campaign_driver.repo, {"version.txt": "old"})
    build = "mkdir out ~/.cache && echo built | tee out/a out/b ~/.cache/crate version.txt"
    meddling = """
        for name in ("out/a", "out/b", os.path.expanduser("~/.cache/crate"), "version.txt"):
            assert open(name).read() == "built\\n"
        open("out/a", "w").write("remembered"), os.remove("out/b")
    """
    campaign_driver.start(include=["."], build_command=["sh", "-c", build], repetitions=2)
    assert outcome(campaign_driver.edit(5, measuring=meddling).round()) == PASSED


def test_a_build_cannot_rewrite_a_fixed_file(campaign_driver):
    sample.write(campaign_driver.repo, {"tests/case": "strict", "build.sh": "true"})
    campaign_driver.start(include=["."], fixed=["tests"], build_command="sh build.sh")
    assert outcome(campaign_driver.round(files={"build.sh": "echo lax > tests/case"})) == ("FAIL", "source_modified")


def test_a_socket_fits_in_the_temporary_folder(either_way, campaign_driver):
    manager = "import multiprocessing\nwith multiprocessing.Manager() as manager:\n    manager.list([1])"
    assert outcome(campaign_driver.start().edit(5, measuring=manager).round()) == PASSED


@pytest.mark.parametrize("install", ["path", "finder"])
def test_the_copy_is_imported_whatever_its_folders_are_called(either_way, campaign_driver, install):
    """The two kinds of editable install that setuptools makes, of a package in lib/, beside a src/ that is no root."""
    repo, environment = campaign_driver.repo, campaign_driver.repo / ".venv"
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    finder = (
        f"import sys, importlib.util as u\nMAPPING = {{'fast': {str(repo / 'lib/fast')!r}}}\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        "        return u.spec_from_file_location(name, MAPPING[name] + '/__init__.py') if name in MAPPING else None\n"
        "sys.meta_path.append(Finder)\n"
    )
    sample.write(packages, {"fast.pth": f"{repo}/lib\n" if install == "path" else "import __editable___fast_finder\n"})
    sample.write(packages, {"__editable___fast_finder.py": finder} if install == "finder" else {})
    bench = "import json, sys, fast\njson.dump({'score': fast.SCORE}, open(sys.argv[1], 'w'))"
    hidden = "raise ImportError('this hides the standard library')"
    sample.write(
        repo, {"lib/fast/__init__.py": "SCORE = 10", "b/bench.py": bench, "src/json.py": hidden, "re.py": hidden}
    )
    commands = {"measure_command": "python b/bench.py {result}", "quality_command": "true", "protocol": None}
    campaign_driver.start(include=["."], python=str(environment / "bin/python"), **commands)
    assert outcome(campaign_driver.round(files={"lib/fast/__init__.py": "SCORE = 5"})) == PASSED


def test_a_program_that_a_protocols_script_names_is_in_the_sandbox(sandboxed, campaign_driver, tmp_path):
    venv.create(tmp_path / "elsewhere", symlinks=True)
    sample.write(campaign_driver.protocol, {"quality.sh": f"{tmp_path}/elsewhere/bin/python -c 'import solver'"})
    assert outcome(campaign_driver.start(quality_command="sh {protocol}/quality.sh").edit(5).round()) == PASSED


def test_a_baseline_that_fails_for_want_of_an_ignored_file_says_how_a_step_differs(campaign_driver, git):
    git.commit({".gitignore": "weights.bin\n", "weights.bin": ""})
    campaign_driver.start(include=["."], protocol=None, measure_command="true", quality_command="cat weights.bin")
    assert "without weights.bin. Name what it needs with --include" in campaign_driver.check().assessment.message


@pytest.mark.slow
def test_a_rust_project_is_built_tested_and_run_by_cargo(sandboxed, campaign_driver, cli, monkeypatch):
    repo = campaign_driver.folder / "hello"
    subprocess.run([need("cargo"), "new", "--quiet", repo], check=True)
    sample.write(repo, {"src/main.rs": "fn main() {}\n#[test]\nfn works() {}\n"})
    monkeypatch.chdir(repo)
    commands = ("--build", "cargo build --release", "--test", "cargo test", "--bench", "cargo run --release")
    assert cli.run("optimize", *commands, "--max-pairs", 7)["assessment"]["reason"] == "protocol_sound"
