"""Ordinary work runs in the sandbox as it does in a shell."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from apps.runners.daemon.filesystem import paths
from apps.runners.daemon.sandboxing import toolchains
from tests import sample
from tests.programs import need
from tests.sandbox.test_sight import plant, pry, seen, submit

EVERYDAY = """
import getpass, locale, multiprocessing, os, pty, socket, ssl, zoneinfo
import numpy
assert numpy.ones((9, 9)).dot(numpy.ones(9)).sum() == 81
with multiprocessing.get_context("spawn").Pool(2) as pool, multiprocessing.Manager() as manager:
    assert pool.map(abs, manager.list([-1, -2])) == [1, 2]
assert ssl.create_default_context().get_ca_certs() and socket.gethostbyname("localhost") == "127.0.0.1"
assert zoneinfo.ZoneInfo("Asia/Shanghai") and locale.setlocale(locale.LC_ALL, "") and getpass.getuser()
assert pty.openpty() and os.cpu_count() and open("/etc/resolv.conf")
print("RAN")
"""


@pytest.fixture
def run(sandboxed, fake_agents):
    return lambda *args, **more: submit(fake_agents.caller, fake_agents.session, *args, **more)


def executables(folder, files):
    sample.write(folder, files)
    for name in files:
        (folder / name).chmod(0o755)


def test_a_virtual_environment_with_numpy_and_multiprocessing(run):
    assert run("python", "-c", EVERYDAY, environment=sys.prefix).strip() == "RAN"


def test_c_with_make(run, tmp_path):
    need("make"), need("cc")
    source = '#include <math.h>\n#include <stdio.h>\nint main(int n) { printf("%g", sqrt(n * 49)); }'
    sample.write(tmp_path / "c", {"root.c": source, "Makefile": "LDLIBS = -lm\nrun: root\n\t./root"})
    assert run("make", "-s", "CFLAGS=-w", directory=str(tmp_path / "c")) == "7"


@pytest.mark.installs
def test_a_conda_environment_without_its_settings(run, tmp_path):
    prefix = tmp_path / "conda"
    create = [need("micromamba"), "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels"]
    subprocess.run([*create, "--channel", "conda-forge", "python=3.12", "numpy"], check=True)
    sample.write(tmp_path / "work", {"look.sh": pry(plant(prefix / ".condarc", prefix / "conda-meta/state"))})
    where = {"environment": str(prefix), "directory": str(tmp_path / "work")}
    assert run("python", "-c", f"{EVERYDAY}print(numpy.__file__)", **where).startswith(f"RAN\n{prefix}/")
    assert seen(run("sh", "look.sh", **where)) == set()


def test_version_managers_work_and_their_credentials_are_left_out(sandboxed, team, account_home, monkeypatch):
    """Each has the layout of the real one."""
    home, node = account_home, ".nvm/versions/node/v22.0.0"
    executables(
        home,
        {
            ".pyenv/shims/snake": f"#!/bin/sh\nexec {home}/.pyenv/libexec/pyenv",
            ".pyenv/libexec/pyenv": f"#!/bin/sh\ncat {home}/.pyenv/versions/3.12.0/lib/name",
            ".pyenv/versions/3.12.0/lib/name": "pyenv\n",
            ".cargo/bin/crab": '#!/bin/sh\ncat "${RUSTUP_HOME:-$HOME/.rustup}/toolchains/stable/name"',
            ".rustup/toolchains/stable/name": "rustup\n",
            f"{node}/lib/node_modules/pack/bin/cli": f"#!/bin/sh\ncat {home}/{node}/lib/node_modules/other/name",
            f"{node}/lib/node_modules/other/name": "nvm\n",
            f"{node}/bin/node": "",
            ".local/share/uv/tools/lint/bin/lint": f"#!{home}/.local/share/uv/tools/lint/bin/python\n",
            ".local/share/uv/tools/lint/pyvenv.cfg": "",
            ".local/share/uv/python/cpython-3.13/bin/python3": "#!/bin/sh\necho uv",
            ".local/bin/other": "",
        },
    )
    for link, target in {
        f"{node}/bin/pack": "../lib/node_modules/pack/bin/cli",
        ".local/bin/lint": "../share/uv/tools/lint/bin/lint",
        ".local/share/uv/tools/lint/bin/python": f"{home}/.local/share/uv/python/cpython-3.13/bin/python3",
    }.items():
        (home / link).symlink_to(target)
    keys = [".pyenv/versions/3.12.0/pip.conf", ".cargo/credentials.toml", f"{node}/etc/npmrc", ".nvm/.npmrc"]
    keys += [".local/share/uv/credentials/credentials.toml", ".local/share/uv/tools/lint/uv-receipt.toml"]
    folders = [home / name for name in (".pyenv/shims", ".cargo/bin", f"{node}/bin", ".local/bin", "")]
    monkeypatch.setenv("PATH", ":".join(map(str, [*folders, "/usr/bin", "/bin"])))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    assert team.shell("snake; crab; pack; lint").split() == ["pyenv", "rustup", "nvm", "uv"]
    assert seen(team.shell(pry(plant(*(home / name for name in [*keys, "notes.txt"]))))) == set()
    assert team.shell(f"touch {home}/.cargo/bin/planted || echo refused").endswith("refused\n")


def test_an_editable_package_is_shown_without_the_rest_of_its_repository(run, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = (tmp_path / "env").glob("lib/python*/site-packages")
    sample.write(tmp_path, {"repo/mine/__init__.py": "print('imported')", f"{site}/mine.pth": f"{tmp_path}/repo\n"})
    sample.write(tmp_path / "work", {"look.sh": pry(plant(tmp_path / "repo/.env", tmp_path / "env/pip.conf"))})
    where = {"environment": str(tmp_path / "env"), "directory": str(tmp_path / "work")}
    assert run("python", "-c", "import mine", **where) == "imported\n"
    assert seen(run("sh", "look.sh", **where)) == set()


@pytest.mark.parametrize("folder", ["bin", "scripts"])
def test_a_folder_on_the_path_shows_nothing_of_the_project_around_it(tmp_path, account_home, folder):
    plant(*(tmp_path / "project" / name for name in (f"{folder}/tool", "share/data", ".env")))
    assert toolchains.on_path(f"{tmp_path}/project/{folder}:relative:/") == [f"{tmp_path}/project/{folder}"]


def test_a_route_ends_at_the_real_path_and_names_each_link(tmp_path):
    plant(tmp_path / "real/inner/file")
    for link, target in {"a": "b/inner", "b": tmp_path / "real", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    for name in ("a/file", "a/../inner/./file", "b//inner/missing/deeper"):
        assert paths.route(f"{tmp_path}/{name}")[-1] == os.path.realpath(tmp_path / name)
    assert list(map(Path, paths.route(f"{tmp_path}/a/file")[:-1])) == [tmp_path / "a", tmp_path / "b"]
    assert paths.route(f"{tmp_path}/loop")[-1] == f"{tmp_path}/loop"
