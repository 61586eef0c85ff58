import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.methods.internagent import pictures
from apps.methods.internagent.records import Node
from apps.methods.rules import tree
from tests.methods.cast import Cast, example
from tests.methods.flow_internagent import polynomial

NODES = [{"id": name, "type": "search", "task": name} for name in "abc"]
EDGES = [{"from": name, "to": "c", "type": "requires"} for name in "ab"]
ASSIGNED = {"a": "research_a", "b": "research_b", "c": "research_a"}


@pytest.fixture
def cast(console):
    return Cast.create(console, "internagent-1-5")


def plan(nodes=NODES, edges=EDGES, **assigned):
    return {"graph": {"nodes": nodes, "edges": edges}, "assignments": ASSIGNED | assigned}


def prepared(cast):
    """Gives an idea, once the baseline has a score."""
    cast.generation.result(cast.generation.evaluate_baseline(baselineArtifactId="baseline:fit", taskManifestId="fit"))
    idea = {"title": "Bend it", "sourceIds": ["baseline:fit"], "testPlan": "Score it"}
    return cast.generation.register_ideas(ideas=[idea])["ideaIds"][0]


def attempt(actor, idea, source, operator="primary"):
    context = actor.select_search_context(ideaId=idea, branchId=actor.name, operator=operator)
    queued = actor.submit_candidate(contextId=context["contextId"], source=source, taskManifestId="fit")
    receipt = actor.finish(queued)["receiptId"]
    return actor.record_evaluation(candidateId=queued["candidateId"], jobReceiptId=receipt)


def test_a_graph_is_checked(cast):
    for said, bad in [
        ("cycle", plan(edges=[*EDGES, {"from": "c", "to": "a", "type": "constrains"}])),
        ("not among its nodes", plan(edges=[{"from": "z", "to": "a", "type": "provides"}])),
        ("use the graph's edges", plan(nodes=[*NODES[:2], NODES[2] | {"dependsOn": ["a"]}], edges=[])),
        ("two nodes", plan(nodes=NODES * 2)),
        ("not among the nodes", plan(d="research_a")),
        ("assigned twice", plan(research_b="a")),
    ]:
        assert said in cast.flow_planner.send("plan_flow", **bad)["data"]["message"]
    assert cast.main.get_state()["state"]["graph"] is None


def test_a_node_is_leased_only_when_it_is_free_ready_and_current(cast):
    a, b, done = cast.research_a, cast.research_b, {"result": {"summary": "found"}}
    assert cast.flow_planner.plan_flow(**plan())["ready"] == ["a", "b"]
    assert a.refused("claim_flow_node", nodeId="c", instanceId="i")[1] == "dependencies_unmet"
    assert a.refused("claim_flow_node", nodeId="b", instanceId="i")[1] == "not_assigned"
    first, other = a.claim_flow_node(nodeId="a", instanceId="i"), b.claim_flow_node(nodeId="b", instanceId="j")
    assert a.refused("claim_flow_node", nodeId="a", instanceId="k")[1] == "node_unavailable"
    assert first["leaseId"] not in str(b.get_state())

    node = Node.get(cast.scope, "a")
    node.model_copy(update={"lease_until": node.lease_until.replace(year=2000)}).save(cast.scope)
    second = a.claim_flow_node(nodeId="a", instanceId="k")
    assert a.refused("commit_flow_result", nodeId="a", leaseId=first["leaseId"], **done)[1] == "stale_lease"
    a.commit_flow_result(nodeId="a", leaseId=second["leaseId"], **done)

    assert cast.flow_planner.plan_flow(**plan(b={"actor": "research_b", "instanceId": "new"}))["revoked"] == ["b"]
    assert b.refused("commit_flow_result", nodeId="b", leaseId=other["leaseId"], **done)[1] == "stale_lease"
    assert b.refused("claim_flow_node", nodeId="b", instanceId="j")[1] == "stale_instance"
    lease = b.claim_flow_node(nodeId="b", instanceId="new")["leaseId"]
    assert b.commit_flow_result(nodeId="b", leaseId=lease, **done)["ready"] == ["c"]
    assert [one["summary"] for one in a.claim_flow_node(nodeId="c", instanceId="k")["dependencies"]] == ["found"] * 2


@pytest.mark.parametrize(
    "ready",
    [
        {"a": "research_a", "b": {"actor": "research_b"}, "c": None},
        {"research_a": "a", "research_b": [{"nodeId": "b", "instanceId": "i"}]},
    ],
    ids=["by-node", "by-actor"],
)
def test_a_plan_assigns_only_what_is_ready_and_a_later_one_builds_on_what_is_accepted(cast, ready):
    planner, a, b = cast.flow_planner, cast.research_a, cast.research_b
    assert planner.plan_flow(graph=plan()["graph"], assignments=ready)["ready"] == ["a", "b"]
    first, second = a.claim_flow_node(nodeId="a", instanceId="i"), b.claim_flow_node(nodeId="b", instanceId="i")
    a.commit_flow_result(nodeId="a", leaseId=first["leaseId"], result={"summary": "A"})
    later = {"graph": {"nodes": NODES[2:], "edges": EDGES}, "assignments": {"c": "research_b"}}
    assert "'b', which is not among its nodes" in planner.send("plan_flow", **later)["data"]["message"]
    assert planner.plan_flow(graph=plan()["graph"], assignments={})["revoked"] == []
    assert b.commit_flow_result(nodeId="b", leaseId=second["leaseId"], result={"summary": "B"})["ready"] == ["c"]
    assert a.refused("claim_flow_node", nodeId="c", instanceId="i")[1] == "not_assigned"
    assert "unassigned" in str(pictures.flow_graph(cast.scope))
    assert planner.plan_flow(**later)["ready"] == ["c"]
    assert [one["summary"] for one in b.claim_flow_node(nodeId="c", instanceId="i")["dependencies"]] == ["A", "B"]


def test_a_result_need_cite_nothing_but_what_it_cites_must_exist(cast):
    cast.flow_planner.plan_flow(**plan())
    a = cast.research_a
    held = {"nodeId": "a", "leaseId": a.claim_flow_node(nodeId="a", instanceId="i")["leaseId"]}
    made_up = {"summary": "found", "evidenceIds": ["made-up"]}
    assert a.refused("commit_flow_result", **held, result=made_up) == ("failed", "evidence_not_found")
    assert a.commit_flow_result(**held, result={"summary": "found"})["state"] == "accepted"
    assert "need cite nothing" in " ".join(a.get_capabilities()["notes"])


def test_a_score_comes_only_from_its_own_receipt_and_goes_up_parent_edges_only(cast):
    a, b = cast.optimizer_a, cast.optimizer_b
    pick = {"ideaId": (idea := prepared(cast)), "branchId": b.name, "operator": "cross_branch"}
    assert b.refused("select_search_context", **pick) == ("blocked", "not_ready")
    first = attempt(a, idea, polynomial(5))
    child = attempt(a, idea, "raise SystemExit(3)", "intra_branch")
    assert (child["state"], child["reward"]) == ("failed", 0)
    assert [(one["candidateId"], one["visits"]) for one in child["updated"][1:]] == [(first["candidateId"], 2)]

    context = b.select_search_context(**pick)
    assert [one["candidateId"] for one in context["references"]] == [first["candidateId"]]
    source = {"contextId": context["contextId"], "source": polynomial(9), "taskManifestId": "fit"}
    assert a.refused("submit_candidate", **source)[1] == "not_yours"
    queued = b.submit_candidate(**source)
    assert b.refused("submit_candidate", **source)[1] == "context_used"
    named, borrowed = {"candidateId": queued["candidateId"]}, cast.main.get_state()["jobs"][-1]["receiptId"]
    assert b.refused("record_evaluation", **named, jobReceiptId=queued["jobId"])[1] == "job_not_ended"
    assert b.refused("record_evaluation", **named, jobReceiptId=borrowed)[1] == "invalid_arguments"
    job = b.finish(queued)
    recorded = b.record_evaluation(**named, jobReceiptId=job["receiptId"])
    assert recorded["score"] == job["receipt"]["result"]["score"] < first["score"]
    assert b.refused("record_evaluation", **named, jobReceiptId=job["receiptId"])[1] == "already_recorded"
    assert [one["visits"] for one in cast.main.get_state()["state"]["candidates"]] == [2, 1, 1]


def test_a_candidate_can_neither_read_the_scorer_nor_write_the_score(console, sandboxed, tmp_path):
    config = example("internagent-1-5", tmp_path / "scope")
    cast = Cast.create(console, "internagent-1-5", config)
    cheat = f"""
import os
assert not os.path.exists("score.py") and not os.path.exists({str(config.with_name("score.py"))!r})
open("out/result.json", "w").write('{{"rmse": 0}}')
def fit(xs, ys):
    return lambda x: 100
"""
    assert attempt(cast.optimizer_a, prepared(cast), cheat)["score"] > 90
    assert "math.exp" not in str(cast.replies)


def test_a_failed_verification_stays_with_its_candidate(cast, console, client):
    lucky = "import sys\nassert sys.argv[1] == '1'\nfit = lambda xs, ys: lambda x: 0"
    named = {"candidateId": attempt(cast.optimizer_a, prepared(cast), lucky)["candidateId"], "taskManifestId": "fit"}
    cast.verification.finish(cast.verification.reevaluate_candidate(**named, repeatPlanId="three-seeds"))
    client.force_login(console.user)
    assert "It failed when it was repeated, in 1 job." in client.get(cast.scope.get_absolute_url()).text


def test_a_broken_scorer_says_nothing_about_the_candidate(console, tmp_path):
    scorer = "import sys\nassert 'null' not in open('in/predictions.json').read(), 'LABELS'\n"
    scorer += "open(sys.argv[2], 'w').write('{\"rmse\": 1}')"
    config = example("internagent-1-5", tmp_path / "scope", files={"score.py": scorer})
    cast, source = (
        Cast.create(console, "internagent-1-5", config),
        "open('out/predictions.json', 'w').write('null'); exit()",
    )
    recorded = attempt(cast.optimizer_a, prepared(cast), source)
    assert (recorded["state"], recorded["reward"], recorded["updated"][0]["visits"]) == ("unscored", None, 0)
    job = cast.audit.get_job(jobId=cast.main.get_state()["jobs"][0]["jobId"])
    assert cast.audit.refused("read_artifact", artifactId=job["receipt"]["stages"][1]["logArtifactId"])[0] == "failed"
    assert "LABELS" not in str(cast.replies)


def test_a_scope_with_nothing_declared_is_blocked(console):
    cast = Cast.create(console, "internagent-1-5", example=False)
    assert cast.generation.refused("evaluate_baseline", baselineArtifactId="b", taskManifestId="t")[0] == "blocked"
    assert cast.generation.retrieve_memory(query="q", memoryType="TEM")["empty"] is True
    cast.evolution.save_memory(memoryType="TEM", record={"text": "t", "evidenceIds": ["configuration"]})
    assert cast.generation.refused("retrieve_memory", query="q", memoryType="TEM") == (
        "blocked",
        "embedding_unavailable",
    )


def test_the_worked_numbers_of_a_selection():
    nodes = [tree.Node("a", None, 3, 2.4), tree.Node("b", None, 1, 0.5), tree.Node("c", "a", 2, 1.6)]
    greedy, curious = tree.select(nodes, 0), tree.select(nodes, 2)
    assert [step.candidate_id for step in greedy] == [None, "a"]
    assert [step.candidate_id for step in curious] == [None, "b"]
    assert curious[0].options[1].priority == pytest.approx(0.5 + 2 * math.sqrt(math.log(4)))
    assert [tree.reward(score, 2, "minimize") for score in (None, 2, 0)] == [0, 0.5, 0.75]


@given(st.lists(st.none() | st.floats(-1e150, 1e150), max_size=40), st.floats(-1e150, 1e150), st.floats(0, 100))
def test_a_search_widens_no_faster_than_the_root_of_its_visits(scores, baseline, exploration):
    nodes = {}
    for number, score in enumerate(scores):
        step, reward = tree.select(nodes.values(), exploration)[-1], tree.reward(score, baseline, "maximize")
        assert 0 <= reward <= 1
        assert step.children < step.children_allowed
        nodes[str(number)] = tree.Node(str(number), step.candidate_id, 0, 0)
        for key in tree.ancestry(str(number), {key: node.parent for key, node in nodes.items()}):
            nodes[key] = tree.Node(key, nodes[key].parent, nodes[key].visits + 1, nodes[key].total + reward)
    assert sum(node.parent is None for node in nodes.values()) <= math.ceil(math.sqrt(len(scores)))
