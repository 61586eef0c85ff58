"""Managed environments, built by the real micromamba on a real SSH machine."""

import hashlib
import platform
import subprocess
from pathlib import Path

import pytest

from apps.projects import organise
from apps.runners.arguments import PackageChange
from apps.runners.conda import micromamba, revisions
from apps.runners.models import Execution, Revision
from tests import sample
from tests.programs import need


@pytest.fixture
def envs(api, console, box):
    class Envs:
        def __call__(self, path="", runner="box", **body):
            """Make a change, and wait for its revision."""
            route = f"/api/runners/{runner}/environments"
            reply = api.post(route + path, body).json()
            if "code" in reply:
                return reply
            revision = Revision.objects.get(pk=reply["latestRevision"]["id"])
            sample.eventually(lambda: revisions.wait_briefly(revision, 20).state != "building", 900)
            return api.get(f"{route}/{reply['id']}/revisions/{revision.number}").json()

        def run(self, *args, environment="e", runner="box", **more):
            given = {"args": args, "runner": runner, "environment": environment, **more}
            return api.post(f"/api/sessions/{organise.default_session(console).id}/commands", given).json()

    return Envs()


def versions(revision):
    assert revision["state"] == "ready", revision["problem"]
    return {package["name"]: package["version"] for package in revision["packages"]}


def test_each_change_is_a_revision_and_an_execution_records_the_one_that_it_used(sandboxed, conda, envs, api):
    first = envs(name="e", packages="greet = 1.0")
    assert versions(first) == {"greet": "1.0", "pip": "25.0", "python": "3.12.1"}
    assert first["packages"][0]["source"].startswith(f"{conda}/noarch/greet-1.0-0.tar.bz2#")
    running = envs.run("sh", "-c", "until [ -e go ]; do sleep 0.05; done; greet", waitSeconds=0)

    second = envs("/e/install", packages=["greet=2"])
    assert versions(second) == {"greet": "2.0", "helper": "1.0", "pip": "25.0", "python": "3.12.1"}
    assert [envs.run("greet")[key] for key in ("output", "revisionId")] == ["hello 2\n", second["id"]]
    assert "what needs it: greet" in envs("/e/uninstall", packages=["helper"])["problem"]
    assert "greet" not in versions(third := envs("/e/uninstall", packages=["Greet"]))
    assert api.delete("/api/runners/box/environments/e").json()["code"] == "environment_in_use"
    envs.run("touch", "go")
    ran = api.get(f"/api/commands/{running['id']}?waitSeconds=20").json()
    assert (ran["output"], ran["revisionId"]) == ("hello 1\n", first["id"])
    assert "Read-only" in envs.run("sh", "-c", "touch $CONDA_PREFIX/bin/planted")["output"]

    failed = envs("/e/install", packages=["no-such-package"])
    assert (failed["state"], "no-such-package" in failed["problem"]) == ("failed", True)
    assert api.get("/api/runners/box/environments/e").json()["currentRevision"]["id"] == third["id"]
    assert [Path(revision["prefix"]).exists() for revision in (first, second, third, failed)] == [
        False,
        True,
        True,
        False,
    ]
    assert envs.run("true", environment=first["id"])["code"] == "revision_removed"

    assert api.delete("/api/runners/box/environments/e").status_code == 204
    assert [path.name for path in Path(third["prefix"]).parents[3].glob("*/*")] == ["micromamba"]
    assert (envs.run("true")["code"], Execution.objects.get(pk=ran["id"]).revision.packages[0]["version"]) == (
        "environment_not_found",
        "1.0",
    )


def test_pip_can_write_only_the_revision_that_it_builds(sandboxed, conda, envs, box):
    envs(name="other")
    built = envs(name="e", packages=["anything"], manager="pip")
    assert list(Path(box.facts["data_dir"]).rglob("planted")) == [Path(built["prefix"], "planted")]
    assert Path(built["prefix"], "bin/python").stat().st_nlink == 1


@pytest.mark.slow
def test_pip_and_conda_in_one_real_environment(sandboxed, envs, settings, provisioner):
    for name, value in provisioner.items():
        setattr(settings, name, value)
    versions(envs(name="e", version="3.12", packages=["setuptools"]))
    versions(envs("/e/install", packages=["idna==3.4", "more_itertools==10.8.0"], manager="pip"))
    after = versions(envs("/e/install", packages=["idna>=3.10"]))
    assert (after["more-itertools"], after["idna"] != "3.4") == ("10.8.0", True)
    assert (
        envs.run("python", "-c", "import idna, more_itertools; print(idna.__version__)")["output"]
        == after["idna"] + "\n"
    )
    assert "python" in envs("/e/uninstall", packages=["tk"])["problem"]


def test_one_name_on_two_runners_is_two_environments(conda, envs):
    assert "greet" in versions(envs(runner="local", name="e", packages=["greet"]))
    assert versions(envs(name="e", language="R", packages=["Data.table"])) == {
        "r-base": "4.4.1",
        "r-data.table": "1.16",
    }
    assert [envs.run("greet", runner=runner)["exitCode"] for runner in ("local", "box")] == [0, 127]


def test_what_cannot_be_done_is_refused_and_leaves_no_revision(conda, envs, api, api_of, person):
    assert envs(name="e", version="9.9")["state"] == "failed"
    assert envs.run("true")["code"] == "environment_not_ready"
    assert envs(name="e")["number"] == 2
    for path, body, code in [
        ("", {"name": "E"}, "name_taken"),
        ("", {"name": "r", "language": "r", "packages": ["x"], "manager": "pip"}, "invalid_arguments"),
        ("/e/install", {"packages": ["--prefix=/"]}, "invalid_arguments"),
        ("/e/install", {"packages": ["https://example.org/x.whl"], "manager": "pip"}, "invalid_arguments"),
        ("/e/uninstall", {"packages": ["greet"]}, "package_not_installed"),
        ("/e/uninstall", {"packages": ["python"]}, "package_needed"),
    ]:
        assert envs(path, **body)["code"] == code, body
    assert api_of(person("bo")).delete("/api/runners/box/environments/e").status_code == 403
    assert "no user name" in api.put("/api/package-sources", {"pipIndexUrl": "https://a:b@example.org"}).json()["error"]
    assert Revision.objects.count() == 2


def test_an_existing_prefix_can_be_named_but_not_the_runners_own_files(sandboxed, envs, machine, box):
    machine.write("ada", {"venv/bin/tool": "#!/bin/sh\necho mine"}, 0o755)
    assert envs.run("tool", environment="~/venv")["output"] == "mine\n"
    named = ("/nowhere", "~/.ssh", box.facts["data_dir"], "../ses_other")
    assert [envs.run("true", environment=path)["code"] for path in named] == [
        *["invalid_environment"] * 2,
        *["path_not_allowed"] * 2,
    ]


@pytest.mark.parametrize(
    "typed", ["numpy scipy>=1.1,<2 a[b,c]", " numpy, scipy >= 1.1,<2\r\n\r\n'a[b,c]' ", "numpy,scipy>=1.1,<2,a[b,c]"]
)
def test_packages_as_people_type_them(typed):
    assert PackageChange.parse({"packages": typed}).packages == ["numpy", "scipy>=1.1,<2", "a[b,c]"]


@pytest.mark.slow
def test_a_real_r_environment_from_the_true_pin_runs_a_script(sandboxed, envs, settings, tmp_path):
    fetch = [need("micromamba"), "create", "--yes", "--override-channels", "-c", "conda-forge", "-r", tmp_path / "root"]
    subprocess.run([*fetch, "--prefix", tmp_path / "copy", "--no-deps", "micromamba=2.8.1=0"], check=True)
    pin = micromamba.PINS[platform.machine()][1]
    copies = (tmp_path / "root").glob("pkgs/**/bin/micromamba")
    settings.PROVISIONER_PATH = next(
        str(path) for path in copies if hashlib.sha256(path.read_bytes()).hexdigest() == pin
    )
    assert "r-jsonlite" in versions(envs(name="e", language="r", packages=["jsonlite"]))
    assert "r-magrittr" in versions(envs("/e/install", packages=["magrittr"]))
    script = "library(magrittr); c(1, 2, 6) %>% mean %>% jsonlite::toJSON() %>% cat"
    assert envs.run("Rscript", "-e", script)["output"] == "[3]"
