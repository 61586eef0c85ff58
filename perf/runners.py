"""An SSH Runner beside OpenSSH, through the real server. It needs root. Exits with 1 when a target is missed."""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from apps.runners.machines import program
from perf.targets import finish, report
from tests import sample
from tests.lab import Lab
from tests.sshd import Link, a_machine

INSIDE = "PERF_HAS_ITS_OWN_NETWORK"
COMMANDS, PUSHES = 40, 3
MB = 10**6


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Rig:
    def __init__(self, server, sshd, link):
        self.server, self.sshd, self.link, self.http = server, sshd, link, server.http
        self.session = self.http.post("/api/default-session").json()
        self.here = Path(self.session["workspace"])
        cards = [self.post("remote-hosts", **sshd.arguments(*way)) for way in (["plain"], ["counted", link.port])]
        self.http.patch(f"/api/sessions/{self.session['id']}", json={"remoteRunnerHostIds": ["plain", "counted"]})
        self.there = Path(cards[0]["machine"]["dataDir"], "workspaces", self.session["id"])
        self.sandbox_problem = cards[0]["machine"]["sandboxProblem"]
        folder = sshd.machine.folder
        (folder / "known_hosts").write_text(f"* {Path(f'{sshd.host_key}.pub').read_text()}")
        options = [
            f"Port={sshd.port}",
            f"UserKnownHostsFile={folder}/known_hosts",
            "IdentityAgent=none",
            "BatchMode=yes",
        ]
        self.openssh = ["-F", "none", "-i", folder / "client", *(f"-o{option}" for option in options)]

    def post(self, route, **body):
        return self.http.post(f"/api/{route}", json=body).raise_for_status().json()

    def push(self, path, runner="plain"):
        sync = self.post(f"sessions/{self.session['id']}/push", runner=runner, paths=[path])
        while sync["state"] == "running":
            sync = self.http.get(f"/api/syncs/{sync['id']}?waitSeconds=20").json()
        assert sync["state"] == "succeeded", sync
        return sync

    def run(self, name, *arguments):
        subprocess.run([name, *self.openssh, *arguments], check=True, stdout=subprocess.DEVNULL)


def commands(rig):
    def ours():
        assert (
            rig.post(f"sessions/{rig.session['id']}/commands", runner="plain", args=["true"])["status"] == "succeeded"
        )

    pairs = [(timed(ours), timed(lambda: rig.run("ssh", "ada@127.0.0.1", "true"))) for _ in range(COMMANDS + 1)][1:]
    own, theirs = map(statistics.median, zip(*pairs, strict=True))
    where = "with no sandbox" if rig.sandbox_problem else "sandboxed"
    line = f"`true` over REST, {where}: {own * 1000:.0f} ms; ssh: {theirs * 1000:.0f} ms; ratio {own / theirs:.2f}"
    report(f"{line} (target 0.5)", own <= theirs / 2)


def reconnect(rig):
    first = len(rig.link.sent)
    rig.link.mend(), rig.link.sent.clear()
    log = rig.post("remote-hosts/counted/probe")["log"]
    sent = sum(line["text"].startswith("Sent the Runner program") for line in log)
    line = f"First connect: {first:,} bytes, of which the program is {len(program.zipapp()):,}"
    report(
        f"{line}; a reconnect: {len(rig.link.sent):,} bytes", sent == 1 and len(rig.link.sent) < len(program.zipapp())
    )


def unchanged(rig):
    rng = random.Random(0)
    sample.write(rig.here, {f"many/{n % 50}/{n}.txt": rng.randbytes(5000).hex() for n in range(2000)})
    first = timed(lambda: rig.push("many", "counted"))
    rig.link.sent.clear()
    began, sync = time.perf_counter(), rig.push("many", "counted")
    again = time.perf_counter() - began
    line = (
        f"2,000 files, 20 MB: {first:.1f} s; unchanged: {again:.1f} s, {len(rig.link.sent):,} bytes of names and hashes"
    )
    report(f"{line}, {sync['sentBytes']} of content", not sync["files"] and len(rig.link.sent) < 2000 * 150)


def peaks(rig):
    """In MB: the worker's, and the greatest of the Runner's."""

    def peak(pid):
        with contextlib.suppress(OSError, IndexError):
            return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
        return 0

    return peak(rig.server.pids()["worker"]), max(map(peak, sample.processes_with("@@sciencediscovery")))


def large(rig):
    for name, megabytes in {"small.bin": 50, "large.bin": 500}.items():
        with (rig.here / name).open("wb") as file:
            file.writelines(os.urandom(MB) for _ in range(megabytes))
    rig.push("small.bin")
    before, copy = peaks(rig), rig.sshd.machine.home() / "copy.bin"

    def once():
        for old in (copy, rig.there / "large.bin"):
            old.unlink(missing_ok=True)
        os.sync()
        own = timed(lambda: rig.push("large.bin"))
        os.sync()
        return own, timed(lambda: rig.run("scp", "-q", rig.here / "large.bin", f"ada@127.0.0.1:{copy}"))

    for link, target in (("plain loopback", None), ("1 Gbit/s", 2)):
        if target:
            shape = [
                "tc",
                "qdisc",
                "add",
                "dev",
                "lo",
                "root",
                "tbf",
                "rate",
                "1gbit",
                "burst",
                "512kb",
                "latency",
                "20ms",
            ]
            subprocess.run(shape, check=True)
        own, theirs = map(statistics.median, zip(*(once() for _ in range(PUSHES)), strict=True))
        line = f"500 MB on {link}: {own:.1f} s; scp: {theirs:.1f} s; ratio {own / theirs:.2f}"
        report(line + f" (target {target})" * bool(target), not target or own <= target * theirs)
    for who, small, big in zip(("worker", "Runner"), before, peaks(rig), strict=True):
        report(f"Peak memory of the {who}: {small:.0f} MB after 50 MB, {big:.0f} MB after 500 MB", big - small < 30)


def main():
    if INSIDE not in os.environ:  # so that shaping its loopback disturbs nothing else
        again = [
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
            "sh",
            sys.executable,
            "-m",
            "perf.runners",
            *sys.argv[1:],
        ]
        os.execvpe("unshare", ["unshare", "--net", *again], {**os.environ, INSIDE: "1"})
    with tempfile.TemporaryDirectory() as folder, a_machine() as machine:
        (machine.home() / ".bashrc").unlink()  # scp cannot bear one that prints
        sshd = machine.serve("Subsystem sftp internal-sftp")
        lab = Lab(Path(folder), SCIENCEDISCOVERY_PROVISIONER_PATH=os.devnull)
        with lab.up() as server, contextlib.closing(Link(sshd.port)) as link:
            rig = Rig(server, sshd, link)
            for part in (reconnect, commands, unchanged, large):
                if part.__name__ in (sys.argv[1:] or [part.__name__]):
                    part(rig)
    finish()


if __name__ == "__main__":
    main()
