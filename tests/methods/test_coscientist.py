"""Coscientist's operations on the example as it comes: with its table, and without the simulator."""

import csv
import hashlib
import json
import socket
import statistics

import pytest

from apps.errors import Refusal
from apps.knowledge import library
from apps.knowledge.arguments import AddArguments
from apps.runners.models import Environment, Revision
from tests import sample
from tests.methods.cast import EXAMPLES, Cast, example
from tests.methods.chemist import compiled, granted, left, observed, register, source
from tests.methods.simulator import DILUTION, MANUAL, METHOD, PLAN

TABLE = EXAMPLES / METHOD / "synthetic-yields.csv"
SCREEN = """
def run(lab):
    for ligand in ("L1", "L3"):
        lab.measure(ligand, ligand=ligand, base="Phosphate", temperature_c=80)
    lab.measure("between", ligand="L3", base="phosphate", temperature_c=70)
"""
SCREENING = {
    "title": "Screen <i>ligands</i>",
    "objectiveId": "yield",
    "samples": [{"id": "L1"}, {"id": "L3", "parameters": {"ligand": "L3"}}, {"id": "between"}],
    "budget": {"runs": 2},
}


@pytest.fixture
def cast(sandboxed, console):
    return Cast.create(console, METHOD)


def changed(console, tmp_path, *changes, **more):
    return Cast.create(console, METHOD, example(METHOD, tmp_path / "scope", *changes, **more))


def yields(ligand):
    rows = csv.reader(TABLE.read_text().splitlines())
    return [float(row[3]) for row in rows if row[:3] == [ligand, "phosphate", "80"]]


def test_an_experiment_on_the_table_gives_its_rows_and_says_what_they_are(cast, client, console):
    submitted = granted(cast, compiled(cast, SCREEN, "archive", register(cast, SCREENING)), uses=3)
    before = len(cast.replies)
    queued = cast.experiment.submit_experiment(**submitted)
    early = {"jobReceiptId": queued["jobId"], "interpretation": {"summary": "Too soon."}}
    assert cast.experiment.refused("record_observation", **early) == ("failed", "job_not_ended")
    job = cast.experiment.finish(queued)
    first, second, between = job["receipt"]["result"]["samples"]
    assert [[one["value"] for one in found["readings"]] for found in (first, second)] == [yields("L1"), yields("L3")]
    assert (between["state"], between["readings"]) == ("no_data", [])

    claim = {"summary": "All of it reacted.", "yield_percent": 100}
    seen = cast.experiment.record_observation(jobReceiptId=job["receiptId"], interpretation=claim)
    kept = json.loads(cast.audit.text(seen["artifactId"]))
    assert (kept["interpretation"], kept["jobReceipt"]["id"]) == (claim, job["receiptId"])
    again = observed(cast, cast.experiment.finish(cast.experiment.submit_experiment(**submitted)))
    value = cast.optimization.evaluate_objective(observationIds=[seen["observationId"], again], objectiveId="yield")
    best = max(yields("L1"), yields("L3"), key=sum)
    assert (value["value"], value["uncertainty"]) == pytest.approx((sum(best) / 2, statistics.stdev(best) / 2**0.5))
    assert ([one["count"] for one in value["estimates"]], len(value["leftOut"])) == ([2, 2], 2)
    assert cast.experiment.refused("submit_experiment", **submitted) == ("blocked", "budget_exhausted")
    assert left(cast, "archive") == {"vials": 14}

    for labelled in (queued, job["receipt"]["inputs"], job["receipt"]["result"], seen, kept, value):
        assert (labelled["mode"], labelled["physical"], labelled["synthetic"]) == ("historical-data", False, True)
    assert cast.planner.get_state()["state"]["physicalRunCount"] == 0
    assert f'"value": {best[0]}' not in json.dumps(cast.replies[:before])
    exported = cast.audit.export_evidence(selection=[again, job["jobId"], submitted["authorizationId"]])
    listed = json.loads(cast.audit.text(exported["manifestId"]))["evidence"]
    assert [one["kind"] for one in listed] == ["observation", "job-receipt", "authorization"]

    client.force_login(console.user)
    page, dossier = (client.get(url).text for url in (cast.issued["url"], f"/authorizations/{listed[2]['subject']}"))
    assert ("made-up data" in page, "0 of 2 experiments ran on a robot" in page, "made up" in dossier) == (True,) * 3
    assert "None is interpolated" in page
    assert "<i>ligands" not in page + dossier


def test_a_submission_is_held_to_its_plan_its_ranges_and_its_supplies(sandboxed, console, tmp_path):
    cast = changed(console, tmp_path, ("amount = 20,", "amount = 2,"))
    plan = SCREENING | {"constraints": {"temperature_c": {"maximum": 75}}}
    plan["samples"] = [{"id": "L1", "parameters": {"ligand": "L2", "temprature_c": 200}}, {"id": "L3"}, {"id": "L4"}]
    submitted = granted(cast, compiled(cast, SCREEN, "archive", register(cast, plan)))
    problems = cast.experiment.send("submit_experiment", **submitted)["data"]["problems"]
    assert [one["message"].partition(", and")[0] for one in problems] == [
        "Step 1 has temperature_c 80",
        "The protocol measures 'L4' 0 times",
        "The protocol measures 'between' 1 times",
        "The plan has temprature_c",
        "The plan gives L1 ligand L2",
        "It needs 3 of vials",
    ]
    other = {"planId": register(cast, SCREENING)}
    assert cast.experiment.refused("submit_experiment", **submitted | other) == ("failed", "plan_mismatch")
    forged = {"compiledArtifactId": "configuration"}
    assert cast.experiment.refused("submit_experiment", **submitted | forged) == ("failed", "invalid_arguments")
    state = cast.planner.get_state()
    assert (state["authorizations"][0]["usesLeft"], state["state"]["runs"]) == (1, [])
    assert left(cast, "archive") == {"vials": 2}


def test_a_protocol_that_raises_gets_its_line_and_no_authorisation(cast):
    arguments = source(cast, "def run(lab):\n    lab.measure('a', base=None)\n", "archive", register(cast, SCREENING))
    job = cast.code.finish(cast.code.compile_protocol(**arguments))
    assert (job["state"], job["summary"]) == ("failed", "Line 2: base must be a finite number or a string")
    assert not cast.scope.authorizations.exists()
    hidden = {"code": SCREEN + "# \u202e"}
    assert cast.code.refused("compile_protocol", **arguments | hidden) == ("failed", "protocol_rejected")


def test_a_plan_is_kept_with_its_objective_and_the_sources_that_were_found(transactional_db, cast, console):
    note = b"Phosphate suits hindered ligands."
    library.add(console, cast.scope.session.project, AddArguments(name="bases.md"), note)
    found = cast.web_search.search_sources(query="phosphate hindered ligands", domains=["library"])["sources"][0]
    stored = cast.planner.register_experiment_plan(plan=SCREENING, evidenceIds=[found["sourceId"]])
    kept = json.loads(text := cast.audit.text(stored["artifactId"]))
    assert (found["text"], stored["sha256"]) == (note.decode(), hashlib.sha256(text.encode()).hexdigest())
    assert (kept["plan"], kept["objective"]["reading"]) == (SCREENING, "yield_percent")
    assert kept["evidence"][0]["sha256"] == found["sha256"]
    unknown = {"plan": SCREENING | {"objectiveId": "purity"}, "evidenceIds": ["configuration"]}
    assert cast.planner.refused("register_experiment_plan", **unknown) == ("failed", "objective_not_found")
    ignored = unknown | {"plan": SCREENING | {"limits": {"temperature_c": {"maximum": 60}}}}
    assert "use constraints" in cast.planner.send("register_experiment_plan", **ignored)["data"]["message"]


def test_only_manuals_of_the_devices_version_are_searched_or_cited(console, tmp_path):
    old = '{ file = "old.md", version = "8.0.0" }'
    versions = [
        ('{ file = "ot2.md"', f'{old}, {{ file = "ot2.md"'),
        ('"archive.md", version = "1"', '"archive.md", version = "0"'),
    ]
    cast = changed(console, tmp_path, *versions, files={"old.md": "The pipette aspirates up to 1000 µL."})
    found = cast.documentation.search_device_docs(deviceId="ot2", query="How fast may it aspirate?")
    span = found["spans"][0]
    assert (span["heading"].endswith("The pipette"), span["version"]) == (True, "9.0.0")
    assert (span["sha256"], span["text"]) == (
        hashlib.sha256(MANUAL.encode()).hexdigest(),
        MANUAL[span["start"] : span["end"]],
    )
    assert cast.evidence[span["url"]][1] == span["sha256"]
    assert (found["leftOut"], "1000" in str(found["spans"])) == (["old.md (8.0.0)"], False)
    assert cast.preflight.refused("search_device_docs", deviceId="archive", query="a") == ("blocked", "manual_mismatch")


def test_another_devices_manual_does_not_do(cast):
    arguments = source(cast, SCREEN, "ot2", register(cast, SCREENING)) | {"deviceId": "archive"}
    assert cast.code.refused("compile_protocol", **arguments) == ("failed", "manual_mismatch")


def test_without_the_simulator_its_device_is_blocked_until_an_environment_has_it(cast, console, tmp_path):
    reply = cast.code.send("compile_protocol", **source(cast, DILUTION, "ot2", register(cast, PLAN)))
    assert (reply["status"], reply["data"]["code"]) == ("blocked", "device_not_set_up")
    assert "environment create opentrons opentrons==9.0.0" in reply["data"]["message"]

    record = "lib/python3.11/site-packages/opentrons-9.0.0.dist-info/METADATA"
    sample.write(tmp_path / "env", {record: "Name: opentrons\nVersion: 9.0.0\n", "bin/python": "#!/bin/sh\n"})
    (tmp_path / "env/bin/python").chmod(0o755)
    made = {"created_by": console.user}
    environment = Environment.objects.create(runner="local", name="opentrons", language="python", **made)
    built = {"number": 1, "asked": [], "state": "ready", "on_disk": True, "prefix": str(tmp_path / "env")}
    environment.current = Revision.objects.create(environment=environment, **built, **made)
    environment.save()
    devices = Cast.create(console, METHOD).preflight.get_capabilities()["capabilities"]["devices"]
    assert [device["problem"] for device in devices] == [None, None]


def test_without_a_sandbox_no_code_of_an_agents_runs(console):
    cast, blocked = Cast.create(console, METHOD), ("blocked", "sandbox_unavailable")
    assert cast.code.refused("run_code", code="pass", inputArtifactIds=["configuration"]) == blocked
    assert (
        cast.code.refused("compile_protocol", **source(cast, SCREEN, "archive", register(cast, SCREENING))) == blocked
    )
    assert "only in a sandbox" in cast.preflight.get_capabilities()["capabilities"]["devices"][0]["problem"]
    assert not cast.scope.jobs.exists()


LIMITED = """
import json, socket, sys

def tried(action):
    try:
        return action() or "nothing"
    except (OSError, MemoryError) as error:
        return type(error).__name__

def fill():
    with open("large", "wb") as file:
        file.write(bytes(2**21))

found = [
    json.load(open(sys.argv[1]))["objective"],
    tried(lambda: socket.create_connection(("127.0.0.1", {port})).close()),
    tried(lambda: open({table!r}).read()),
    tried(lambda: len(bytearray(2**29))),
    tried(fill),
]
json.dump(found, open("out/found.json", "w"))
print("done")
"""


def test_code_gets_its_inputs_but_no_network_no_table_and_only_so_much(sandboxed, console, tmp_path):
    cast = changed(console, tmp_path, ("[budget]", "[code]\nmemory_mib = 256\nfile_mib = 1\n[budget]"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Of the example's own table, since /tmp is hidden anyway.
        Cast.create(console, METHOD)
        code = LIMITED.format(port=listener.getsockname()[1], table=str(TABLE))
        receipt = cast.code.finish(cast.code.run_code(code=code, inputArtifactIds=["configuration"]))["receipt"]
    (output,) = receipt["stages"][0]["outputs"]
    objective, network, table, *limits = json.loads(text := cast.code.text(output["artifactId"]))
    assert (objective, network) == (cast.scope.config.objective, "ConnectionRefusedError")
    assert (table in ("nothing", "PermissionError", "FileNotFoundError"), limits) == (True, ["MemoryError", "OSError"])
    outputs = {"found.json": hashlib.sha256(text.encode()).hexdigest()}
    assert receipt["result"] == {"exitCode": 0, "logTail": "done\n", "outputs": outputs}


def test_code_that_never_ends_is_stopped(sandboxed, console, tmp_path):
    cast = changed(console, tmp_path, ("[budget]", "[code]\ntimeout_seconds = 0.3\n[budget]"))
    job = cast.code.finish(cast.code.run_code(code="import time; time.sleep(999)", inputArtifactIds=["configuration"]))
    assert (job["state"], job["receipt"]["error"]["code"]) == ("failed", "timeout")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (('readings = ["yield_percent"]', 'readings = ["purity"]'), "has no column purity"),
        (('"opentrons-simulator"', '"opentrons-robot"'), "robot is required"),
        (("minimum = 40", "minimum = 400"), "the minimum is above the maximum"),
        (('"2:A2"', '"2:a01"'), "two supplies have the same well"),
    ],
)
def test_a_mistaken_declaration_makes_no_scope(console, tmp_path, change, cause):
    with pytest.raises(Refusal, match=cause):
        changed(console, tmp_path, change)
