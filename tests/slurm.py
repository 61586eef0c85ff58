"""A real one-node Slurm on loopback. It knows the accounts of the tests' SSH machine, and needs root."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess

import pytest

from tests import isolation, sample
from tests.programs import need
from tests.sshd import free_port

CONFIG = """\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=4
KillWait=2
ReturnToService=2
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES State=UP
"""
ACCOUNTING = """\
AuthInfo=socket={folder}/munge.sock
DbdHost=localhost
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={port}
StorageUser=root
"""


class Slurm:
    def __init__(self, folder, etc="/etc"):
        self.folder, self.etc, self.daemons = folder, etc, {}
        folder.mkdir(mode=0o755)
        self.config = folder / "slurm.conf"
        self.config.write_text(CONFIG.format(folder=folder, ports=[free_port(), free_port()]))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        self.env = {"PATH": "/usr/bin:/usr/sbin:/bin", "SLURM_CONF": str(self.config)}

    def start_munge(self):
        self.run("mungekey", "--create", f"--keyfile={self.folder}/munge.key")
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.daemon("munged", "--foreground", "--force", f"--socket={self.folder}/munge.sock", *files)
        sample.eventually((self.folder / "munge.sock").exists)

    def start_accounting(self):
        """slurmdbd listens on every address, so this is only for an isolated process."""
        isolation.require()
        database, port = [f"--datadir={self.folder}/db", "--user=root"], free_port()
        self.run("mariadb-install-db", "--no-defaults", "--auth-root-authentication-method=normal", *database)
        self.daemon("mariadbd", "--no-defaults", f"--port={port}", f"--socket={self.folder}/db.sock", *database)
        sample.eventually((self.folder / "db.sock").exists)
        (config := self.folder / "slurmdbd.conf").write_text(ACCOUNTING.format(folder=self.folder, port=port))
        config.chmod(0o600)
        with self.config.open("a") as more:
            more.write(
                f"AccountingStorageType=accounting_storage/slurmdbd\nAccountingStoragePass={self.folder}/munge.sock\n"
            )
        self.daemon("slurmdbd", "-D")
        sample.eventually(lambda: "started" in (self.folder / "slurmdbd.log").read_text())

    def start(self, *options):
        self.daemon("slurmctld", "-D", *options)
        self.daemon("slurmd", "-D", "-N", "localhost", *options)
        sample.eventually(lambda: self.run("sinfo", "-h", "-o", "%T", check=False) == "idle", 60)

    def forget(self):
        """A cold start: no job is known, and ids begin again."""
        self.run("scancel", "--partition=main")
        sample.eventually(lambda: not self.run("squeue", "-h"))
        self.stop("slurmd", "slurmctld")
        shutil.rmtree(self.folder / "state")
        self.start("-c")

    @contextlib.contextmanager
    def paused(self):
        os.kill(self.daemons["slurmctld"].pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.daemons["slurmctld"].pid, signal.SIGCONT)

    def run(self, *argv, check=True):
        return subprocess.run(
            argv, env=self.env, cwd=self.folder, capture_output=True, text=True, check=check
        ).stdout.strip()

    def daemon(self, *argv):
        script = 'mount --bind "$1" /etc && shift && exec "$@"'
        with (self.folder / f"{argv[0]}.log").open("a") as log:
            command = ["unshare", "--mount", "sh", "-c", script, "sh", self.etc, *argv]
            self.daemons[argv[0]] = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)

    def stop(self, *names):
        for name in names or reversed(list(self.daemons)):
            (daemon := self.daemons.pop(name)).kill()
            daemon.wait()

    def close(self):
        try:
            self.run("scancel", "--partition=main", check=False)
            sample.eventually(lambda: not self.run("squeue", "-h", check=False), 20)
        finally:
            self.stop()


@pytest.fixture(scope="module")
def slurm(machine):
    need("slurmctld", "/usr/sbin/slurmctld"), need("munged", "/usr/sbin/munged")
    folder = machine.folder / f"slurm-{secrets.token_hex(4)}"  # the machine outlives a module
    with contextlib.closing(Slurm(folder, machine.folder / "etc")) as cluster:
        cluster.start_munge()
        cluster.start()
        yield cluster
