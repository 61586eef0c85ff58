"""The program as its users run it: the CLI and the server in processes of their own."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests import sample

ROOT = Path(__file__).parents[1]


class Lab:
    def __init__(self, folder, program=(sys.executable, "-m", "sciencediscovery"), **env):
        self.folder, self.home, self.program = folder, folder / "home", list(program)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "PYTHONDONT"))}
        self.env = {**kept, "SCIENCEDISCOVERY_HOME": str(self.home), "XDG_STATE_HOME": str(folder / "state"), **env}
        folder.mkdir(parents=True, exist_ok=True)

    def migrated(self):
        """Begin with the database that a first command would make, which takes seconds."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if "DATABASE_URL" not in self.env and not (self.home / "db.sqlite3").exists():
            shutil.copyfile(_new_database(), self.home / "db.sqlite3")
        return self

    def spawn(self, *arguments, **options):
        command = [*self.program, *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, cwd=self.folder, stdout=subprocess.PIPE, text=True, **options)

    def run(self, *arguments, code=0):
        """The one JSON document that it prints."""
        with self.spawn(*arguments, stderr=subprocess.PIPE) as process:
            out, err = process.communicate(timeout=300)
        assert "Traceback" not in err, err
        assert process.returncode == code, out + err
        return json.loads(out)

    def start(self, name, *flags, baseline=None):
        """Start a campaign on a new copy of the sample project. Gives the flags that name it, and its solver.py."""
        work = self.folder / name
        sample.write(work, sample.files() | ({"repo/solver.py": baseline} if baseline else {}))
        settings = {**sample.SETTINGS, "include": "solver.py", "repo": work / "repo", "protocol": work / "protocol"}
        given = [word for key, value in settings.items() for word in (f"--{key.replace('_', '-')}", value)]
        which = ("--directory", work / "campaign")
        self.run("campaign", "start", *which, *given, *flags)
        return which, work / "repo" / "solver.py"

    @contextlib.contextmanager
    def up(self, *flags):
        with (
            (self.folder / "server.log").open("a") as log,
            self.spawn("up", "--port", 0, *flags, stderr=log) as process,
        ):
            try:
                began, lines = log.tell(), [process.stdout.readline()]
                while lines[-1] not in ("}\n", ""):
                    lines.append(process.stdout.readline())
                assert "sign_in_url" in "".join(lines), (self.folder / "server.log").read_text()
                yield Server(self, process, began, **json.loads("".join(lines)))
            finally:
                process.terminate()


@functools.cache
def _new_database():
    """Made once for each set of migrations, and shared by all workers."""
    sources = [*sorted(ROOT.glob("apps/*/migrations/0*.py")), ROOT / "requirements.txt"]
    name = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    (kept := ROOT / ".pytest_cache" / "databases" / name).parent.mkdir(parents=True, exist_ok=True)
    with (kept.parent / "lock").open("w") as lock, tempfile.TemporaryDirectory() as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            (lab := Lab(Path(folder))).run("campaign", "list")
            shutil.copyfile(lab.home / "db.sqlite3", draft := kept.with_suffix(".draft"))
            draft.replace(kept)
    return kept


def sign_in(browser, link):
    """In Chromium, or with an HTTP client: open the link, and press its button."""
    if not isinstance(browser, httpx.Client):
        browser.goto(link)
        with browser.expect_navigation():
            return browser.get_by_role("button", name="Sign in").click()
    form = browser.get(link)
    sent = {"csrfmiddlewaretoken": re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form.text)[1]}
    return browser.post(link, data=sent, headers={"Referer": str(form.url)}, follow_redirects=True)


class Server:
    def __init__(self, lab, process, log_start, url, sign_in_url):
        self._log_start = log_start
        self.lab, self.process, self.url, self.sign_in_url = lab, process, url, sign_in_url
        self.token = lab.run("token", "create", "--user", "admin")["token"]
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=url, headers=self.headers, timeout=60, trust_env=False)

    def pids(self):
        return json.loads((self.lab.home / "processes.json").read_text())

    def status(self, campaign_id, wait=0):
        return self.http.get(f"/api/campaigns/{campaign_id}?waitSeconds={wait}").raise_for_status().json()

    def verdict(self, campaign_id):
        return sample.eventually(lambda: (reply := self.status(campaign_id, 5))["pending"] is None and reply, 120)

    def log(self):
        return (self.lab.folder / "server.log").read_bytes()[self._log_start :].decode()
