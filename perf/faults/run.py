"""Start the lab and its work, deal the blows, and wait for the end."""

import contextlib
import random
import time
from collections import Counter
from concurrent import futures
from dataclasses import dataclass

from perf.faults import checks
from perf.faults.cluster import Cluster
from perf.faults.gates import Gates
from perf.faults.work import Work
from tests import sample

PATIENCE_SECONDS = 400  # only ends a run that would hang


@dataclass(frozen=True)
class Size:
    kills: int
    experiments: int
    tasks: int
    campaigns: int
    rounds: int
    method_jobs: int
    copies: dict  # of the Procfile's processes, where more than one


FULL = Size(112, 500, 50, 5, 4, 20, {"web": 2, "beat": 2, "worker": 2, "measure": 2, "turns": 2})
SHORT = Size(10, 24, 3, 1, 1, 2, {"web": 1, "beat": 2})


class Run:
    def __init__(self, folder, sshd, size, seed):
        self.size, self.random = size, random.Random(seed)
        self.cluster = Cluster(folder, sshd, size.copies)
        self.kills, self.live = Counter(), []

    @contextlib.contextmanager
    def to_its_end(self):
        """Within the block, the lab is still up."""
        with contextlib.closing(self.cluster):
            self.cluster.start()
            blows = self._blows()
            self.gates = Gates(self.cluster.folder / "gates", len(blows))
            with contextlib.closing(Work(self.cluster, self.gates, self.size, self.random)) as self.work:
                self.work.start()
                sample.eventually(lambda: checks.live(self.cluster)["waiting Tasks"] == self.size.tasks, 600, pause=0.5)
                began = time.monotonic()
                for number, victims in enumerate(blows, 1):
                    self._deal(number, victims)
                self.seconds_of_faults = self.last_kill - began
                while not self._is_over() and time.monotonic() < self.last_kill + PATIENCE_SECONDS:
                    time.sleep(0.5)
                self.seconds_to_end = time.monotonic() - self.last_kill
                yield self

    def _blows(self):
        """Every part has its turn before any has another. A blow kills one to three at once."""
        blows, left = [], self.size.kills
        while left > 0:
            deck = self.random.sample(list(self.cluster.parts), len(self.cluster.parts))
            left -= len(deck)
            while deck:
                count = self.random.randint(1, 3)
                blows.append(deck[:count])
                del deck[:count]
        return blows

    def _deal(self, number, victims):
        # A lab that never got as far as taking the work would be spared the blows that matter.
        futures.wait(self.work.submissions.get(number - 2, []), PATIENCE_SECONDS)
        self.gates.announce(number)
        time.sleep(self.random.uniform(0, 1))
        self.live.append(checks.live(self.cluster))
        self.gates.open(number)
        time.sleep(self.random.uniform(0, 1))  # while those jobs are being collected
        for name in victims:
            self.cluster.parts[name].kill()
            self.kills[name.partition("-")[0]] += 1
        self.last_kill = time.monotonic()
        time.sleep(self.random.uniform(0, 3))
        for name in victims:
            self.cluster.parts[name].start()
        time.sleep(self.random.uniform(0, 3))

    def _is_over(self):
        return all(client.done() for client in self.work.clients) and not any(checks.live(self.cluster).values())
