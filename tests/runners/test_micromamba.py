import functools
import hashlib
import http.server
import platform
import threading

import pytest

from apps.errors import Unavailable
from apps.runners import micromamba


@pytest.fixture
def mirror(home, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        settings.MICROMAMBA_BASE_URL = f"http://127.0.0.1:{server.server_port}"
        yield tmp_path / micromamba.PINS[platform.machine()][0]
        server.shutdown()


def test_only_the_pinned_bytes_are_kept_and_they_are_fetched_once(mirror, home, monkeypatch):
    with pytest.raises(Unavailable, match=r"status 404.*MICROMAMBA_BASE_URL"):
        micromamba.locate()
    mirror.write_bytes(b"other bytes")
    with pytest.raises(Unavailable, match="pinned checksum"):
        micromamba.locate()
    assert not (home / "programs").exists()
    monkeypatch.setitem(micromamba.PINS, platform.machine(), (mirror.name, hashlib.sha256(b"other bytes").hexdigest()))
    path = micromamba.locate()
    mirror.unlink()
    assert micromamba.locate() == path
