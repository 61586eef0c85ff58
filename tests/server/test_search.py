"""Many candidates at once, on a real server with two Runners."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from tests import sample
from tests.lab import Lab
from tests.programs import need

# The baseline scores 10, and less is better. The lowest score of all comes with wrong answers.
CANDIDATES = {
    "a little": (sample.solver(9), "PASS"),
    "more": (sample.solver(6), "PASS"),
    "wrong": (sample.solver(1, "QUALITY = b'{\"passed\": false}'"), "FAIL"),
    "most": (sample.solver(3), "PASS"),
    "worse": (sample.solver(12), "FAIL"),
    "nearly most": (sample.solver(4), "PASS"),
    "crashing": (sample.solver(2, measuring="raise MemoryError"), "FAIL"),
    "no different": (sample.solver(10, "# Tidied."), "FAIL"),
}


def test_eight_candidates_at_once_get_their_verdicts_from_two_runners_through_a_killed_worker(tmp_path, sshd):
    need("redis-server", "valkey-server")
    lab = Lab(tmp_path).migrated()
    with lab.up() as server:

        def post(path, **body):
            return server.http.post(f"/api/{path}", json=body).raise_for_status().json()

        def get(part):
            return server.http.get(f"/api/campaigns/{campaign}/{part}").json()["results"]

        def send(name):
            post(f"campaigns/{campaign}/rounds", hypothesis=name, files={"solver.py": CANDIDATES[name][0]})

        box = post("remote-hosts", **sshd.arguments("box"))["id"]
        project = post("projects", name="Optics", remoteRunnerHostIds=[box])["id"]
        where = ("--session", post(f"projects/{project}/sessions", title="Lenses")["id"], "--runner", "local")
        flags = ("--runner", "box", "--python", "/usr/bin/python3", "--rounds", 8, "--max-pairs", 7, "--warmups", 0)
        which, _ = lab.start("search", *where, *flags, "--on-crash", "fail")
        (campaign,) = (row["id"] for row in server.http.get("/api/campaigns").json()["results"])

        with ThreadPoolExecutor(len(CANDIDATES)) as senders:
            list(senders.map(send, CANDIDATES))
        sample.eventually(lambda: server.status(campaign)["completedRounds"], 120, pause=0.2)
        os.kill(server.pids()["measure"], signal.SIGKILL)
        assert server.status(campaign)["pendingRounds"]
        assert server.verdict(campaign)["completedRounds"] == 8

        history = get("history")
        assert [row["round"] for row in history] == [1, 2, 3, 4, 5, 6, 7, 8]
        assert {row["hypothesis"]: row["verdict"] for row in history} == {
            name: verdict for name, (_, verdict) in CANDIDATES.items()
        }
        assert [row["hypothesis"] for row in history if row.get("best")] == ["most"]
        assert {attempt["runner"] for attempt in get("attempts")} == {"local", box}

        final = lab.run("campaign", "final", *which, "--reason", "The rounds are used.")
        assert (final["assessment"]["verdict"], final["assessment"]["score"]) == ("PASS", 3)
    assert "Traceback" not in server.log()
    verified = lab.run("campaign", "verify", *which, "--expect", final["root_digest"])
    assert (verified["verified"], verified["attempts"]) == (True, 9)
