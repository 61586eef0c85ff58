"""The layouts of docs/deployment.md, on loopback: its nginx configuration, and two machines."""

import contextlib
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from websockets.sync.client import connect

from apps.errors import Conflict
from apps.runners import transport
from apps.runners.machines import local_host
from apps.runners.machines.health import Unreachable
from apps.runners.remote import pool
from apps.runners.running import interactive
from tests import sample
from tests.lab import Lab, sign_in
from tests.programs import need
from tests.sshd import free_port

NGINX = Path(__file__).parents[2] / "docs" / "deployment" / "nginx.conf"


@contextlib.contextmanager
def running(port, *command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process, contextlib.ExitStack() as afterwards:
        afterwards.callback(process.terminate)

        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        sample.eventually(listens)
        yield


def test_other_machines_reach_local_through_its_supervisor_and_run_no_agent(home, settings, monkeypatch):
    settings.LOCAL_HOST, settings.LOCAL_RUNNER_URL = socket.gethostname(), f"http://127.0.0.1:{free_port()}"
    with local_host.serving():
        monkeypatch.setattr(socket, "gethostname", lambda: "second")
        assert transport.connect("local").probe()["data_dir"] == str(home / "runner")
    pool.drop("local")
    with pytest.raises(Unreachable, match="The machine local is not connected"):
        transport.connect("local").probe()
    for start in (local_host.serving().__enter__, lambda: interactive.spawn({}, lock=home, tmp=home)):
        with pytest.raises(Conflict, match="This is second"):
            start()


@pytest.mark.slow
def test_behind_the_documented_proxy(tmp_path):
    nginx, port, (key, certificate) = (
        need("nginx", "/usr/sbin/nginx"),
        free_port(),
        (tmp_path / "key", tmp_path / "crt"),
    )
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab", "-keyout", key, "-out", certificate]
    subprocess.run(
        [need("openssl"), *request, "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    url, trust = f"https://127.0.0.1:{port}", ssl.create_default_context(cafile=certificate)
    lab = Lab(tmp_path, SCIENCEDISCOVERY_PUBLIC_URL=url, SSL_CERT_FILE=str(certificate)).migrated()
    with lab.up("--socket-port", socket_port := free_port()) as server:
        site = NGINX.read_text()
        for old, new in {
            "127.0.0.1:8000": (lab.home / "address").read_text().removeprefix("http://"),
            "127.0.0.1:8001": f"127.0.0.1:{socket_port}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/lab/fullchain.pem": certificate,
            "/etc/ssl/lab/key.pem": key,
        }.items():
            assert old in site
            site = site.replace(old, str(new))
        paths = "".join(
            f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        main = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        (tmp_path / "conf").write_text(f"{main} http {{ access_log {tmp_path}/access; {paths}\n{site} }}")
        # From another address than the proxy's, which is all that the server would see without the headers.
        way = httpx.HTTPTransport(verify=trust, local_address="127.0.0.7")
        with (
            running(port, nginx, "-e", "stderr", "-c", tmp_path / "conf"),
            httpx.Client(base_url=url, transport=way, timeout=60, trust_env=False) as browser,
        ):
            assert sign_in(browser, server.sign_in_url).url.path in ("/", "/account/password")
            assert all(cookie.secure for cookie in browser.cookies.jar)
            assert browser.get("/static/app.css").status_code == 200
            cookie = {"Cookie": f"sciencediscovery_session={browser.cookies['sciencediscovery_session']}"}
            ws = f"wss://127.0.0.1:{port}/ws/overview"
            with connect(ws, ssl=trust, origin=url, additional_headers=cookie, proxy=None) as live:
                live.send("/")
                assert "Proxied" not in live.recv(60)
                browser.get("/")
                form = {"csrfmiddlewaretoken": browser.cookies["sciencediscovery_csrf"], "name": "Proxied"}
                assert browser.post("/projects/new", data=form, headers={"Origin": url}).status_code == 302
                while "Proxied" not in live.recv(60):
                    pass

            browser.cookies.clear()
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "session_list"}}
            accept = {"Accept": "application/json, text/event-stream"}
            assert not browser.post("/mcp", json=call, headers=server.headers | accept).json()["result"]["isError"]
            assert "sciencediscovery_supervisor_up 1.0" in browser.get("/metrics", headers=server.headers).text

            (tmp_path / "large").write_bytes(os.urandom(40 * 2**20))
            Lab(tmp_path, **lab.env | {"SCIENCEDISCOVERY_URL": url, "SCIENCEDISCOVERY_TOKEN": server.token}).run(
                "workspace", "push", "large"
            )
            assert [path.stat().st_size for path in lab.home.glob("workspaces/*/large")] == [40 * 2**20]

            browser.get("/sign-in")
            form = {"csrfmiddlewaretoken": browser.cookies["sciencediscovery_csrf"], "username": "a", "password": "b"}
            browser.post("/sign-in", data=form, headers={"Origin": url, "X-Forwarded-For": "192.0.2.1"})
            tried = "import json; print(json.dumps([one.address for one in SignInTry.objects.all()]))"
            assert lab.run("manage", "shell", "-v", "0", "-c", tried) == ["127.0.0.7"]
            assert lab.run("doctor")["ok"]
    assert server.sign_in_url.rpartition("/")[2] not in (tmp_path / "access").read_text()


@pytest.mark.slow
def test_work_sent_to_a_second_machine_runs_on_the_local_host(tmp_path, postgres):
    """The second machine is a namespace with a host name of its own."""
    redis, here = free_port(), socket.gethostname()
    env = {
        "DATABASE_URL": postgres(),
        "REDIS_URL": f"redis://127.0.0.1:{redis}",
        "SCIENCEDISCOVERY_PUBLIC_URL": f"http://127.0.0.1:{(port := free_port())}",
        "SCIENCEDISCOVERY_LOCAL_HOST": here,
        "SCIENCEDISCOVERY_LOCAL_RUNNER_URL": f"http://127.0.0.1:{free_port()}",
    }
    renamed = [need("unshare"), "--uts", "sh", "-c", 'hostname second && exec "$@"', "sh"]
    first, second = Lab(tmp_path, **env), Lab(tmp_path, [*renamed, sys.executable, "-m", "sciencediscovery"], **env)
    with (
        running(
            redis, need("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--port", str(redis), "--save", ""
        ),
        first.up() as main,
        second.up("--port", port) as other,
    ):
        assert json.loads((first.home / "processes-second.json").read_text()).keys() == {
            "web",
            "worker",
            "measure",
            "beat",
        }
        paused = [main.pids()[name] for name in ("worker", "measure", "beat")]
        try:
            for pid in paused:  # so that all is done by the second machine's
                os.kill(pid, signal.SIGSTOP)
            session = other.http.post("/api/default-session").json()["id"]
            command = other.http.post(
                f"/api/sessions/{session}/commands", json={"args": ["hostname"], "waitSeconds": 20}
            )
            assert command.json()["output"].strip() == here
            where = f"assert os.uname().nodename == {here!r}"
            which, solver = second.start("shared", baseline=sample.solver(10, where))
            solver.write_text(sample.solver(5, where))
            campaign = second.run("campaign", "round", *which, "--no-wait")["id"]
            # What the paused workers had been handed is found again by the reconciler.
            assert other.verdict(campaign)["assessment"]["verdict"] == "PASS"
        finally:
            for pid in paused:
                os.kill(pid, signal.SIGCONT)
        assert second.run("doctor")["ok"]
        assert second.run("clean")["kept"] == []
