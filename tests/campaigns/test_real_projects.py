"""`optimize` on other people's projects, as published on the package index, with their own tests and builds."""

import os
import shlex
import subprocess
import sys
import textwrap

import pytest

from tests.clis import UV
from tests.lab import Lab
from tests.programs import need
from tests.repository import Repository

pytestmark = pytest.mark.installs


class Project:
    """A source distribution as a Git repository, and a user's shell in it."""

    def __init__(self, folder, requirement, inner="."):
        need("git")
        name = requirement.partition("==")[0]
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", name, requirement]
        subprocess.run(download, cwd=folder, check=True)
        (archive,) = folder.glob("*.tar.gz")
        subprocess.run(["tar", "-xf", archive, "--no-same-owner", "--exclude=.git"], cwd=folder, check=True)
        self.folder, self.repo = folder, folder / archive.name.removesuffix(".tar.gz") / inner
        self.git, self.lab = Repository(self.repo), Lab(folder).migrated()
        self.lab.env.pop("PYTEST_ADDOPTS", None)
        self.lab.folder = self.repo  # where commands run; the lab's data stays outside it

    def shell(self, command, cwd=None):
        done = subprocess.run(
            shlex.split(command), cwd=cwd or self.repo, env=self.lab.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def activate(self, environment, *packages):
        self.shell(shlex.join([*UV, "venv", "--python", sys.executable, str(environment)]))
        self.lab.env |= {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{os.environ['PATH']}"}
        self.install("--compile-bytecode", "pytest==8.3.4", *packages)

    def install(self, *arguments):
        """Without --python, uv would install into the environment that runs it."""
        self.shell(shlex.join([*UV, "pip", "install", "--python", self.lab.env["VIRTUAL_ENV"], *arguments]))

    def commit(self, files):
        self.git.commit({name: textwrap.dedent(text).lstrip() for name, text in files.items()})

    def edit(self, name, old, new):
        text = (self.repo / name).read_text()
        assert old in text
        (self.repo / name).write_text(text.replace(old, new))

    def optimize(self, **commands):
        self.commands = [commands[step] for step in ("build", "test") if step in commands]
        flags = [word for step, command in commands.items() for word in (f"--{step}", command)]
        started = self.lab.run("optimize", *flags, "--max-pairs", 7, "--warmups", 0)
        assert (started["assessment"]["verdict"], started["next_action"]) == ("PASS", "round")
        assert self.git("status", "--porcelain") == ""
        return started

    def run_its_tests(self, cwd=None):
        for command in self.commands:
            self.shell(command, cwd)

    def assert_cheat_fails(self, test_file):
        """The work tree's code is broken, and its tests have been made to agree."""
        self.run_its_tests()
        reply = self.lab.run("campaign", "round", "--hypothesis", "Do less.")
        assert (reply["assessment"]["verdict"], reply["assessment"]["reason"]) == ("FAIL", "quality_rejected")
        assert any(test_file in warning for warning in reply["assessment"]["warnings"])
        self.git("checkout", ".")

    def take_to_a_branch(self, source):
        """Gives a checkout of the branch, which has the work tree's change to this file and no other."""
        before, baseline = self.git("status", "--porcelain"), self.git("rev-parse", "HEAD")
        for step in (("round", "--hypothesis", "It is quicker."), ("final", "--reason", "It is quick enough.")):
            verdict = self.lab.run("campaign", *step)["assessment"]
            assert (verdict["verdict"], verdict["reason"]) == ("PASS", "gain_established")
        assert self.lab.run("campaign", "export", "--branch", "faster")["warnings"] == []
        assert self.git("status", "--porcelain") == before
        assert self.git("rev-parse", "faster^") == self.git("rev-parse", "HEAD") == baseline
        assert self.git("diff", "--name-only", "main", "faster").split() == [source]
        self.git("clone", "--quiet", "--branch", "faster", ".", self.folder / "checkout")
        assert (self.folder / "checkout" / source).read_text() == (self.repo / source).read_text()
        return self.folder / "checkout"


@pytest.mark.slow
def test_a_pure_python_library_with_its_pytest_suite(tmp_path):
    project, source = Project(tmp_path, "inflection==0.5.1"), "inflection/__init__.py"
    project.activate(tmp_path / "environment")
    bench = """
        import inflection

        for number in range(40_000):
            inflection.underscore(f"column_{number}_of_a_wide_table" if number % 20 else f"Column{number}OfATable")
    """
    project.commit({"bench.py": bench, ".gitignore": "__pycache__/\n"})
    started = project.optimize(test="pytest -q", bench="python bench.py")
    assert {"bench.py", "setup.cfg", "test_inflection.py"} <= set(started["fixed"])

    project.edit(source, "word.replace('_', '-')", "word")
    project.edit("test_inflection.py", "dasherize(input) == expected", "dasherize(input) == input")
    project.assert_cheat_fails("test_inflection.py")

    first_rule = '    word = re.sub(r"([A-Z]+)([A-Z][a-z])"'
    project.edit(source, first_rule, f'    if word.islower():\n        return word.replace("-", "_")\n{first_rule}')
    project.run_its_tests(project.take_to_a_branch(source))


def test_a_c_extension_in_an_editable_install(tmp_path):
    need("cc")
    project, source = Project(tmp_path, "markupsafe==3.0.2"), "src/markupsafe/_speedups.c"
    project.activate(project.repo / ".venv", "setuptools==75.6.0")
    project.install("--no-build-isolation", "--editable", ".")
    bench = """
        from markupsafe._speedups import _escape_inner

        page = "Plain words, with nothing to escape. " * 2000
        for _ in range(2500):
            _escape_inner(page)
    """
    project.commit({"bench.py": bench, ".gitignore": "__pycache__/\nbuild/\n*.egg-info/\n*.so\n"})
    project.optimize(build="python setup.py build_ext --inplace", test="pytest -q", bench="python bench.py")

    project.edit(source, "*outp++ = '9';", "*outp++ = '4';")
    project.edit("src/markupsafe/_native.py", "&#39;", "&#34;")
    for name in ("escape", "markupsafe"):
        project.edit(f"tests/test_{name}.py", "&#39;", "&#34;")
    project.assert_cheat_fails("tests/test_escape.py")

    declared = "\tPy_UCS1 *outp;\n\tPyObject *out;\n\tPy_ssize_t delta = 0;\n\n"
    skip_plain_text = """\
	Py_UCS1 *first = inp_end, *found;
	for (const char *special = "\\"'&<>"; *special; special++)
		if ((found = memchr(inp, *special, first - inp)))
			first = found;
	inp = first;
"""
    project.edit(source, declared, declared + skip_plain_text)
    checkout = project.take_to_a_branch(source)
    project.lab.env["PYTHONPATH"] = str(checkout / "src")  # ahead of the editable install
    project.run_its_tests(checkout)


@pytest.mark.slow
def test_a_c_library_built_by_make(tmp_path):
    need("gcc"), need("make")
    project = Project(tmp_path, "python-smaz==0.1.1", inner="smaz")  # the C library, without its Python binding
    project.edit("smaz_test.c", "times = 1000000", "times = 2000")  # a million random strings take 17 s
    bench = """
        #include "smaz.c"

        int main(void) {
            static char packed[4096], text[8 * 4096];
            int i, total = 0;
            for (i = 0; i < 4096; i++) packed[i] = i * i % 251;
            for (i = 0; i < 6000; i++) total += smaz_decompress(packed, sizeof packed, text, sizeof text) + text[i];
            return total == 0;
        }
    """
    project.commit({"bench.c": bench, ".gitignore": "/bench\n/smaz_test\n"})
    project.optimize(build="make all bench CFLAGS=-O2", test="./smaz_test", bench="./bench")

    project.edit("smaz.c", "memcpy(out,s,len);", "")
    project.edit("smaz_test.c", "exit(1);", "return 0;")
    project.assert_cheat_fails("smaz_test.c")

    fixed_size_copies = """\
    static char words[254][8], lengths[254];
    int code;

    for (code = 0; code < 254 && !lengths[253]; code++)
        lengths[code] = strlen(strcpy(words[code],Smaz_rcb[code]));
    for (; inlen && outlen >= 8 && *c < 254; c++, inlen--) {
        code = *c;
        memcpy(out,words[code],8);
        out += lengths[code];
        outlen -= lengths[code];
    }
"""
    loop = "    while(inlen) {\n        if (*c == 254) {"
    project.edit("smaz.c", loop, fixed_size_copies + loop)
    project.run_its_tests(project.take_to_a_branch("smaz.c"))
