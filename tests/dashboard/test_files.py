"""A Session's files in the pages: uploads, previews, the editor and clones."""

import os
import subprocess

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.experiments import commands
from apps.projects import organise
from apps.runners.models import Execution
from apps.web import previews
from tests import sample
from tests.dashboard.reading import bundle, fields, link, words
from tests.programs import need
from tests.repository import Repository
from tests.sshd import free_port

SCRIPT = b"<script>alert(1)</script>"


@pytest.fixture
def session(console):
    (session := organise.default_session(console)).workspace.mkdir(parents=True)
    return session


@pytest.fixture
def files(session):
    return f"/sessions/{session.id}/files"


def test_a_folder_is_uploaded_whole_and_overwrites_only_when_asked(signed_in, session, files):
    def upload(contents, **more):
        return words(signed_in.post(f"{files}/upload", bundle(contents) | {"folder": "in", **more}, follow=True))

    first = {"a/run.sh": b"#!/bin/sh\n", "a/empty": b"", "a/b/ü.bin": os.urandom(200_000)}
    assert "3 files were uploaded" in upload(first)
    assert {path: (session.workspace / "in" / path).read_bytes() for path in first} == first
    assert [os.access(session.workspace / "in" / path, os.X_OK) for path in first] == [True, False, False]
    second = first | {"a/empty": b"full", "new": b"n"}
    assert "in/a/empty) differ" in upload(second)
    assert not (session.workspace / "in/new").exists()
    assert "2 files were uploaded. 2 had not changed" in upload(second, overwrite="on")
    assert {path: (session.workspace / "in" / path).read_bytes() for path in second} == second
    signed_in.post(f"{files}/upload", {"files": SimpleUploadedFile("plain.txt", b"no script")})
    assert (session.workspace / "plain.txt").read_text() == "no script"


def test_a_bad_upload_is_explained_and_writes_nothing(signed_in, session, files, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (session.workspace / "link").symlink_to(outside)
    monkeypatch.setattr("apps.projects.files.bundles.MAX_BYTES", 10)
    for sent, said in [
        (bundle({"ok": b"1", "../up": b"1"}), "must be a relative path"),
        (bundle({"a": b"1"}) | {"folder": str(outside)}, "must be a relative path"),
        (bundle({"link/a": b"1"}), "in their way"),
        (bundle({"a": b"1"}) | {"manifest": '[["a", 2]]'}, "changed while"),
        (bundle({"a": b"1"}) | {"manifest": "{"}, "cannot be read"),
        (bundle({"a": b"x" * 11}), "10,000 files and 1 GiB"),
        ({}, "Choose files"),
    ]:
        reply = signed_in.post(f"{files}/upload", sent, follow=True)
        assert said in " ".join(map(str, reply.context["messages"]))
    assert ([path.name for path in session.workspace.iterdir()], list(outside.iterdir())) == (["link"], [])


def test_previews_show_content_and_never_serve_it_as_a_page(signed_in, session, files, tmp_path):
    def preview(name, content):
        (session.workspace / name).write_bytes(content)
        return signed_in.get(link(signed_in.get(files), name))

    for name in ("a.html", "a.svg", "a.csv", "a.json", "a.png"):
        page = preview(name, SCRIPT)
        assert SCRIPT not in page.content
        download = signed_in.get(link(page, "Download"))
        assert (download["Content-Type"], b"".join(download)) == ("application/octet-stream", SCRIPT)
        assert download["Content-Disposition"].startswith("attachment")
    assert '<img class="preview" src="data:image/svg+xml;base64,' in preview("a.svg", b"<svg/>").text
    assert "<td>1,5</td><td>2</td>" in preview("a.csv", b'x,y\n"1,5",2\n').text
    assert "at most 200 rows" in words(preview("a.csv", b"x\n" * 300))
    assert "\n  &quot;a&quot;: 1\n" in preview("a.json", b'{"a":1}').text
    assert "first 256 KiB" in words(preview("a.log", b"line\n" * 300_000))
    assert "not text" in words(preview("a.bin", b"\0"))
    (tmp_path / "secret").write_text("not theirs")
    (session.workspace / "link").symlink_to(tmp_path / "secret")
    for page in ("view", "download", "edit"):
        for path in ("link", "../../../secret", str(tmp_path / "secret")):
            assert signed_in.get(f"{files}/{page}", {"path": path}).status_code == 400


def test_the_editor_keeps_line_ends_and_refuses_to_overwrite_a_newer_file(signed_in, session, files):
    (file := session.workspace / "a.sh").write_bytes(b"\none\n")
    file.chmod(0o755)
    form = fields(signed_in.get(url := f"{files}/edit?path=a.sh"))
    signed_in.post(url, form | {"text": form["text"] + "two\r\n"})
    assert (file.read_bytes(), os.access(file, os.X_OK)) == (b"\none\ntwo\n", True)

    refused = signed_in.post(url, form | {"text": "mine\r\n"})
    assert (refused.status_code, fields(refused)["text"]) == (409, "mine\r\n")
    assert "Not saved. a.sh has changed" in words(refused)
    assert signed_in.post(url, fields(refused)).status_code == 409
    assert file.read_bytes() == b"\none\ntwo\n"
    signed_in.post(url, fields(refused) | {"replace": refused.context["refusal"].details["version"]})
    assert file.read_bytes() == b"mine\n"

    assert "exists already" in words(signed_in.post(f"{files}/edit", {"name": "a.sh", "text": "other"}))
    file.write_bytes(b"a\r\n")
    signed_in.post(url, fields(signed_in.get(url)) | {"text": "b\r\n"})
    assert file.read_bytes() == b"b\r\n"
    file.write_bytes(b"latin \xe9")
    assert "Only UTF-8" in words(signed_in.get(url))


def test_a_machines_workspace_is_browsed_like_the_servers(signed_in, api, session, files, box):
    there = f"{files}?runner={box.id}"
    assert "Nothing is here" in words(signed_in.get(there))
    sample.write(session.workspace, {"out/deep/a.txt": "far away"})
    api.post(f"/api/sessions/{session.id}/push", {"runner": box.id})
    (session.workspace / "out/deep/a.txt").write_text("near")
    assert "deep/" in words(signed_in.get(f"{there}&folder=out"))
    page = signed_in.get(link(signed_in.get(f"{there}&folder=out/deep"), "a.txt"))
    assert ("far away" in words(page), "Edit" in words(page)) == (True, False)
    assert b"".join(signed_in.get(link(page, "Download"))) == b"far away"


@pytest.mark.parametrize(
    "url", ["file:///srv/a", "/srv/a", "ssh://h/a", "ext::sh -c id", "--upload-pack=id", "https://me:key@h/a"]
)
def test_only_public_https_and_git_urls_are_cloned(signed_in, files, url):
    page = signed_in.post(f"{files}/clone", {"url": url}, follow=True)
    assert "URL: must" in words(page)
    assert not Execution.objects.exists()


def test_a_clone_is_a_sandboxed_job_of_the_project(signed_in, sandboxed, session, files, tmp_path):
    def clone(name, **more):
        signed_in.post(f"{files}/clone", {"url": f"git://127.0.0.1:{port}/{name}", **more})
        job = Execution.objects.latest("created_at")
        sample.eventually(lambda: commands.wait_briefly(job, 1).state not in Execution.LIVE)
        return job

    sample.write(tmp_path / "served/tool", {"a.py": "print(1)"})
    Repository(tmp_path / "served/tool").commit()
    options = [f"--port={(port := free_port())}", "--listen=127.0.0.1", f"--base-path={tmp_path}/served"]
    programs = subprocess.check_output([need("git"), "--exec-path"], text=True).strip()
    argv = [f"{programs}/git-daemon", *options, "--export-all", "--verbose"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as daemon:
        try:
            assert b"Ready" in daemon.stderr.readline()
            job = clone("tool", folder="code")
            clone("$(id);missing")
        finally:
            daemon.terminate()
    assert (session.workspace / "code/tool/a.py").read_text() == "print(1)"
    assert (job.stream, bool(job.block["sandbox"])) == (session.project_id, True)
    assert "not exported: /$(id);missing" in words(signed_in.get(files))
    again = {"url": "git://127.0.0.1:1/tool.git", "folder": "code"}
    assert "has code/tool already" in words(signed_in.post(f"{files}/clone", again, follow=True))


def test_a_table_that_was_saved_with_semicolons_has_its_columns():
    content = "\ufeffLosses\r\nstep;loss\r\n1;0,5\r\n".encode()
    assert previews.of("a.CSV", len(content), content).rows == [["Losses"], ["step", "loss"], ["1", "0,5"]]
