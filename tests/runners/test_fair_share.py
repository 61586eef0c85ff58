"""The rules by which work shares a machine, against a clock that the test moves."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from apps.runners.daemon.execution import fair_share

CAPACITY = {"cpus": 4, "gpus": [0, 1], "memory": 100}


class Machine:
    def __init__(self):
        self.queue = {"tickets": [], "served": {}, "kept_for": "", "kept_until": 0}
        self.now, self.started, self.ends, self.lengths = 0, [], {}, {}

    def submit(self, name, seconds=10, project=None, **needs):
        """By default its Project is the first letter of its name."""
        unsized = {"cpus": 0, "gpus": 0, "memory": 0, "alone": False, "stage": name}
        ticket = {"id": name, "pid": 0, "project": project or name[0], "capacity": CAPACITY, **unsized, **needs}
        self.queue["tickets"].append(ticket)
        self.lengths[name] = seconds
        self.advance(0)
        return ticket

    def advance(self, seconds):
        for _ in range(seconds or 1):
            self.now += bool(seconds)
            self.queue["tickets"] = [one for one in self.queue["tickets"] if self.ends.get(one["id"], 1e9) > self.now]
            fair_share.schedule(self.queue, self.now)
            running = [one for one in self.queue["tickets"] if "grant" in one]
            for name in (one["id"] for one in running if one["id"] not in self.ends):
                self.started.append(name)
                self.ends[name] = self.now + self.lengths[name]
            self.check(running)

    def check(self, running):
        for kind in ("cpus", "gpus"):
            held = [unit for one in running for unit in one["grant"][kind]]
            assert len(set(held)) == len(held) == sum(one[kind] for one in running)
        assert sum(one["memory"] for one in running) <= CAPACITY["memory"]
        assert len(running) == 1 or not any(one["alone"] for one in running)
        assert running or not self.queue["tickets"] or self.now < self.queue["kept_until"]
        assert all(one["waiting_for"] for one in self.queue["tickets"] if "grant" not in one)


def test_a_project_with_a_long_line_shares_the_machine_with_one_that_comes_later():
    machine = Machine()
    for number in range(40):
        machine.submit(f"a{number}", 10 + number % 4, cpus=1)
    for number in range(6):
        machine.submit(f"b{number}", 100, cpus=1)
    machine.advance(15)
    assert sorted(one["project"] for one in machine.queue["tickets"] if "grant" in one) == [*"aabb"]
    assert [name for name in machine.started if name[0] == "a"] == [f"a{number}" for number in range(6)]


def test_projects_take_turns_at_what_only_one_can_have():
    machine = Machine()
    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        machine.submit(name, gpus=2)
    machine.advance(60)
    assert machine.started == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_work_that_waits_says_for_what_and_holds_up_only_what_wants_the_same():
    machine = Machine()
    machine.submit("a1", gpus=1, memory=60, cpus=2)
    wanted = [{"gpus": 2}, {"gpus": 1}, {"memory": 50}, {"cpus": 1}, {"cpus": 2}, {"cpus": 1}, {}]
    tickets = [machine.submit(f"b{number}", **needs) for number, needs in enumerate(wanted)]
    assert [ticket["waiting_for"].removeprefix("Waiting for ")[:11] for ticket in tickets] == [
        *("2 free GPUs", "a free GPU.", "0 MB of mem", "", "2 free CPUs", "a free CPU.", "")
    ]


def test_a_measurement_that_waits_for_a_long_job_lets_others_pass():
    machine = Machine()
    machine.submit("a-job", 1000)
    measurement = machine.submit("a-round", alone=True)
    for number in range(20):
        assert "grant" in machine.submit(f"{'ab'[number % 2]}{number}", 5)
        machine.advance(40)
    assert measurement["waiting_for"] == fair_share.FOR_JOBS
    machine.advance(200)
    assert machine.ends["a-round"] == 1010


def test_a_job_that_never_ends_does_not_let_a_measurement_close_the_machine():
    machine = Machine()
    machine.submit("a-job", 10)
    machine.submit("a-round", alone=True)
    machine.submit("b-service", 10**6)
    machine.advance(10)
    assert machine.submit("b-short")["waiting_for"] == fair_share.FOR_A_MEASUREMENT
    machine.advance(fair_share.FIRST_DRAIN_SECONDS)
    assert "b-short" in machine.started
    machine.advance(500)
    assert "grant" in machine.submit("b-later")


@given(st.integers(1, 130), st.integers(7, 40), st.sampled_from(["a", "b", "abc"]))
def test_a_measurement_gets_its_turn_though_jobs_always_overlap(seconds, apart, projects):
    machine = Machine()
    machine.submit("b-first", seconds)
    machine.submit("a-round", alone=True)
    for number, project in zip(range(10 * seconds // apart + 2), itertools.cycle(projects)):
        machine.submit(f"{project}{number}", seconds)
        machine.advance(apart)
        if "a-round" in machine.started:
            break
    assert "a-round" in machine.started


def test_an_attempt_keeps_the_machine_between_its_blocks():
    machine = Machine()
    machine.queue |= {"kept_for": "attempt", "kept_until": 5}
    assert "grant" not in machine.submit("b-job")
    machine.submit("a-block", 3, alone=True, stage="attempt")
    machine.advance(3)
    assert machine.started == ["a-block", "b-job"]


NEEDS = st.fixed_dictionaries(
    {},
    optional={
        "cpus": st.integers(0, 4),
        "gpus": st.integers(0, 2),
        "memory": st.integers(0, 100),
        "alone": st.booleans(),
    },
)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 9), st.integers(0, 3), NEEDS), max_size=25))
def test_nothing_is_given_twice_and_all_work_runs(arrivals):
    machine = Machine()
    for number, (project, seconds, pause, needs) in enumerate(arrivals):
        machine.submit(f"{project}{number}", seconds, **needs)
        machine.advance(pause)
    machine.advance(sum(seconds for _, seconds, _, _ in arrivals) + 1)
    assert (len(machine.started), machine.queue["tickets"]) == (len(arrivals), [])
