import pytest

from tests.methods.cast import Cast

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
