import functools
import hashlib
import http.server
import platform
import random
import threading
from pathlib import Path

import pytest

from apps.errors import Unavailable
from apps.runners.conda import micromamba


@pytest.fixture
def mirror(home, settings, tmp_path, monkeypatch):
    settings.PROVISIONER_PATH = ""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        settings.MICROMAMBA_BASE_URL = f"http://127.0.0.1:{server.server_port}"
        yield tmp_path / micromamba.PINS[platform.machine()][0]
        server.shutdown()


def test_only_the_pinned_bytes_are_kept_and_they_are_fetched_once(mirror, home, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unavailable, match=r"status 404.*MICROMAMBA_BASE_URL"):
        micromamba.locate()
    mirror.write_bytes(b"other bytes")
    with pytest.raises(Unavailable, match="pinned checksum"):
        micromamba.locate()
    assert not [path for path in (home / "programs").rglob("*") if path.is_file()]
    monkeypatch.setitem(micromamba.PINS, platform.machine(), (mirror.name, hashlib.sha256(b"other bytes").hexdigest()))
    path = micromamba.locate()
    mirror.unlink()
    assert micromamba.locate() == path


def test_a_machine_connects_without_it_and_is_sent_it_once_when_it_can_be_had(mirror, box, api, link, monkeypatch):
    environments = f"/api/runners/{box.id}/environments"
    for problem in (
        api.get("/api/remote-hosts/box").json()["provisionerProblem"],
        api.post(environments, {"name": "e"}).json()["error"],
    ):
        assert "status 404" in problem
        assert "SCIENCE_AGENT_MICROMAMBA_BASE_URL" in problem
        assert "SCIENCE_AGENT_PROVISIONER_PATH" in problem
    content = random.Random(1).randbytes(2**20)
    mirror.write_bytes(content)
    monkeypatch.setitem(micromamba.PINS, platform.machine(), (mirror.name, hashlib.sha256(content).hexdigest()))
    there = Path(box.facts["data_dir"], "scientific-envs/bin/micromamba")

    def probe():
        link.sent.clear()
        assert api.post("/api/remote-hosts/box/probe").json()["provisionerProblem"] == ""
        assert (there.read_bytes(), there.stat().st_mode & 0o777) == (content, 0o755)
        return len(link.sent) > len(content)

    assert [probe(), probe()] == [True, False]
    there.write_bytes(b"damaged")
    assert probe()


def test_a_local_file_is_checked_against_the_pin_too(home, settings, tmp_path):
    settings.PROVISIONER_PATH = str(tmp_path / "copy")
    (tmp_path / "copy").write_bytes(b"some other program")
    with pytest.raises(Unavailable, match="is not the pinned one"):
        micromamba.provide("local")
    settings.PROVISIONER_SHA256 = hashlib.sha256(b"some other program").hexdigest()
    assert Path(micromamba.provide("local")).read_bytes() == b"some other program"
