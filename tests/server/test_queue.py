import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from celery import Celery
from kombu.common import ignore_errors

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
        "startup.load(); from apps.runners import supervise; (stop := threading.Event()).set(); supervise.run(stop)",
    ],
    ids=["web", "supervisor"],
)
def test_celery_is_imported_before_there_are_threads(start):
    """Halfway through this module, a check against an abstract class raises NameError, in whichever thread."""
    code = f"import sys, threading; from sciencediscovery import startup; {start}; print(*sys.modules)"
    assert "celery.utils.abstract" in subprocess.check_output([sys.executable, "-c", code], text=True).split()
