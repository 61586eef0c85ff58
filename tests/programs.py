"""The system programs that tests use for real. A test whose program is missing skips, and says which."""

import contextlib
import hashlib
import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from playwright.sync_api import sync_playwright


def need(*names):
    for name in names:
        if found := shutil.which(name):
            return found
    pytest.skip(f"{names[0]} is not installed")


@pytest.fixture(scope="session")
def provisioner():
    """The settings that make a lab push this machine's micromamba, whatever its version."""
    path = Path(need("micromamba"))
    return {"PROVISIONER_PATH": str(path), "PROVISIONER_SHA256": hashlib.sha256(path.read_bytes()).hexdigest()}


def postgres_programs():
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
    return Path(need("initdb", *debian)).resolve().parent


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as database:
        yield database


@contextlib.contextmanager
def postgres_server(options=""):
    """Gives a function that makes a database on a private server, and returns its URL."""
    programs = postgres_programs()
    with tempfile.TemporaryDirectory() as folder:
        account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **account)

        def database():
            name = f"lab_{secrets.token_hex(4)}"
            with psycopg.connect(host=folder, user="lab", dbname="postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"postgres://lab@{quote(folder, safe='')}/{name}"

        run("initdb", "--username=lab", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", f"-k {folder} -h '' -F {options}")
        try:
            yield database
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="module")
def browser():
    program = need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test if a script on the page raised, or opened a dialog."""
    context = browser.new_context()
    page, trouble = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    yield page
    context.close()
    assert not trouble
