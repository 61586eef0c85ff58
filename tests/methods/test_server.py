"""Each method through our bridge and a running server: on SQLite with the sandbox, and on PostgreSQL without."""

import os
import signal

import httpx
import pytest

from tests import sample
from tests.lab import Lab, sign_in
from tests.methods.flow_biomni import biomni
from tests.methods.flow_coscientist import coscientist
from tests.methods.flow_internagent import internagent
from tests.methods.flow_raven import raven
from tests.methods.flow_writers import writers
from tests.programs import need

pytestmark = pytest.mark.xdist_group("methods")


class TestOnSQLite:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        need("redis-server", "valkey-server")
        with Lab(tmp_path_factory.mktemp("methods")).migrated().up() as server:
            yield server

    def test_internagent_goes_through_two_cycles(self, server, page):
        cast = internagent(server)
        sign_in(page, server.sign_in_url), page.goto(cast.issued["url"])
        assert page.locator("svg.graph path.sub").count() == 2
        late = {"selection": ["configuration"], "requestId": "late", "expectedRevision": cast.revision}
        request = cast.envelope("audit", "export_evidence", late)
        server.http.post("/task-backend", json=request, headers=cast.headers("audit"))
        page.get_by_text(f"The newest 20 of {cast.revision + 1}.").wait_for()
        assert "Traceback" not in server.log()

    @pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
    def test_biomni_trains_deploys_promotes_and_rolls_back(self, server, page, seed):
        print(seed, {name: round(score, 3) for name, score in biomni(server, page, seed).items()})
        assert "Traceback" not in server.log()

    @pytest.mark.installs
    def test_coscientist_runs_what_a_person_granted_and_runs_it_once(self, server, page):
        coscientist(server, page)
        assert "Traceback" not in server.log()

    def test_sixteen_writers(self, server):
        writers(server)


class TestOnPostgreSQL:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory, postgres):
        need("redis-server", "valkey-server")
        lab = Lab(tmp_path_factory.mktemp("methods"), DATABASE_URL=postgres(), SCIENCEDISCOVERY_SANDBOX="off")
        with lab.up() as server:
            yield server

    def test_sixteen_writers(self, server):
        writers(server)

    def test_raven_keeps_count_across_a_restart(self, server):
        def is_back(old):
            try:
                return server.pids()["web"] != old and server.http.get("/healthz").is_success
            except httpx.TransportError:
                return False

        def restart():
            os.kill(old := server.pids()["web"], signal.SIGKILL)
            sample.eventually(lambda: is_back(old), pause=0.2)

        raven(server, restart)
