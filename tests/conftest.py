import subprocess
import tempfile

import hypothesis
import pytest
from rest_framework.test import APIClient

from apps.accounts import tokens
from apps.accounts.models import User
from apps.accounts.users import Caller, console_caller
from apps.experiments.platforms import registry
from apps.ledger import pubsub
from apps.projects import organise, selection
from apps.runners.daemon.sandboxing import sandbox
from apps.runners.models import Host
from apps.runners.remote import pool
from sciencediscovery.cli import transport
from tests import isolation, sample
from tests.campaign_driver import CampaignDriver
from tests.command_line import CommandLine
from tests.disk import disk  # noqa: F401 - a fixture
from tests.experiments.held_job import HeldJob
from tests.fake_agents import FakeAgents, Outsider
from tests.programs import browser, need, page, postgres, provisioner  # noqa: F401 - fixtures
from tests.quick import Quick
from tests.repository import Repository
from tests.runners import channel
from tests.sshd import link, machine, sshd  # noqa: F401 - fixtures

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

# A worker takes its next piece of work before it starts its last test. So groups alternate here with modules that
# are a single item, or one worker would hold several of those.
LONGEST = [
    "server/test_fault_run.py",
    "server/test_faults.py",
    "agents/test_real_guards.py",
    "experiments/test_inspire.py",
    "methods/test_server.py",
    "agents/test_real_autopilot.py",
    "server/test_live.py",
    "server/test_runners.py",
    "agents/test_real_clis.py",
    "cli/test_cli.py",
]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that install packages, and allow no skip")
    parser.addoption("--slow", action="store_true", help="also run the longest tests, and others at full size")
    parser.addoption("--quick", action="store_true", help="run only the short tests that start no process")


def pytest_configure(config):
    if config.getoption("--quick"):
        config.pluginmanager.register(Quick())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    for option, marker in {"--all": "installs", "--slow": "slow"}.items():
        left_out = [item for item in items if item.get_closest_marker(marker) and not config.getoption(option)]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    items[:] = sorted(isolation.place(items), key=_start_order)


def _start_order(item):
    """Long work first, so that short tests are left to even out the workers at the end."""
    if (module := item.nodeid.partition("::")[0].removeprefix("tests/")) in LONGEST:
        return LONGEST.index(module)
    is_long = any(item.get_closest_marker(name) for name in ("xdist_group", "isolated", "installs"))
    return len(LONGEST) + (not is_long)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--all"):
        report.outcome, report.longrepr = "failed", f"--all allows no skip: {report.longrepr[-1]}"
    return report


@pytest.fixture
def home(db, settings, tmp_path):
    """An empty data directory. Commands run without the sandbox, unless a test asks for it."""
    settings.HOME = tmp_path / "home"
    settings.HOME.mkdir()
    settings.EVIDENCE_ROOT = settings.HOME / "evidence"
    settings.SANDBOX = "off"
    return settings.HOME


@pytest.fixture
def sandboxed(home, settings):
    if problem := sandbox.problem(str(home)):
        pytest.skip(problem)
    settings.SANDBOX = "required"


@pytest.fixture(params=["sandboxed", "home"], ids=["sandbox", "no-sandbox"])
def either_way(request, home):
    request.getfixturevalue(request.param)


@pytest.fixture
def redis(settings):
    """The process of a real Redis, which the settings name."""
    with tempfile.TemporaryDirectory() as folder:
        settings.REDIS_URL = f"unix://{folder}/socket"
        options = ["--port", "0", "--unixsocket", f"{folder}/socket", "--save", ""]
        with subprocess.Popen([need("redis-server", "valkey-server"), *options], stdout=subprocess.DEVNULL) as server:
            try:
                sample.eventually(pubsub.redis_is_listening)
                yield server
            finally:
                server.terminate()


@pytest.fixture
def console(home):
    return console_caller()


@pytest.fixture
def campaign_driver(console, tmp_path):
    return CampaignDriver(tmp_path / "work", console)


@pytest.fixture
def git(campaign_driver, monkeypatch, tmp_path):
    """The sample project's repo as a checkout with one commit. The user's own Git settings are in tmp_path."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (repository := Repository(campaign_driver.repo)).commit()
    return repository


@pytest.fixture
def fake_agents(console, monkeypatch):
    registry.installed.cache_clear()
    yield FakeAgents(console, monkeypatch)
    registry.installed.cache_clear()


@pytest.fixture
def agent(fake_agents):
    return Outsider(fake_agents)


@pytest.fixture
def held_job(fake_agents):
    """Starts jobs for an outside agent or in a turn, and ends them with the test."""
    jobs = []

    def start(agent, *arguments, **more):
        outside = isinstance(agent, Outsider)
        where = (agent.directory, agent) if outside else (agent.launch.directory, agent.call)
        jobs.append(HeldJob(fake_agents, *where, *arguments, **more))
        return jobs[-1]

    yield start
    for job in jobs:
        job.pipe.close()


@pytest.fixture
def cli(console, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield CommandLine(monkeypatch, capsys)
    transport.transport.cache_clear()


@pytest.fixture
def person(home):
    def make(name, **flags):
        return Caller(User.objects.create_user(name, **flags))

    return make


@pytest.fixture
def api_of():
    def make(caller):
        client = APIClient()
        client.default_format = "json"
        client.credentials(HTTP_AUTHORIZATION=f"Bearer {tokens.issue(caller.user)[1]}")
        return client

    return make


@pytest.fixture
def api(console, api_of):
    """As admin."""
    return api_of(console)


@pytest.fixture
def box(api, console, sshd, link):  # noqa: F811
    """A connected SSH machine behind a link, selected by the default Project."""
    card = api.post("/api/remote-hosts", sshd.arguments(port=link.port)).json()
    assert card["state"] == "connected", card
    selection.select(console, organise.default_session(console).project, [card["id"]])
    yield Host.objects.get(pk=card["id"])
    pool.drop(card["id"])


@pytest.fixture
def conda(api, settings, provisioner, tmp_path):  # noqa: F811
    """Environments can be built, from a channel of tiny packages."""
    for name, value in provisioner.items():
        setattr(settings, name, value)
    with channel.serving(tmp_path / "channel") as url:
        api.put("/api/package-sources", {"condaChannels": [url]})
        yield url
