import contextlib
import socket as sockets
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from celery import Celery
from kombu import Connection
from kombu.common import ignore_errors
from kombu.exceptions import OperationalError
from redis import Redis

from sciencediscovery.broker import broker_url
from tests import sample
from tests.programs import need


def test_a_worker_that_holds_a_message_survives_the_death_of_redis(monkeypatch, tmp_path):
    app = Celery(set_as_current=False)
    app.config_from_object("django.conf:settings", namespace="CELERY")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # kombu saves there what it cannot hand back
        socket = Path(folder, "socket")
        argv = [need("redis-server", "valkey-server"), "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as redis:
            try:
                sample.eventually(socket.exists)
                connection = app.connection_for_read(f"redis+socket://{socket}")
                queue = connection.SimpleQueue("default")
                queue.put("an id")
                assert queue.get(timeout=60).payload == "an id"
                connection.SimpleQueue("control", channel=connection.channel()).consumer.consume()
                with contextlib.suppress(TimeoutError):  # both channels are left waiting, as a worker's are
                    connection.drain_events(timeout=0.01)
            finally:
                redis.kill()
    # As a worker lets go of a broken connection. Any other error would end it, with all of its turns.
    with contextlib.suppress(*connection.connection_errors):
        connection.collect()
    ignore_errors(connection, connection.close)
    assert not connection.connected


@pytest.mark.parametrize(
    "start",
    [
        "import sciencediscovery.asgi",
        "startup.load(); from apps.runners.running.supervisor import run; (end := threading.Event()).set(); run(end)",
    ],
    ids=["web", "supervisor"],
)
def test_celery_is_imported_before_there_are_threads(start):
    """Halfway through this module, a check against an abstract class raises NameError, in whichever thread."""
    code = f"import sys, threading; from sciencediscovery import startup; {start}; print(*sys.modules)"
    assert "celery.utils.abstract" in subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.fixture(scope="module")
def guarded_redis():
    """With a password, on a socket, on a port, and on a TLS port whose certificate is only for `localhost`."""
    with tempfile.TemporaryDirectory() as folder, sockets.socket() as first, sockets.socket() as second:
        first.bind(("127.0.0.1", 0)), second.bind(("127.0.0.1", 0))
        known = {"port": first.getsockname()[1], "tls": second.getsockname()[1], "folder": folder}
        first.close(), second.close()
        certify = (
            "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=x -addext subjectAltName=DNS:localhost"
        )
        subprocess.run([need("openssl"), *certify.split()], cwd=folder, check=True, capture_output=True)
        options = "--bind 127.0.0.1 --port {port} --tls-port {tls} --unixsocket {folder}/socket --requirepass p@ss"
        options += " --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
        argv = [need("redis-server", "valkey-server"), *options.format(**known).split(), "--save", ""]
        with subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL) as redis:
            try:
                sample.eventually(Path(folder, "socket").exists)
                yield known
            finally:
                redis.kill()


@pytest.mark.parametrize(
    "url",
    [
        "unix://:p%40ss@{folder}/socket?db=3",
        "unix://{folder}/socket?db=3&password=p%40ss",
        "redis://:p%40ss@127.0.0.1:{port}?db=3&socket_keepalive=true",
        "redis://:p%40ss@127.0.0.1:{port}/3",
        "rediss://:p%40ss@localhost:{tls}/3?ssl_ca_certs={folder}/cert",
    ],
)
def test_celery_uses_the_same_database_as_every_other_client(guarded_redis, url):
    with Redis.from_url(url := url.format(**guarded_redis)) as redis, Connection(broker_url(urlsplit(url))) as celery:
        redis.flushall()
        celery.SimpleQueue("default").put("an id")
        assert (redis.llen("default"), list(redis.info("keyspace"))) == (1, ["db3"])


@pytest.mark.parametrize("rest", ["127.0.0.1:{tls}?ssl_ca_certs={folder}/cert", "localhost:{tls}"])
def test_celery_refuses_a_certificate_for_another_name_or_from_an_unknown_authority(guarded_redis, rest):
    url = urlsplit(f"rediss://:p%40ss@{rest}".format(**guarded_redis))
    with Connection(broker_url(url)) as celery, pytest.raises(OperationalError, match="certificate verify failed"):
        celery.ensure_connection(max_retries=0)
