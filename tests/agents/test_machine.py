"""In any order of submit, replay, poll, defer, crash and deliver, nothing is made twice and no result is skipped."""

import contextlib
from unittest import mock

import hypothesis
import pytest
from django.db import transaction
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from apps.agents.arguments import ResumeArguments
from apps.agents.lifecycle import control, reconcile
from apps.agents.models import Turn
from apps.experiments.arguments import SubmitArguments
from apps.experiments.lifecycle import submit
from apps.experiments.models import Experiment
from tests.fake_agents import Toy, crash

NAMES = st.sampled_from("abc")
FAULTS = st.sampled_from([None, None, "dies before the call", "dies after the call", "the answer is lost"])
STEPS = st.one_of(
    st.tuples(st.just("submit"), NAMES, FAULTS),
    st.tuples(st.sampled_from(["read", "read unseen", "defer", "end"]), NAMES),
    st.tuples(st.just("finish")),
)


class Death(BaseException):
    pass


def die(*_):
    raise Death


@pytest.mark.long
def test_the_machine(fake_agents):
    seen = set()

    class Lab(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.undo = transaction.atomic()
            self.undo.__enter__()
            fake_agents.toy.__dict__.update(Toy().__dict__)
            self.task, self.ids = fake_agents.task(), {}
            self.told = set()  # by our own account: results that were shown in a turn that has not failed

        def teardown(self):
            transaction.set_rollback(True)
            self.undo.__exit__(None, None, None)

        @precondition(lambda self: fake_agents.state(self.task) == "awake")
        @rule(steps=st.lists(STEPS, max_size=4), hears=st.booleans(), crashes=st.sampled_from([False, False, True]))
        def turn(self, steps, hears, crashes):
            shown = set()

            def act(agent):
                if hears:
                    shown.update(
                        name for name, id in self.ids.items() if f'"id": "{id}", "reason": "ended"' in agent.text
                    )
                for step, *arguments in steps:
                    if not self.task.has_ended:
                        getattr(self, f"_{step.replace(' ', '_')}")(agent, shown, *arguments)
                if crashes:
                    crash()

            fake_agents.turn(self.task, act, hears=hears)
            if not crashes or self.task.has_ended:
                self.told |= shown

        @initialize(names=st.lists(NAMES, min_size=1, max_size=3), fault=FAULTS)
        def first_turn(self, names, fault):
            self.turn([("submit", name, fault) for name in names], hears=True, crashes=False)

        @rule(hears=st.booleans())
        def all_end_and_it_tries_to_finish(self, hears):
            for name in self.ids:
                self.poll(name, "failed", answers=True)
            if fake_agents.state(self.task) == "awake":
                self.turn([("finish",)], hears, crashes=False)

        @rule(name=NAMES, state=st.sampled_from(["succeeded", "failed", "mystery"]), answers=st.booleans())
        def poll(self, name, state, answers):
            if fake_agents.toy.states.get(name) in ("running", "mystery"):
                fake_agents.toy.states[name] = state
            fake_agents.toy.on_query = (lambda: None) if answers else crash
            fake_agents.poll()

        @rule()
        def time_passes(self):
            if fake_agents.state(self.task) in ("undelivered", "turns_failed"):
                control.resume(fake_agents.caller, self.task, ResumeArguments())
            fake_agents.pass_time(minutes=5), reconcile.scan()

        @invariant()
        def nothing_is_made_twice(self):
            assert set(fake_agents.toy.creates.values()) <= {1}
            assert Experiment.objects.count() == len(self.ids)
            assert Turn.objects.filter(state__in=Turn.LIVE).count() <= 1

        @invariant()
        def it_completes_only_with_every_result_received(self):
            state = fake_agents.state(self.task)
            seen.add((state, bool(self.ids)))
            assert state != "completed" or self.told == set(self.ids)

        @invariant()
        def it_never_sleeps_with_no_alarm(self):
            assert fake_agents.state(self.task) != "waiting" or self.task.due_at

        def _submit(self, agent, shown, name, fault):
            seen.add("replay" if name in self.ids else fault)
            fake_agents.toy.on_create = {"dies after the call": die, "the answer is lost": crash}.get(
                fault, lambda: None
            )
            arguments = SubmitArguments(args=["job"], name=name, request_id=name, platform="toy")
            before = (
                mock.patch.object(fake_agents.toy, "create", die)
                if fault == "dies before the call"
                else contextlib.nullcontext()
            )
            with contextlib.suppress(Death), before:
                submit.submit(fake_agents.caller, self.task, arguments)
            fake_agents.toy.on_create = lambda: None
            stored = Experiment.objects.get(run_id=name).id
            assert self.ids.setdefault(name, stored) == stored

        def _end(self, agent, shown, name):
            self.poll(name, "succeeded", answers=True)

        def _read(self, agent, shown, name):
            if name in self.ids and agent.call("get_result", id=self.ids[name])["ended"]:
                shown.add(name)

        def _read_unseen(self, agent, shown, name):
            agent.call("get_result", shown=False, id=self.ids.get(name, "exp_none"))

        def _defer(self, agent, shown, name):
            assert ("error" in agent.defer(self.ids.get(name, "exp_none"))) == (name not in self.ids)

        def _finish(self, agent, shown):
            assert ("error" not in agent.finish()) == (self.told | shown == set(self.ids))
            self.task.refresh_from_db()

    quiet = list(hypothesis.HealthCheck)
    run_state_machine_as_test(
        Lab, settings=hypothesis.settings(max_examples=30, stateful_step_count=10, suppress_health_check=quiet)
    )
    assert {("completed", True), ("waiting", True), "replay", "dies before the call", "dies after the call"} <= seen
