"""A real OpenSSH server on loopback, and a link to it that can be cut.

Its ordinary accounts exist only in a mount namespace of its own, so nothing is added to this machine.
"""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests import sample
from tests.programs import need

PASSWORD = "correct horse"
SHELLS = {"ada": "bash", "tess": "tcsh", "finn": "fish", "nola": "nologin"}
FIRST_UID = 61_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def keygen(path, kind="ed25519", *options, passphrase=""):
    for old in (path, Path(f"{path}.pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path, *options], check=True)
    return path.read_text()


def fingerprint(path):
    return subprocess.check_output(["ssh-keygen", "-lf", path], text=True).split()[1]


class Machine:
    """Every account takes PASSWORD and `key`, and has a login script that prints."""

    def __init__(self, folder):
        self.folder, self.servers = folder, []
        folder.chmod(0o755)
        self.key = keygen(folder / "client")
        subprocess.run(["cp", "-a", "/etc", folder / "etc"], check=True)
        crypted = subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True).strip()
        for uid, (name, shell) in enumerate(SHELLS.items(), FIRST_UID):
            program = need(shell, f"/usr/sbin/{shell}")
            lines = {"passwd": f"x:{uid}:{uid}::{self.home(name)}:{program}", "group": f"x:{uid}:"}
            for file, line in {**lines, "shadow": f"{crypted}:20000:0:99999:7:::"}.items():
                with (folder / "etc" / file).open("a") as table:
                    table.write(f"{name}:{line}\n")
            greetings = dict.fromkeys((".bashrc", ".tcshrc", ".config/fish/config.fish"), "echo Welcome to the lab\n")
            self.write(name, {**greetings, ".ssh/authorized_keys": (folder / "client.pub").read_text()})

    def home(self, account="ada"):
        return self.folder / "home" / account

    def write(self, account, files, mode=0o644):
        sample.write(self.home(account), files)
        for name in files:
            (self.home(account) / name).chmod(mode)
        uid = FIRST_UID + list(SHELLS).index(account)
        for name in files:
            for path in (Path(name), *Path(name).parents):
                os.chown(self.home(account) / path, uid, uid)

    def python_with(self, name, **variables):
        """An interpreter for the Runner that lives in another environment, as do all that it starts."""
        exports = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())
        self.write("ada", {name: f'#!/bin/bash\n{exports}exec -a "$0" /usr/bin/python3 "$@"\n'}, 0o755)
        return str(self.home() / name)

    def serve(self, *options):
        self.servers.append(Sshd(self, options))
        return self.servers[-1]


class Sshd:
    def __init__(self, machine, options):
        self.machine, self.options, self.port = machine, options, free_port()
        self.host_key, self.log = (machine.folder / f"{self.port}.{end}" for end in ("key", "log"))
        keygen(self.host_key)
        self.process = None
        self.restart()

    @property
    def fingerprint(self):
        return fingerprint(self.host_key)

    def restart(self, *more):
        self.stop()
        certificates = f"SSL_CERT_FILE={os.environ.get('SSL_CERT_FILE', '/etc/ssl/certs/ca-certificates.crt')}"
        fixed = ["UsePAM no", "PidFile none", "LogLevel VERBOSE", "StrictModes no", f"SetEnv {certificates}"]
        lines = [*self.options, *more, f"ListenAddress 127.0.0.1:{self.port}", f"HostKey {self.host_key}", *fixed]
        (config := self.machine.folder / f"{self.port}.conf").write_text("\n".join(lines))
        script = 'mount --bind "$1" /etc && mount -t tmpfs none /run && mkdir /run/sshd && shift && exec "$@"'
        sshd = [need("sshd", "/usr/sbin/sshd"), "-D", "-f", config, "-E", self.log]
        self.log.write_text("")
        self.process = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script, "sh", self.machine.folder / "etc", *sshd]
        )
        sample.eventually(lambda: "Server listening" in self.log.read_text(), 20)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def arguments(self, name="box", port=None, **changes):
        """For POST /api/remote-hosts. None leaves one out."""
        given = {
            "name": name,
            "connectionKind": "ssh",
            "endpoint": {"host": "127.0.0.1", "port": port or self.port},
            "username": "ada",
            "privateKey": self.machine.key,
            "hostKeyFingerprint": self.fingerprint,
            **changes,
        }
        return {key: value for key, value in given.items() if value is not None}


class Link:
    """Relays a port, and keeps what went to it."""

    def __init__(self, target):
        self.target, self.sent, self.connections = target, bytearray(), 0
        self._open, self._up, self._silent = [], True, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._up = False
        while self._open:
            with contextlib.suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def fall_silent(self):
        """As a pulled cable does: nothing is closed."""
        self._silent = True

    def mend(self):
        self.cut()
        self._up, self._silent = True, False

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self._up:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self.target))
                self._open += [near, far]
                self.connections += 1
                for ends in ((near, far, self.sent), (far, near, None)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, kept):
        with contextlib.suppress(OSError):
            while chunk := source.recv(2**16):
                if kept is not None:
                    kept += chunk
                if not self._silent:
                    target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def a_machine():
    folder = Path(tempfile.mkdtemp(prefix="sciencediscovery-sshd-", dir="/var/tmp"))  # a sandbox hides /tmp
    made = Machine(folder)
    try:
        yield made
    finally:
        for server in made.servers:
            server.stop()
        for claim in folder.glob("home/*/.local/share/*/*/executions/*/claimed"):
            (claim.parent / "cancel").touch()  # what a failed test has left running
            with contextlib.suppress(AssertionError):
                sample.eventually((claim.parent / "exit.json").exists, 2)
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def machine():
    need("sshd", "/usr/sbin/sshd")
    if os.geteuid():
        pytest.skip("only root can give an SSH server accounts of its own")
    with a_machine() as made:
        yield made


@pytest.fixture(scope="session")
def sshd(machine):
    """It forwards nothing, which must make no difference."""
    return machine.serve("AllowTcpForwarding no", "AllowStreamLocalForwarding no", "MaxSessions 1")


@pytest.fixture
def link(sshd):
    with contextlib.closing(Link(sshd.port)) as relay:
        yield relay
