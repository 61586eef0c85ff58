import pytest

from apps.methods.raven.backend import Raven
from tests.methods.cast import Cast, example

GRAPH = {
    "nodes": [
        {"id": "read", "task": "Read the notes", "role": "Research"},
        {"id": "time", "task": "Time a lookup"},
        {"id": "fix", "task": "Check a fix", "dependsOn": ["read", "time"]},
    ]
}
ASSIGNED = {"read": "specialist_a", "time": "specialist_b", "fix": "specialist_b"}


@pytest.fixture
def cast(console):
    cast = Cast.create(console, "raven-host")
    cast.main.record_host_plan(graph=GRAPH, assignments=ASSIGNED)
    return cast


def search(cast, **changes):
    step = {"nodeId": "read", "instanceId": "a", "operation": "search_notes", "payload": {"words": "list"}}
    return cast.specialist_a.specialist_step(**step | changes)


def python(cast, code, node="time"):
    return cast.specialist_b.specialist_step(
        nodeId=node, instanceId="b", operation="run_python", payload={"code": code}
    )


def judge(cast, node, verdict):
    return cast.judge.record_verdict(nodeId=node, verdict=verdict, evidenceIds=[node], rationale="I read it.")


def test_output_is_hidden_until_it_is_judged_complete(cast, sandboxed):
    queued = search(cast)
    assert "keeps those ids in a list" in cast.specialist_a.result(queued)["paragraphs"][0]
    result = cast.specialist_a.record_node_result(nodeId="read", result={"summary": "SECRET", "more": 1})
    told, other = len(cast.replies), cast.specialist_b
    assert other.get_job(jobId=queued["jobId"])["receipt"] is None
    assert other.get_node(nodeId="fix")["dependencies"][0]["visible"] is False
    assert other.get_request(originalRequestId=cast.replies[told - 1]["requestId"])["reply"] is None
    other.get_state(), other.get_node(nodeId="read"), cast.main.get_state()
    for named in ("read", queued["jobId"], result["resultArtifactId"], result["receiptId"]):
        assert other.refused("read_artifact", artifactId=named) == ("failed", "evidence_hidden")
        assert other.refused("export_evidence", selection=[named]) == ("failed", "evidence_hidden")
    step = {"nodeId": "fix", "instanceId": "b", "operation": "run_python", "payload": {}}
    assert other.refused("specialist_step", **step) == ("failed", "dependencies_unmet")
    assert not [word for word in ("SECRET", "those ids") if word in str(cast.replies[told:])]

    assert cast.judge.get_node(nodeId="read")["summary"] == "SECRET"
    other.finish(python(cast, "open('out/t.txt', 'w').write('slow')"))
    other.record_node_result(nodeId="time", result={"summary": "timed"})
    judge(cast, "read", "complete"), judge(cast, "time", "complete")
    assert [one["summary"] for one in other.get_node(nodeId="fix")["dependencies"]] == ["SECRET", "timed"]
    job = other.finish(
        python(cast, "print(open('in/time/t.txt').read(), open('in/read/node-result.json').read())", "fix")
    )
    assert other.text(job["receipt"]["stages"][0]["logArtifactId"]).startswith("slow {")
    assert cast.main.get_state()["state"]["memories"]["TEM"] == 2


def test_a_node_has_three_attempts_whatever_batches_come_between(cast):
    for left, verdict in [(2, "incomplete"), (1, "invalid"), (0, "unavailable")]:
        failed = cast.specialist_a.record_node_result(nodeId="read", result={"summary": verdict})
        assert judge(cast, "read", verdict)["attemptsLeft"] == left
        assert cast.specialist_b.refused("read_artifact", artifactId=failed["resultArtifactId"])[1] == "evidence_hidden"
        assert cast.main.record_host_plan(graph=GRAPH, assignments=ASSIGNED)["recordedAs"] == "new_batch"
    assert cast.specialist_a.refused("record_node_result", nodeId="read", result={"summary": "s"}) == (
        "failed",
        "attempts_exhausted",
    )
    for name in ("new", "time"):
        renamed = {"graph": {"nodes": [{"id": name, "task": "read  THE notes"}]}, "assignments": {name: "specialist_a"}}
        assert cast.main.refused("record_host_plan", **renamed)[1] == "node_renamed"
    verdicts = [one["verdict"] for one in cast.audit.get_node(nodeId="read")["verdicts"]]
    assert verdicts == ["incomplete", "invalid", "unavailable"]


def test_strict_host_is_blocked_at_preflight_and_says_what_is_lacking(console, tmp_path):
    cast = Cast.create(console, "raven-host", example("raven-host", tmp_path / "s", ("limited-batch", "Strict_Host")))
    for operation in ("get_capabilities", "get_roster"):
        reply = cast.preflight.send(operation)
        assert (reply["status"], reply["data"]["code"]) == ("blocked", "strict_host_unsupported")
        assert "cancelling work in flight" in reply["data"]["message"]
    assert cast.main.refused("record_host_plan", graph=GRAPH, assignments=ASSIGNED)[0] == "blocked"


def test_what_the_contract_cannot_do_is_reported_as_unsupported(cast):
    unsupported, node = ("blocked", "unsupported"), {"id": "n", "task": "t"}
    assert cast.main.get_roster()["gaps"] == ["Design", "Oncall"]
    graph = {"nodes": [node | {"skills": ["s"]}]}
    assert cast.main.refused("record_host_plan", graph=graph, assignments={"n": "specialist_a"}) == unsupported
    three = {name: {"actor": actor, "instanceId": name} for name, actor in ASSIGNED.items()}
    assert cast.main.refused("record_host_plan", graph=GRAPH, assignments=three) == unsupported
    stint, cited = {"round": 1, "stopReason": "done"}, {"evidenceIds": ["batch-1"]}
    for more in ({"autoAdvance": True}, {"transition": "replan"}):
        assert cast.main.refused("record_stint", stint=stint | more, **cited) == unsupported
    search(cast)
    step = {"nodeId": "read", "instanceId": "third", "operation": "search_notes", "payload": {}}
    assert cast.specialist_a.refused("specialist_step", **step) == unsupported
    assert cast.specialist_a.refused("specialist_step", **step | {"operation": "run_python"})[1] == "not_configured"
    assert cast.main.refused("record_host_plan", graph=GRAPH, assignments=ASSIGNED) == unsupported

    recorded = cast.main.record_stint(stint=stint | {"lesson": "Read first.", "successorGraph": GRAPH}, **cited)
    state = cast.main.get_state()["state"]
    assert (recorded["budget"]["jobs"]["used"], state["batch"]["number"], state["memories"]["SPM"]) == (1, 1, 1)


def test_a_specialist_keeps_its_instance_in_the_next_batch_and_the_other_cannot_take_it(cast):
    cast.specialist_a.finish(search(cast))
    cast.judge.record_verdict(nodeId="read", verdict="incomplete", evidenceIds=["batch-1"], rationale="No result.")
    cast.main.record_host_plan(graph=GRAPH, assignments=ASSIGNED)
    step = {"nodeId": "time", "instanceId": "a", "operation": "run_python", "payload": {}}
    assert cast.specialist_b.refused("specialist_step", **step) == ("blocked", "unsupported")
    assert search(cast)["attempt"] == 2


def test_either_specialist_takes_any_role_of_the_roster_with_its_tools(cast):
    swapped = {"read": {"actor": "specialist_b", "instanceId": "b"}, "time": {"actor": "specialist_a", "role": "Code"}}
    cast.main.record_host_plan(graph=GRAPH, assignments=swapped)
    a, b, step = cast.specialist_a, cast.specialist_b, {"payload": {}, "operation": "search_notes"}
    assert [b.get_node(nodeId="read")[name] for name in ("instanceId", "role")] == ["b", "Research"]
    assert b.refused("specialist_step", nodeId="read", instanceId="other", **step) == ("blocked", "unsupported")
    assert a.refused("specialist_step", nodeId="time", instanceId="a", **step) == ("blocked", "not_configured")
    gap = {"graph": GRAPH, "assignments": {"time": {"actor": "specialist_a", "role": "Design"}}}
    assert cast.main.refused("record_host_plan", **gap) == ("blocked", "not_configured")
    assert b.specialist_step(nodeId="read", instanceId="b", **step)["attempt"] == 1
    assert a.specialist_step(nodeId="time", instanceId="a", **step | {"operation": "run_python"})["attempt"] == 1


def test_a_later_batch_builds_only_on_nodes_that_are_judged_complete(cast):
    a, later = cast.specialist_a, {"graph": {"nodes": GRAPH["nodes"][2:]}, "assignments": {"fix": "specialist_a"}}
    cast.main.record_host_plan(graph=GRAPH, assignments={"specialist_a": ["read", "time"], "specialist_b": "idle"})
    assert "unassigned" in str(Raven().page(cast.scope)["graph"])
    assert a.refused("record_node_result", nodeId="fix", result={"summary": "s"})[1] == "not_assigned"
    unavailable = {"nodeId": "fix", "verdict": "unavailable", "evidenceIds": ["batch-2"], "rationale": "Idle."}
    assert cast.judge.refused("record_verdict", **unavailable)[1] == "not_assigned"
    for node, verdict in [("read", "complete"), ("time", "invalid")]:
        a.record_node_result(nodeId=node, result={"summary": verdict})
        judge(cast, node, verdict)
    assert "'time', which is not among its nodes" in cast.main.send("record_host_plan", **later)["data"]["message"]
    a.record_node_result(nodeId="time", result={"summary": "mended"})
    judge(cast, "time", "complete")
    assert cast.main.record_host_plan(**later)["attemptsUsed"] == {"fix": 0}
    assert [one["summary"] for one in a.get_node(nodeId="fix")["dependencies"]] == ["complete", "mended"]


def test_a_manifest_is_as_hidden_as_what_it_lists(cast):
    for actor, node in [(cast.specialist_a, "read"), (cast.specialist_b, "time")]:
        actor.record_node_result(nodeId=node, result={"summary": "s"})
    one = cast.specialist_a.export_evidence(selection=["read", "configuration"])["manifestId"]
    both = cast.judge.export_evidence(selection=["read", "time"])["manifestId"]
    for actor, manifest in [(cast.specialist_b, one), (cast.specialist_a, both), (cast.specialist_b, both)]:
        assert actor.refused("read_artifact", artifactId=manifest) == ("failed", "evidence_hidden")
    judge(cast, "read", "complete")
    assert "node-result" in cast.specialist_b.text(one)
    assert "node-result" in cast.audit.text(both)


def test_a_node_does_not_pass_for_other_evidence_with_its_id(cast):
    names = ["configuration", "arxiv:1/full-text"]
    graph = {"nodes": [{"id": name, "task": name} for name in names]}
    cast.main.record_host_plan(graph=graph, assignments=dict.fromkeys(names, "specialist_a"))
    for name in names:
        cast.specialist_a.record_node_result(nodeId=name, result={"summary": "made up"})
    assert cast.judge.read_artifact(artifactId=names[0])["kind"] == "configuration"
    assert cast.judge.refused("read_artifact", artifactId=names[1]) == ("failed", "evidence_not_found")


def test_a_dependency_that_is_spelt_another_way_is_not_dropped(cast):
    first, second = {"id": "a", "task": "a"}, {"id": "b", "task": "b"}
    graphs = [{"nodes": [first, second | {name: ["a"]}]} for name in ("depends_on", "dependencies")]
    for graph in [*graphs, {"nodes": [first, second], "edges": [{"from": "a", "to": "b"}]}]:
        reply = cast.main.send("record_host_plan", graph=graph, assignments=dict.fromkeys("ab", "specialist_a"))
        assert (reply["status"], "dependsOn" in reply["data"].get("message", "")) == ("failed", True)
    shapes = cast.main.get_capabilities()["schemas"]["record_host_plan"]["$defs"]
    assert "dependsOn" in shapes["HostNode"]["properties"]


def test_a_tool_finds_each_dependency_under_its_id(cast):
    names, b = ["step 1.2", "实" * 30 + "a", "实" * 30 + "b", "../up"], cast.specialist_b
    nodes = [*({"id": name, "task": name} for name in names), {"id": "last", "task": "t", "dependsOn": names}]
    cast.main.record_host_plan(graph={"nodes": nodes}, assignments=dict.fromkeys([*names, "last"], b.name))
    b.result(python(cast, "import os; os.mkdir('out/node-result.json'); open('out/node-result.json/x', 'w')", names[0]))
    for name in names:
        b.record_node_result(nodeId=name, result={"summary": name})
        judge(cast, name, "complete")
    code = "import json, pathlib\nread = lambda one: json.loads((one / 'node-result.json').read_bytes())['nodeId']\n"
    code += "json.dump({read(one): one.name for one in pathlib.Path('in').iterdir()}, open('out/result.json', 'w'))"
    found = b.result(python(cast, code, "last"))
    assert found.pop("../up").startswith("____up-")
    assert found == {name: name for name in names[:3]}
