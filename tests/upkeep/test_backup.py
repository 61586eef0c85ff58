"""The real commands. A backup is taken while the server runs a job, and another server then starts from it."""

import io
import json
import os
import resource
import secrets
import shutil
import stat
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import pytest
from django.db import transaction

from apps.campaigns.attempts import advance
from apps.campaigns.storage import verify
from apps.errors import Conflict, Invalid
from apps.projects.models import PrivatePath
from apps.runners import transport
from apps.runners.daemon.filesystem.files import remove
from apps.runners.models import Environment, Execution, Step
from apps.runners.running import placement
from sciencediscovery.upkeep import archive
from sciencediscovery.upkeep.reopen import reopen
from tests import sample
from tests.campaign_driver import CampaignDriver
from tests.lab import Lab
from tests.programs import need

pytestmark = pytest.mark.xdist_group("backup")
KEPT = sorted(Path(__file__).parents[1].glob("releases/*/lab.tar.gz"))[-1]
FAST = {"SCIENCEDISCOVERY_SANDBOX": "off"}


@pytest.fixture
def direct_runner(tmp_path):
    """What registers it. A lab can connect only if it can read the token that it stored."""
    token = secrets.token_hex(24)
    command = [sys.executable, "-m", "sciencediscovery", "runner", "serve", "--port", "0", "--data-dir", tmp_path / "r"]
    env = Lab(tmp_path / "runner", SCIENCE_AGENT_RUNNER_TOKEN=token).env
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            endpoint = {"host": "127.0.0.1", "port": int(process.stdout.readline().split()[6].rstrip("."))}
            yield {"name": "box", "connectionKind": "direct", "endpoint": endpoint, "token": token}
        finally:
            process.terminate()


def post(server, route, **body):
    reply = server.http.post(f"/api/{route}", json=body)
    assert reply.is_success, reply.text
    return reply.json()


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_running_lab_is_whole_after_a_restore(request, tmp_path, direct_runner, database):
    need("redis-server", "valkey-server")

    def lab(name):
        url = {"DATABASE_URL": request.getfixturevalue("postgres")()} if database == "postgresql" else {}
        return Lab(tmp_path / name, **FAST, **url)

    old, new, file, gate = lab("old"), lab('my "new" $x 实验'), tmp_path / "lab.tar.gz", tmp_path / "gate"
    witness = tmp_path / "witness"
    with old.up() as server:
        session, host = post(server, "default-session")["id"], post(server, "remote-hosts", **direct_runner)["id"]
        post(server, f"sessions/{session}/files", files=sample.files())
        (old.home / "workspaces" / session / "repo" / "solver.py").chmod(0o666)
        settings = {**sample.SETTINGS, "repo": "repo", "protocol": "protocol", "repetitions": 1, "warmups": 0}
        campaign = post(server, "campaigns", session=session, **settings)["id"]
        post(server, f"campaigns/{campaign}/rounds", files={"solver.py": sample.solver(5)})
        verdict = server.verdict(campaign)["assessment"]["verdict"]
        script = f"echo ran >>{witness}; until [ -e {gate} ]; do sleep 0.05; done"
        live = post(server, f"sessions/{session}/commands", args=["sh", "-c", script], waitSeconds=0)["id"]
        try:
            sample.eventually(witness.exists)
            assert old.run("backup", file)["database"] == database
        finally:
            gate.touch()
        post(server, "projects", name="Too late")
    old.home.rename(old.folder / "burnt")

    report = new.run("restore", file)
    assert (report["moved_from"], report["lost_executions"]) == (str(old.home), [live])
    with new.up() as again:
        assert httpx.get(f"{again.url}/api/projects", headers=server.headers, trust_env=False).json()["count"] == 1
        assert post(again, f"remote-hosts/{host}/probe")["state"] == "connected"
        assert again.http.get(f"/api/commands/{live}").json()["status"] == "lost"
        status = again.status(campaign)
        assert (status["assessment"]["verdict"], status["state"], status["warnings"]) == (verdict, "active", [])
        assert Path(status["directory"]).is_relative_to(new.home)
        sample.write(new.home / "evidence", {f"00/{'0' * 64}": "cited by nothing"})
        for path in new.home.glob("evidence/*/*"):
            os.utime(path, (0, 0))
        assert [one["name"] for one in new.run("clean")["removed"]] == ["0" * 64]
        post(again, f"campaigns/{campaign}/final", reason="Done")
        digest = again.verdict(campaign)["rootDigest"]
    assert new.run("campaign", "verify", "--directory", status["directory"], "--expect", digest)["verified"]
    assert (new.home / "workspaces" / session / "repo" / "solver.py").read_text() == sample.solver()
    assert (witness.read_text(), old.home.exists()) == ("ran\n", False)
    if database == "postgresql":
        taken = Lab(tmp_path / "third", DATABASE_URL=new.env["DATABASE_URL"])
        assert taken.run("restore", file, code=2)["code"] == "database_not_empty"


def repacked(target, *members, **changes):
    """The kept backup, with another manifest or more members."""
    with tarfile.open(KEPT) as source, tarfile.open(target, "w:gz", compresslevel=1) as tar:
        for member in source:
            content = source.extractfile(member).read() if member.isreg() else b""
            if member.name == archive.MANIFEST:
                content = json.dumps(json.loads(content) | changes).encode()
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for member in members:
            tar.addfile(member)
    return target


def test_restore_refuses_by_cause_and_leaves_nothing(tmp_path):
    lab, whole = Lab(tmp_path / "lab"), KEPT.read_bytes()
    (tmp_path / "short").write_bytes(whole[:-4])
    (tmp_path / "text").write_text("no archive")
    cases = [
        (tmp_path / "short", "backup_damaged"),
        (tmp_path / "text", "not_a_backup"),
        (repacked(tmp_path / "release", release="999.0.0"), "backup_newer"),
        (repacked(tmp_path / "schema", migrations=[["ledger", "0999_later"]]), "backup_newer"),
        (repacked(tmp_path / "engine", database="postgresql"), "other_database"),
    ]
    for file, code in cases:
        assert (lab.run("restore", file, code=2)["code"], list(lab.home.glob("*"))) == (code, [])
    keyed = Lab(tmp_path / "lab", SCIENCEDISCOVERY_SECRET_KEY="another")
    assert keyed.run("restore", KEPT, code=2)["code"] == "other_secret_key"
    (lab.home / "db.sqlite3").write_text("precious")
    assert lab.run("restore", KEPT, code=2)["code"] == "home_not_empty"
    assert [path.read_text() for path in lab.home.iterdir()] == ["precious"]


def test_no_changed_byte_and_no_way_out_of_the_folder_gets_past_unpacking(tmp_path):
    link, whole = tarfile.TarInfo("link"), KEPT.read_bytes()
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    ways_out = [["../out"], [str(tmp_path / "out")], ["link/out"]]
    files = [repacked(tmp_path / f"{n}.tgz", link, *map(tarfile.TarInfo, names)) for n, names in enumerate(ways_out)]
    for at in (40, len(whole) // 3, len(whole) - 200, len(whole) - 6):
        files.append(tmp_path / f"{at}.tgz")
        files[-1].write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
    for file in files:
        (root := file.with_suffix("")).mkdir()
        with pytest.raises(Invalid, match="is damaged"):
            archive.unpack(file, root)
    assert not (tmp_path / "out").exists()


def test_a_backup_is_private_and_overwrites_nothing_and_a_failed_one_leaves_no_file(tmp_path):
    lab, shelf = Lab(tmp_path / "lab"), tmp_path / "shelf"
    sample.write(shelf, {"earlier": "precious"})
    lab.run("restore", KEPT)
    assert lab.run("backup", shelf / "earlier", code=2)["code"] == "output_exists"
    assert lab.run("backup", lab.home / "inside", code=2)["code"] == "invalid_path"
    (lab.home / "workspaces" / "large").write_bytes(secrets.token_bytes(2**22))
    with lab.spawn(
        "backup", shelf / "new", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [2**22] * 2)
    ) as full:
        assert "File too large" in json.load(full.stdout)["error"]
    assert (full.returncode, [path.read_text() for path in shelf.iterdir()]) == (2, ["precious"])
    assert not list(lab.home.glob("tmp*"))

    lab.run("backup", shelf / "new")
    assert stat.S_IMODE((shelf / "new").stat().st_mode) == 0o600
    assert archive.manifest_of(shelf / "new", archive.Manifest).secret_key == (lab.home / "secret-key").read_text()
    with tarfile.open(shelf / "new") as made, tarfile.open(KEPT) as kept:
        assert set(made.getnames()) == {*kept.getnames(), "workspaces/large"}


def test_links_and_a_file_that_shrinks_meanwhile_leave_the_archive_whole(tmp_path, monkeypatch):
    work, manifest = tmp_path / "work", archive.manifest_of(KEPT, archive.Manifest)
    sample.write(work, {"a-log": "12345", "b": "shared"})
    (work / "c").hardlink_to(work / "b")
    (work / "d").symlink_to("/etc/hostname")
    os.mkfifo(work / "pipe")
    add = tarfile.TarFile.addfile

    def cutting_short(tar, member, file=None):
        if member.name == "work/a-log":
            os.truncate(work / "a-log", 2)
        add(tar, member, file)

    monkeypatch.setattr(tarfile.TarFile, "addfile", cutting_short)
    with archive.writing(tmp_path / "file", manifest) as writer:
        writer.add(work, "work")
    (root := tmp_path / "root").mkdir()
    archive.unpack(tmp_path / "file", root)
    log, b, c, d = sorted((root / "work").iterdir())
    assert (log.read_text(), c.read_text(), b.samefile(c)) == ("12\0\0\0", "shared", True)
    assert d.readlink() == Path("/etc/hostname")


def test_folders_nested_past_the_longest_path_are_listed_and_can_be_removed(tmp_path):
    (work := tmp_path / "work").mkdir()
    nest = "import os\nfor _ in range(2500): os.mkdir('ab'); os.chdir('ab')\nos.mkdir('locked', 0)"
    subprocess.run([sys.executable, "-c", nest], cwd=work, check=True)
    (work / "result").write_text("kept")
    with archive.writing(tmp_path / "file", archive.manifest_of(KEPT, archive.Manifest)) as writer:
        writer.add(work, "work")
    remove(str(work))
    with tarfile.open(tmp_path / "file") as tar:
        assert tar.extractfile("work/result").read() == b"kept"
    assert ([name[:10] for name in writer.unreadable], work.exists()) == (["work/ab/ab"], False)


def test_after_a_restore_elsewhere_a_round_measures_the_restored_repo(console, home, settings, tmp_path):
    old = CampaignDriver(tmp_path / "old lab" / "work", console)
    sample.write(old.folder, {"hidden/case": "1"})
    old.start(directory=None, holdout=str(old.folder / "hidden"), **sample.AS_A_TIME).edit(20)
    restored = shutil.copytree(old.folder, home / "work")
    (restored / "repo/solver.py").write_text(sample.solver(5))
    reopened(tmp_path / "old lab")
    assert (old.round().assessment.score, [*PrivatePath.objects.values_list("path", flat=True)]) == (
        5,
        [str(restored / "hidden"), str(tmp_path / "old lab")],
    )
    assert verify.verify(old.campaign.path).verified


def reopened(home):
    return reopen(archive.manifest_of(KEPT, archive.Manifest).model_copy(update={"home": str(home)}))


def test_attempts_that_the_database_never_saw_are_dropped_inside_and_named_outside(campaign_driver, home):
    outside, inside = campaign_driver.start().campaign, campaign_driver.start(directory=None).campaign
    campaign_driver.round()
    with transaction.atomic():
        for campaign_driver.id in (outside.id, inside.id):
            campaign_driver.round()
        transaction.set_rollback(True)
    assert reopened(home).attempts_to_move_aside == [str(outside.path / "rounds" / "001")]
    assert (outside.path / "rounds" / "001").exists()
    assert [path.name for path in (inside.path / "rounds").iterdir()] == ["001"]
    campaign_driver.edit(5).round()
    assert verify.verify(inside.path).verified


def test_an_attempt_that_was_being_measured_is_inconclusive_and_can_be_resumed(campaign_driver, home):
    attempt = campaign_driver.start().edit(5).submit()
    advance.advance(attempt.id)
    transport.connect("local").wait(f"{attempt.id}-001", 60)
    Execution.objects.update(state="new", steps_done=0, ending=None)  # as the backup saw it, just before it ran
    Step.objects.all().delete()
    shutil.rmtree(home / "runner")
    assert reopened(home).lost_executions == [f"{attempt.id}-001"]
    assert (campaign_driver.finish(attempt).assessment.verdict, Step.objects.count()) == ("INCONCLUSIVE", 0)
    assert campaign_driver.resume(confirm_cleanup=True).next_action == "round"


def test_an_environment_on_the_local_runner_is_said_to_be_lost(console, api, home):
    environment = Environment.objects.create(name="env", runner="local", language="python", created_by=console.user)
    environment.current = environment.revisions.create(
        number=1, action="create", asked=[], state="ready", created_by=console.user
    )
    environment.save()
    assert reopened(home).environments_to_rebuild == ["env"]
    record = api.get("/api/runners/local/environments/env").json()
    assert (record["state"], record["currentRevision"]) == ("lost", None)
    with pytest.raises(Conflict, match="no longer on the machine"):
        placement.managed_prefix("local", environment.current_id)
