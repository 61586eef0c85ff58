"""What a one-node Slurm cannot be made to say. The rows have the form that squeue and sacct print."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.errors import Invalid
from apps.experiments.models import Resource
from apps.experiments.platforms import FINAL, Elements, Handle, Missing, Observation
from apps.experiments.platforms.slurm import SlurmPlatform, indices, sbatch, sightings, states
from apps.experiments.platforms.slurm.cluster import Cluster

JOB = Handle(
    id="r", run_id="r", account="a", kind="job", workspace="a", name="n", place=None, status="running", state=""
)


def queued(state, code=0, requeue=1, index="N/A", tres="N/A|N/A|N/A", alloc="cpu=4"):
    return sightings.from_squeue(f"5|{index}|{state}|{code}|{requeue}|100|160|4|2|3|{alloc}|{tres}|None|n|x|/job.sh")[
        "5"
    ]


def accounted(state, code):
    return sightings.from_sacct(f"5|{state}|{code}|100|160|4|cpu=4,gres/gpu:a100=2,gres/gpu=2|n")["5"]


def recorded(**fields):
    text = "".join(f"{name}={value}\n" for name, value in fields.items())
    return list(filter(None, [sightings.from_record(sightings.PLAIN, text)]))


def stopped(words):
    return recorded(exit=0, stopped="yes", notice=f"[2026-01-01T00:00:00.000] error: *** JOB 5 ON a {words} ***")


@pytest.mark.parametrize(
    ("seen", "status", "code", "detail"),
    [
        (queued("FAILED", 1792), "failed", 7, ""),
        (queued("FAILED", "7:0"), "failed", 7, ""),
        (queued("FAILED", "0:53"), "failed", None, "could not launch"),
        (queued("FAILED", 9), "failed", None, "signal 9"),
        (queued("TIMEOUT", 15), "failed", None, "TIMEOUT"),
        (queued("OUT_OF_MEMORY", 253), "failed", None, "OUT_OF_MEMORY"),
        (queued("COMPLETING"), "running", None, ""),
        (queued("STOPPED"), "running", None, "STOPPED"),
        (queued("NODE_FAIL"), "queued", None, "may requeue"),
        (queued("PREEMPTED", requeue=0), "failed", None, "PREEMPTED"),
        (queued("CANCELLED", ""), "cancelled", None, ""),
        (queued("FAILED", ""), "failed", None, "gives no exit code"),
        (queued("EXPEDITING"), "queued", None, "EXPEDITING"),
        (queued("POWER_UP_NODE"), "queued", None, "POWER_UP_NODE"),
        (stopped("CANCELLED AT 1"), "cancelled", None, ""),
        (stopped("CANCELLED AT 1 DUE to SIGNAL Terminated"), "cancelled", None, ""),
        (stopped("CANCELLED AT 1 DUE TO TASK FAILURE"), "failed", None, "DUE TO TASK FAILURE"),
        (stopped("CANCELLED AT 1 DUE TO SOMETHING NEW"), "failed", None, "SOMETHING NEW"),
        (stopped("FAILED (non-zero exit code or other failure mode)"), "failed", None, "other failure mode"),
        (stopped("UNCORRECTABLE MEMORY ERROR AT 1"), "failed", None, "MEMORY ERROR"),
        (queued("HIBERNATING"), "unknown", None, "HIBERNATING"),
        (accounted("CANCELLED by 0", "0:0"), "cancelled", None, ""),
        (accounted("TIMEOUT", "0:0"), "failed", None, "TIMEOUT"),
        (accounted("NODE_FAIL", "0:0"), "failed", None, "NODE_FAIL"),
        (accounted("FAILED", "7:0"), "failed", 7, ""),
        (
            recorded(exit=0, stopped="yes", notice="*** JOB 5 ON a CANCELLED AT 1 DUE TO TIME LIMIT ***"),
            "failed",
            None,
            "TIMEOUT",
        ),
        (recorded(exit=0, stopped="yes"), "failed", None, "SIGTERM"),
    ],
)
def test_the_state_decides_and_not_the_exit_code(seen, status, code, detail):
    observed = states.observe(JOB, "5", seen, 0)
    assert (observed.status, observed.exit_code, detail in observed.detail) == (status, code, True)


def test_an_answer_with_no_row_is_no_absence():
    with pytest.raises(ValueError, match="JOBID"):
        sightings.from_squeue("JOBID STATE")


@pytest.mark.parametrize("odd", ["2|RUNNING", "2|N/A|RUNNING|new" + "|x" * 13, "2|0-99999|PENDING|0" + "|x" * 13])
def test_an_odd_row_fails_only_its_own_job_and_only_the_accounts_jobs_are_loaded(agent, fake_agents, monkeypatch, odd):
    def slurm_says(*rows):
        def run(cluster, *argv, **_):
            asked.append(argv)
            return {"exit_code": 0, "stdout": "\n".join(rows) if argv[0] == "squeue" else "", "stderr": ""}

        monkeypatch.setattr(Cluster, "run", run)

    def row(number, state, code=0):
        name = Resource.objects.get(run_id=number).memo["name"]
        return f"{number}|N/A|{state}|{code}|0|100|160|1|1|1|cpu=1|N/A|N/A|N/A|None|{name}|/job.sh"

    def accept(platform, job):
        return Observation(status="queued", answer="", native_id=job.run_id)

    asked = []
    monkeypatch.setattr(SlurmPlatform, "_read_reply", accept)
    replies = [agent.submit("slurm", ["--wrap", "true"], number) for number in "123"]
    slurm_says("Welcome to the cluster", row("1", "COMPLETED"), odd, row("3", "CANCELLED", ""))
    fake_agents.poll()
    now = [agent.get(reply) for reply in replies]
    assert [one["experiment"]["status"] for one in now] == ["succeeded", "queued", "cancelled"]
    assert odd[:9] in now[1]["monitoring"]["query_error"]
    assert ["--me" in argv for argv in asked if argv[0] == "squeue"] == [True]


@pytest.mark.parametrize("unknown", ["--container-writable", "--spread-segments", "--site=1", "--site 1"])
@pytest.mark.parametrize(("following", "option"), [("--gpus=8", ("--gpus", "8")), ("-t 10", ("--time", "10"))])
def test_an_unknown_option_does_not_change_how_the_next_is_read(unknown, following, option):
    assert sbatch.read_script(f"#!/bin/sh\n#SBATCH {unknown}\n#SBATCH {following}").line.options[1:] == [option]
    line = sbatch.read_args([unknown.replace(" ", "="), *following.split(), "s.sh"])
    assert (line.options[1:], line.words) == ([option], ["s.sh"])


def test_the_script_may_follow_an_unknown_flag():
    assert sbatch.read_args(["--mem", "4G", "--container-writable", "s.sh"]).words == ["s.sh"]
    assert sbatch.read_args(["--container-writable", "--", "s.sh", "x"]).words == ["s.sh", "x"]


def test_the_gpu_cap_holds_behind_an_unknown_flag(agent, fake_agents, api):
    api.patch(f"/api/projects/{fake_agents.project.id}/experiment-policy", {"gpuHoursCap": 0})
    (agent.directory / "s.sh").write_text("#!/bin/sh\n#SBATCH --container-writable\n#SBATCH --gpus=8\n")
    assert agent.submit("slurm", ["s.sh"], "r")["code"] == "gpu_hours_spent"


def test_a_node_failure_is_final_once_the_job_has_left_the_queue_and_absence_alone_never_is():
    assert isinstance(states.observe(JOB, "5", recorded(started=100), 0), Missing)
    failed = dataclasses.replace(JOB, state="NODE_FAIL")
    assert (
        states.observe(failed, "5", states.not_requeued(failed, states.unaccounted(failed, [])), 0).status == "failed"
    )
    assert states.not_requeued(JOB, states.unaccounted(JOB, [])) == []


@pytest.mark.parametrize(
    ("where", "gpus"),
    [
        ({}, 0),
        ({"alloc": "cpu=4,gres/gpu=3,gres/gpu:a100=3,gres/gpumem=80"}, 3),
        ({"tres": "gres:gpu:2|N/A|N/A"}, 2),
        ({"tres": "N/A|gres/gpu:a100:4|N/A"}, 8),
        ({"tres": "N/A|gpu:3g.20gb|N/A"}, 2),
        ({"tres": "N/A|N/A|cpu=2,gres/gpu=1"}, 3),
    ],
)
def test_gpus_are_counted_in_each_spelling(where, gpus):
    assert queued("RUNNING", **where)[0].gpus == gpus


@given(st.lists(st.lists(st.sampled_from(["PENDING", "RUNNING", "COMPLETED", "FAILED", None]), min_size=3, max_size=3)))
def test_an_array_succeeds_only_if_each_element_was_seen_to_and_counts_each_once(rounds):
    job = dataclasses.replace(JOB, elements=[Elements(indices="0-2", count=3, status="queued", state="")])
    ended = {}
    for words in rounds:
        words = [word and ended.get(index, word) for index, word in enumerate(words)]
        seen = states.observe(
            job, "5", [one for i, word in enumerate(words) if word for one in queued(word, index=i)], 0
        )
        if isinstance(seen, Missing):
            continue
        ended |= {index: word for index, word in enumerate(words) if word in ("COMPLETED", "FAILED")}
        assert (seen.status == "succeeded") == (list(ended.values()) == ["COMPLETED"] * 3)
        assert (seen.status in FINAL) <= (not {"PENDING", "RUNNING"} & set(words))
        assert sum(group.count for group in seen.elements) == 3
        assert sum(group.seconds for group in seen.elements) == 60 * len(ended)
        job = dataclasses.replace(job, elements=seen.elements)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_indices_survive_being_spelt(some):
    assert indices.read(indices.spell(some)) == sorted(some)


@pytest.mark.parametrize(
    ("code", "said", "refusal"),
    [
        (1, "Batch job submission failed: Job violates accounting/QOS policy (job submit limit)", True),
        (1, "Batch job submission failed: Unable to contact slurm controller (connect failure)", True),
        (255, "sbatch: error: Invalid --time specification", True),
        (1, "Batch job submission failed: Unable to contact slurm controller (receive failure)", False),
        (1, "Batch job submission failed: Zero Bytes were transmitted or received", False),
        (1, "Batch job submission failed: Something new", False),
        (-9, "", False),
        (0, "", False),
    ],
)
def test_only_a_named_cause_is_a_refusal(code, said, refusal):
    assert sbatch.is_refusal(code, said) == refusal


@given(
    st.lists(
        st.sampled_from(["-o", "x", "--out=y", "-Hc2", "--wrap", "--", "-", "--nice", "--mem", "--new", "s.sh"]),
        min_size=1,
    )
)
def test_our_spelling_of_sbatchs_arguments_means_the_same(args):
    try:
        line = sbatch.read_args(args)
    except Invalid:
        return
    assert sbatch.read_args([*line.spelt_options(), "--", *line.words]) == line


@pytest.mark.parametrize(
    ("args", "script", "says"),
    [
        (["--time=5"], "", "with a script or with --wrap"),
        (["--site-option", "x", "s.sh"], "#!/bin/sh", "Write --site-option=VALUE"),
        (["-Z", "s.sh"], "#!/bin/sh", "Use its long name"),
        (["s.sh"], "#!/bin/sh\n#SBATCH --site-flag\n#SBATCH --wait", "The server does the waiting"),
        (["s.sh"], "#!/bin/sh\n#SBATCH --site-flag\n#SBATCH hetjob", "heterogeneous"),
        (["python3", "train.py"], "", "use --wrap"),
        (["-HW", "s.sh"], "", "The server does the waiting"),
        (["--test", "s.sh"], "", "nothing to watch"),
        (["--outp=/etc/x", "s.sh"], "#!/bin/sh", "outside its file scope"),
        (["-D", "..", "s.sh"], "#!/bin/sh", "has '..'"),
        (["s.sh"], "echo", "#!/bin/bash"),
        (["s.sh"], "#!/bin/sh\n\n#SBATCH -e /etc/x", "outside its file scope"),
        (["s.sh"], "#!/bin/sh\n#SBATCH --wait", "The server does the waiting"),
        (["s.sh"], "#!/bin/sh\n#SBATCH hetjob", "heterogeneous"),
        (["-a", "0-999999999", "s.sh"], "#!/bin/sh", "at most 10,000"),
        (["-a", "9-0", "s.sh"], "#!/bin/sh", "no elements"),
    ],
)
def test_bad_submissions_say_why_and_store_nothing(agent, args, script, says):
    (agent.directory / "s.sh").write_text(script)
    assert says in agent.submit("slurm", args, "r")["error"]
    assert not Resource.objects.exists()


def test_duplicates_are_still_named_in_the_result(agent, fake_agents, monkeypatch):
    def slurm_says(seen):
        named = [dataclasses.replace(seen[0], name=Resource.objects.get().memo["name"])]
        monkeypatch.setattr(Cluster, "queue", lambda *_, **__: {"5": named, "6": named})
        fake_agents.poll()

    monkeypatch.setattr(SlurmPlatform, "_read_reply", lambda *_: "Socket timed out.")
    experiment = agent.submit("slurm", ["--wrap", "true"], "r")["experiment"]["id"]
    slurm_says(queued("RUNNING")), slurm_says(queued("COMPLETED"))
    facts = agent("get_result", id=experiment)["facts"]
    assert (facts["status"], facts.get("problem")) == (
        "succeeded",
        "Slurm made it more than once. Only 5 is watched, and not 6.",
    )
