"""A Git checkout for tests, which has none of this machine's Git settings."""

import os
import subprocess

from tests import sample

ALONE = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}


class Repository:
    def __init__(self, path, files=None):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        sample.write(path, files or {})
        self("init", "--quiet", "--initial-branch=main")

    def __call__(self, *arguments, given=None, cwd="."):
        settings = ["-c", "user.name=Test", "-c", "user.email=", "-c", "protocol.file.allow=always"]
        options = {"cwd": self.path / cwd, "env": os.environ | ALONE, "input": given, "capture_output": True}
        ran = subprocess.run(["git", *settings, *map(str, arguments)], **options)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.decode()

    def commit(self, files=None):
        sample.write(self.path, files or {})
        self("add", "--all")
        self("commit", "--quiet", "--allow-empty", "--message", "A commit")
        return self("rev-parse", "HEAD").strip()
