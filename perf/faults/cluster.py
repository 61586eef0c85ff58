"""The processes of a lab that has scaled out, each of which can be killed and started again."""

import contextlib
import os
import pwd
import shlex
import signal
import string
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg
from honcho.environ import parse_procfile

from sciencediscovery.home import BUNDLED
from tests import sample
from tests.lab import Lab
from tests.programs import need, postgres_programs
from tests.sshd import Link, free_port


class Process:
    def __init__(self, log, argv, **options):
        self.log, self.argv, self.options = log, argv, options
        self.process, self._died = None, False

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self.options
            )

    def has_died(self):
        """Ever, without being killed."""
        return self._died or self.process.poll() is not None

    def kill(self):
        """With its group, as `up` would."""
        self._died = self.has_died()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Postgres(Process):
    def kill(self):
        """Each backend has a group of its own. Their parent is stopped first, so that it makes no more."""
        self.process.send_signal(signal.SIGSTOP)
        backends = _children(self.process.pid)
        for pid in backends:
            os.kill(pid, signal.SIGKILL)
        super().kill()
        sample.eventually(lambda: not any(map(sample.is_alive, backends)))


class Cable(Link):
    start, kill = Link.mend, Link.cut

    def has_died(self):
        return False


class Cluster:
    """`parts` has all that can be killed. `folder` must be open to other accounts, since PostgreSQL runs as nobody."""

    def __init__(self, folder, sshd, copies):
        self.folder, self.sshd, self.parts = folder, sshd, {}
        self._copies, self._ports = copies, [free_port() for _ in range(copies["web"])]
        self.urls = [f"http://127.0.0.1:{port}" for port in self._ports]
        self.lab = Lab(
            folder / "lab",
            DATABASE_URL=f"postgres:///postgres?user=lab&host={folder}/postgres",
            REDIS_URL=f"unix://{folder}/redis.socket",
            SCIENCEDISCOVERY_MODEL_SLOTS="8",
            SCIENCEDISCOVERY_SANDBOX="off",  # which would keep jobs from their witness files
        )

    def start(self):
        self._start_postgres()
        redis = ["--port", "0", "--unixsocket", self.folder / "redis.socket", "--save", ""]
        self._add("redis", Process, [need("redis-server", "valkey-server"), *redis])
        self.parts["ssh"] = Cable(self.sshd.port)
        self.token = self.lab.run("token", "create", "--user", "admin")["token"]
        for kind, line in parse_procfile((BUNDLED / "Procfile").read_text()).processes.items():
            for copy in range(self._copies.get(kind, 1)):
                # Agents call the web process that has their worker's number.
                place = {"HOST": "127.0.0.1", "PORT": self._ports[copy % len(self._ports)]}
                env = self.lab.env | {"SCIENCEDISCOVERY_PUBLIC_URL": self.urls[copy % len(self.urls)]}
                _, *words = (string.Template(word).substitute(place) for word in shlex.split(line))
                self._add(f"{kind}-{copy + 1}", Process, [sys.executable, *words], env=env, cwd=self.lab.home)
        sample.eventually(lambda: all(map(_is_healthy, self.urls)), 300, pause=0.5)

    def close(self):
        for part in reversed(self.parts.values()):
            part.close() if isinstance(part, Cable) else part.kill()

    def query(self, statement):
        """Waits for the database to be back."""

        def connected():
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(self.lab.env["DATABASE_URL"], autocommit=True)

        with sample.eventually(connected, 120, pause=0.2) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _start_postgres(self):
        programs, nobody, folder = postgres_programs(), pwd.getpwnam("nobody"), self.folder / "postgres"
        folder.mkdir()
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "cwd": folder}
        settings = ["--username=lab", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", "data", *settings], check=True, stdout=subprocess.DEVNULL, **account)
        # Without fsync, which matters only when the kernel dies too.
        self._add("postgres", Postgres, [programs / "postgres", "-D", "data", "-k", folder, "-h", "", "-F"], **account)
        self.query("SELECT 1")

    def _add(self, name, kind, argv, **options):
        self.parts[name] = kind(self.folder / f"{name}.log", argv, **options)
        self.parts[name].start()


def _is_healthy(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", trust_env=False, verify=False).is_success


def _children(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * (int(path.read_text().rpartition(")")[2].split()[1]) == parent)
    return found
