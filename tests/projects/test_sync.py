"""Pushing, pulling and deleting a workspace, on a real SSH machine."""

import hashlib
import json
import operator
import os
import random
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync

from apps.projects import organise, selection
from apps.projects.models import Sync
from apps.projects.storage import locations, sync
from apps.runners.daemon.filesystem import transfer
from tests import sample

counts = operator.itemgetter("files", "unchanged")


@pytest.fixture
def session(console):
    return organise.default_session(console)


@pytest.fixture
def move(api, session, box):
    def move(direction, *paths, **more):
        given = {"runner": "box", "paths": paths or ["."], **more}
        return api.post(f"/api/sessions/{session.id}/{direction}", given).json()

    move.here, move.there = session.workspace, Path(locations.root(session, box.id))
    return move


def test_only_what_changed_is_sent_and_nothing_is_overwritten_unless_told(move, link):
    big = random.Random(1).randbytes(2**20)
    sample.write(move.here, {"run.sh": "echo 1", "data/a b.txt": "a"})
    (move.here / "data/big").write_bytes(big), (move.here / "run.sh").chmod(0o755)
    (move.here / "secret").symlink_to("/etc/hostname")
    first = move("push")
    assert [first[key] for key in ("state", "files", "sentBytes", "skipped")] == ["succeeded", 3, 2**20 + 7, ["secret"]]
    assert ((move.there / "data/big").read_bytes(), os.access(move.there / "run.sh", os.X_OK)) == (big, True)

    link.sent.clear()
    sample.write(move.here, {"run.sh": "echo 2", "new": "n"})
    refused = move("push")
    assert (refused["code"], refused["details"]["paths"]) == ("files_differ", ["run.sh"])
    assert not (move.there / "new").exists()
    assert counts(move("push", overwrite=True)) == (2, 2)
    assert len(link.sent) < 20_000

    sample.write(move.there, {"out/result.csv": "1,2", "run.sh": "edited there"})
    assert move("pull")["code"] == "files_differ"
    assert (move("pull", "out")["files"], (move.here / "out/result.csv").read_text()) == (1, "1,2")
    assert (move.here / "run.sh").read_text() == "echo 2"
    assert move("pull", "nothing")["error"] == "There is no nothing on box."


def test_a_cut_link_leaves_no_half_file_and_the_next_push_carries_on(move, link, api, monkeypatch):
    sample.write(move.here, {"a": "first", "b": "b" * 2**24})
    really_send = transfer.send

    def cut_midway(root, files):
        def chunks(parcel):
            for number, chunk in enumerate(parcel.chunks):
                if number == 5:
                    sample.eventually((move.there / "a").exists)
                    link.cut()
                yield chunk

        return (parcel := really_send(root, files))._replace(chunks=chunks(parcel))

    with monkeypatch.context() as patch:
        patch.setattr(transfer, "send", cut_midway)
        assert move("push")["code"] == "runner_unavailable"
    sample.eventually(lambda: [path.name for path in move.there.iterdir()] == ["a"])
    link.mend(), api.post("/api/remote-hosts/box/probe")
    assert counts(move("push")) == (1, 1)


def test_a_changed_mode_is_sent_and_a_file_made_meanwhile_is_kept(move, monkeypatch):
    sample.write(move.here, {"run.sh": "echo"})
    move("push"), (move.here / "run.sh").chmod(0o755)
    (litter := move.there / f"{transfer.DRAFT}old").touch(), os.utime(litter, (0, 0))
    assert (move("push")["files"], os.access(move.there / "run.sh", os.X_OK), litter.exists()) == (1, True, False)

    sample.write(move.here, {"result": "ours"})
    really_send = transfer.send
    monkeypatch.setattr(transfer, "send", lambda *a: sample.write(move.there, {"result": "a job's"}) or really_send(*a))
    assert (move("push")["code"], (move.there / "result").read_text()) == ("files_changed", "a job's")


def test_the_scan_hands_on_a_transfer_whose_worker_died(move, session, box, console, monkeypatch):
    sample.write(move.here, {"a": "a"})
    session.syncs.create(runner=box.id, direction="push", paths=["."], overwrite=False, created_by=console.user)
    monkeypatch.setattr(sync.queue, "enqueue", lambda task, row: sync.carry_out(row))
    sync.scan()
    assert (Sync.objects.get().state, (move.there / "a").read_text()) == ("succeeded", "a")


def test_paths_are_confined_on_both_sides(move, session, console, person, api_of, tmp_path):
    organise.set_role(console, session.project, (editor := person("bo")).user, "editor")
    sample.write(tmp_path, {"granted/a": "a", "other/b": "b"})
    organise.grant_root(console, session.project, str(tmp_path / "granted"))

    def code(direction, path):
        given = {"runner": "box", "paths": [str(path)]}
        return api_of(editor).post(f"/api/sessions/{session.id}/{direction}", given).json().get("code")

    assert [code("push", path) for path in ("..", tmp_path / "other", tmp_path / "granted")] == [
        "path_not_allowed"
    ] * 2 + [None]
    assert (move.there / f".outside{tmp_path}/granted/a").read_text() == "a"
    assert (move("pull")["files"], code("pull", ".outside")) == (0, "invalid_path")
    (move.there / "keys").symlink_to("../../program")
    assert (code("pull", "keys"), code("pull", "keys/x")) == (None, "sync_failed")
    assert not (move.here / "keys").exists()


def test_the_workspaces_view_and_deleting_one(move, api, session, box, console):
    sample.write(move.here, {"kept": "k", "tasks/t/subtasks/s/note": "n"})
    move("push")
    other = api.post(f"/api/projects/{session.project_id}/sessions", {"title": "Unused"}).json()
    (sibling := move.there.parent / "ses_other").mkdir()
    command = api.post(
        f"/api/sessions/{session.id}/commands", {"args": ["sleep", "60"], "runner": "box", "waitSeconds": 0}
    ).json()
    selection.select(console, session, []), organise.set_archived(console, session, True)
    route = f"/api/runners/{box.id}/workspaces"
    unused, used = api.get(route).json()["results"]
    assert (unused["sessionId"], unused["selected"], Path(unused["path"]).exists()) == (other["id"], True, False)
    assert (used["archived"], used["selected"], used["path"], len(used["syncs"])) == (True, False, str(move.there), 1)

    assert api.delete(f"{route}/{session.id}").json()["code"] == "confirmation_required"
    assert api.delete(f"{route}/{session.id}?confirm=true").json()["code"] == "workspace_busy"
    assert api.delete(f"/api/runners/local/workspaces/{session.id}?confirm=true").json()["code"] == "workspace_is_local"
    assert api.post(f"/api/commands/{command['id']}/cancel").json()["status"] == "cancelled"
    assert api.delete(f"{route}/{session.id}?confirm=true").status_code == 204
    assert [path.exists() for path in (move.there, sibling, move.here / "kept")] == [False, True, True]
    after = api.get(route).json()["results"][1]
    assert (after["deletedAt"] is not None, after["syncs"]) == (True, used["syncs"])


def test_an_upload_is_checked_and_a_download_is_an_attachment(api, session):
    route = f"/api/sessions/{session.id}/workspace"

    def upload(name, content, claimed=None):
        entry = [hashlib.sha256(claimed or content).hexdigest(), 0o644, len(claimed or content)]
        body = json.dumps({"files": {name: entry}}).encode() + b"\n" + content
        return api.post(f"{route}/upload", body, content_type="application/octet-stream").json().get("code")

    async def read(response):
        return b"".join([chunk async for chunk in response])

    assert upload("a/<b>.html", b"\0\xff") is None
    assert [upload("../x", b"x"), upload("x", b"x", b"y"), upload("x", b"x", b"longer")] == [
        "invalid_path",
        "files_changed",
        "invalid_path",
    ]
    assert list(api.get(route).json()["files"]) == ["a/<b>.html"]
    download = api.get(f"{route}/download", {"path": "a/<b>.html"})
    assert (async_to_sync(read)(download), download["Content-Disposition"]) == (
        b"\0\xff",
        'attachment; filename="<b>.html"',
    )
    (session.workspace / "link").symlink_to("/etc/hostname")
    assert [api.get(f"{route}/download", {"path": path}).status_code for path in ("link", "a", "no")] == [400, 400, 404]
