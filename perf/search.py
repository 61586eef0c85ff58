"""What starting, a round and a search cost on a repository. Exits with 1 when a target is missed."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from perf.campaigns import TRUE, seconds_of
from perf.targets import finish, report
from tests import sample
from tests.lab import Lab

FILES, CANDIDATES = 20_000, 8
WORKLOAD = "import json\nfor n in range({}):\n    json.loads(json.dumps(list(range(200))))\n# {}\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=perf", "-c", "user.email=", "-c", "gc.auto=0"]
    return seconds_of(["git", *identity, *arguments], cwd=folder)


def committed(lab, files):
    sample.write(repo := lab.folder / "repo", files)
    for command in ("init -q", "add -A", "commit -qm start"):
        git(repo, *command.split())
    lab.run("campaign", "list")  # makes the database
    return repo


def timed(lab, *arguments):
    began = time.perf_counter()
    return lab.run(*arguments), time.perf_counter() - began


def start(folder):
    print(
        f"`campaign start` on {FILES:,} files of 2 kB, as a multiple of `git add -A` into a new repository (at most 5)"
    )
    rng, ours, theirs = random.Random(0), [], []
    files = {f"package_{n % 400}/module_{n}.py": f'value = "{rng.randbytes(1000).hex()}"\n' for n in range(FILES)}
    for number in range(3):
        lab = Lab(folder / f"start-{number}")
        sample.write(repo := lab.folder / "repo", files)
        lab.run("campaign", "list")
        git(repo, "init", "-q")
        subprocess.run("sync", check=True)
        theirs.append(git(repo, "add", "-A"))
        git(repo, "commit", "-qm", "start")
        subprocess.run("sync", check=True)
        commands = ("--measure-command", TRUE, "--quality-command", TRUE)
        ours.append(timed(lab, "campaign", "start", "--directory", "c", "--repo", repo, "--include", ".", *commands)[1])
    ratio = statistics.median(ours) / statistics.median(theirs)
    report(f"  {ratio:.1f} ({statistics.median(ours):.1f} s against {statistics.median(theirs):.1f} s)", ratio <= 5)


def fixed_cost(folder):
    print("A round of 10 pairs on 5 files: the whole command, less its blocks of steps (at most 0.7 s)")
    lab = Lab(folder / "round")
    repo = committed(lab, {f"module_{n}.py": "" for n in range(5)})
    settings = ("--repetitions", 10, "--warmups", 0, "--min-improvement-pct", 99, "--rounds", 100, "--include", ".")
    commands = ("--measure-command", TRUE, "--quality-command", TRUE)
    lab.run("campaign", "start", "--directory", "c", "--repo", repo, *commands, *settings)

    def rest(submit):
        costs = []
        for _ in range(9):
            (repo / "module_0.py").write_text(f"# {time.time()}\n")
            began = time.perf_counter()
            path = submit()["assessment"]["evidence"]["path"]
            seconds = time.perf_counter() - began
            blocks = json.loads(Path(path).with_name("execution.json").read_text())["blocks"]
            costs.append(seconds - sum(block["ending"]["seconds"] for block in blocks))
        return statistics.median(costs)

    alone = rest(lambda: lab.run("campaign", "round", "--directory", "c"))
    start_up = statistics.median(timed(lab, "campaign", "list")[1] for _ in range(9))
    report(
        f"  by the CLI, with no server  {alone:.2f} s, of which starting the program is {start_up:.2f} s", alone <= 0.7
    )
    with lab.up() as server:
        route = f"/api/campaigns/{lab.run('campaign', 'status', '--directory', 'c')['id']}/rounds?waitSeconds=20"
        served = rest(lambda: server.http.post(route, json={}).json())
    report(f"  over REST                   {served:.2f} s", served <= 0.7)


def side_by_side(folder, repeats):
    print(f"{CANDIDATES} rounds that change a comment, one after another and all at once (at least 1.6 times as fast)")
    lab = Lab(folder / "search")
    repo = committed(lab, {"work.py": WORKLOAD.format(4000, 0), "bench.py": "import work\n"})
    seconds, pairs, passes = {False: 0, True: 0}, {False: 0, True: 0}, {False: 0, True: 0}
    with lab.up() as server:
        campaign = lab.run(
            "optimize", "--repo", repo, "--test", "python bench.py", "--bench", "python bench.py", "--rounds", 1000
        )["id"]
        for at_once in (False, True) * repeats:
            began, attempts = time.perf_counter(), []
            for _ in range(CANDIDATES):
                files = {"work.py": WORKLOAD.format(4000, time.time())}
                attempts.append(server.http.post(f"/api/campaigns/{campaign}/rounds", json={"files": files}).json())
                if not at_once:
                    server.verdict(campaign)
            server.verdict(campaign)
            seconds[at_once] += time.perf_counter() - began
            for attempt in attempts:
                found = server.http.get(f"/api/campaigns/{campaign}?attemptId={attempt['attemptId']}").json()
                pairs[at_once] += found["assessment"]["pairs"]
                passes[at_once] += found["assessment"]["verdict"] == "PASS"
    for at_once, name in {False: "one after another", True: "all at once"}.items():
        facts = (
            f"{seconds[at_once]:.0f} s for {pairs[at_once]} pairs; {passes[at_once]} of {repeats * CANDIDATES} passed"
        )
        print(f"  {name:18} {facts}")
    # The test stops when it can, so the two may have needed different numbers of pairs.
    ratio = (seconds[False] / pairs[False]) / (seconds[True] / pairs[True])
    report(f"  {ratio:.2f} times as fast for each pair, and {seconds[False] / seconds[True]:.2f} in all", ratio >= 1.6)
    report("  unchanged code passes no more often", passes[True] <= max(passes[False], repeats * CANDIDATES // 30))


if __name__ == "__main__":
    parts = {"start": start, "round": fixed_cost, "search": lambda folder: side_by_side(folder, 2)}
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or parts:
            parts[name](Path(temporary).resolve())
    finish()
