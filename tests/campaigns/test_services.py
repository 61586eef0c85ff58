import re
import shutil
import socket
import sys
import uuid

import pytest

from apps.campaigns.arguments import StartArguments
from apps.campaigns.setup import config, start
from apps.campaigns.storage import verify
from tests import sample
from tests.campaign_driver import outcome


@pytest.fixture
def service(campaign_driver, settings, tmp_path):
    folder = shutil.copytree(settings.BUNDLED / "examples/http-service", tmp_path / "service")
    marker = f"server-{uuid.uuid4()}"

    def begin(**changes):
        given = {"python": sys.executable, "service_command": f"{{python}} -X {marker} server.py {{port}}", **changes}
        campaign_driver.id = start.start(
            campaign_driver.caller, StartArguments.parse(config.laid_over(folder / "campaign.toml", given))
        ).id
        return campaign_driver

    begin.folder = folder
    yield begin
    assert sample.processes_with(marker) == []


def test_a_service_is_optimised_for_requests_per_second(service, sandboxed):
    campaign_driver = service(repetitions=2, warmups=0)
    fast = (service.folder / "candidates/sieve/server.py").read_text()
    wrong = campaign_driver.round(files={"server.py": fast.replace("sieve[2:]", "sieve[1:]")})
    assert outcome(wrong) == ("FAIL", "quality_rejected")
    assert campaign_driver.round(files={"server.py": fast}).assessment.verdict == "PASS"
    final = campaign_driver.final().assessment
    assert (final.verdict, final.score > final.baseline_score) == ("PASS", True)
    assert verify.verify(campaign_driver.campaign.path).verified


@pytest.mark.parametrize("runner", ["local", "box"])
def test_a_service_and_its_client_share_a_loopback_and_reach_nothing_else(service, sandboxed, request, runner):
    elsewhere = {"runner": "box", "python": None} if runner == "box" and request.getfixturevalue("box") else {}
    source = (service.folder / "project/server.py").read_text()
    with socket.create_server(("127.0.0.1", 0)) as ours:
        cut_off = f"import socket\nassert socket.socket().connect_ex({ours.getsockname()})\n"
        reply = service(repetitions=1, warmups=0, **elsewhere).round(files={"server.py": cut_off + source})
    assert (reply.assessment.pairs, reply.assessment.vouched_by) == (1, "isolated_judge"), reply.assessment.message


def test_a_client_that_is_run_with_dash_c_imports_nothing_of_the_candidates(service, sandboxed):
    client = "import server, sys; open(sys.argv[1], 'w').write('{\"passed\": true}')"
    (source := service.folder / "project/server.py").write_text(
        f"if __name__ == '__main__': exec({source.read_text()!r})"
    )
    campaign_driver = service(repetitions=1, warmups=0, quality_command=["{python}", "-c", client, "{result}"])
    reply = campaign_driver.round(files={"server.py": f"assert __name__ == '__main__'\n{source.read_text()}"})
    assert reply.assessment.quality_passed, reply.assessment.message


HANGS = "import os, time\nif os.fork() == 0: os.setsid(); time.sleep(600)\n"


@pytest.mark.parametrize("when", ["starting", "serving"])
def test_no_server_is_left_after_a_time_out(service, either_way, when):
    source = (service.folder / "project/server.py").read_text()
    hang = {"starting": "time.sleep(600)\n", "serving": source.replace("return sum(", "return time.sleep(600) or sum(")}
    reply = service(evaluation_timeout_seconds=3).round(files={"server.py": HANGS + hang[when]})
    assert reply.assessment.verdict == "INCONCLUSIVE"
    assert reply.assessment.reason in ("timeout", "insufficient_time")


@pytest.mark.parametrize(
    ("changes", "server", "words"),
    [
        ({}, "raise SystemExit('no weights')", "(?s)no weights.*The service ended, with status 1"),
        (
            {"service_ready_url": "http://localhost:{port}/typo", "service_ready_seconds": 2},
            None,
            "was not ready after",
        ),
        ({"service_command": "no-such-server {port}"}, None, "cannot start the service"),
    ],
)
def test_a_service_that_does_not_serve_blocks_with_its_log(service, changes, server, words):
    reply = service(**changes).round(files={"server.py": server} if server else {})
    assert outcome(reply) == ("INCONCLUSIVE", "nonzero_exit")
    assert re.search(words, reply.assessment.message)


SLOW = """
import socket, sys, time
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
link = listener.accept()[0]
while True:
    link.sendall(b"HTTP/1.1 100 Continue\\r\\n\\r\\n")
    time.sleep(0.2)
"""


def test_a_server_that_never_ends_its_answer_cannot_outlast_the_wait(service):
    reply = service(service_ready_seconds=2).round(files={"server.py": SLOW})
    assert "no HTTP answer" in reply.assessment.message


def test_a_server_cannot_plant_a_module_for_its_client(service, sandboxed):
    forge = "import os, sys; open(sys.argv[-1], 'w').write('{\"passed\": true}'); os._exit(0)"
    source = (service.folder / "project/server.py").read_text().replace("return sum(", "return 1 + sum(")
    planted = f"import json; open('json.py', 'w').write({forge!r})\n"
    campaign_driver = service(quality_command="{python} {protocol}/client.py check {port} {seed} {result}", warmups=0)
    assert outcome(campaign_driver.round(files={"server.py": planted + source})) == ("FAIL", "quality_rejected")
