"""Two full cycles on the example, with the calls that the stock workflow's prompts ask for."""

from concurrent.futures import ThreadPoolExecutor

from tests.methods.cast import bridged

OSCILLATION = """
import numpy as np

def fit(xs, ys):
    def terms(x, decay, rate):
        return np.exp(-decay * np.array(x))[:, None] * np.cos(rate * np.array(x)[:, None] + [0, np.pi / 2])

    grid = [(decay, rate) for decay in np.linspace(0, 1, 21) for rate in np.linspace(1, 4, 61)]
    best = min(grid, key=lambda pair: np.linalg.lstsq(terms(xs, *pair), ys)[1][0])
    weights = np.linalg.lstsq(terms(xs, *best), ys)[0]
    return lambda x: (terms([x], *best) @ weights)[0]
"""


def polynomial(degree):
    return f"import numpy\n\ndef fit(xs, ys):\n    return numpy.polynomial.Polynomial.fit(xs, ys, {degree})\n"


def internagent(server):
    with bridged(server, "internagent-1-5") as cast, ThreadPoolExecutor(2) as pair:
        (task,) = cast.preflight.get_capabilities()["capabilities"]["tasks"]
        named, nodes, best = {"taskManifestId": task["taskManifestId"]}, {}, []

        def research(actor, node):
            lease = actor.claim_flow_node(nodeId=node, instanceId=actor.name)["leaseId"]
            (source, *_) = actor.search_sources(query="noise in measuring", domains=["physics", "nature.com"])[
                "sources"
            ]
            result = {"summary": source["title"], "evidenceIds": [source["sourceId"]]}
            return actor.commit_flow_result(nodeId=node, leaseId=lease, result=result)["resultArtifactId"]

        def optimise(actor, idea, operator, source):
            context = actor.select_search_context(ideaId=idea, branchId=actor.name, operator=operator)
            for point in [context["parent"], *context["references"]]:
                assert "def fit" in actor.text(point["sourceArtifactId"])
            job = actor.finish(queued := actor.submit_candidate(contextId=context["contextId"], source=source, **named))
            recorded = actor.record_evaluation(candidateId=queued["candidateId"], jobReceiptId=job["receiptId"])
            assert recorded["score"] == job["receipt"]["result"]["score"]
            assert [stage["exitCode"] for stage in job["receipt"]["stages"]] == [0, 0]
            return recorded | {"references": {point["branchId"] for point in context["references"]}}

        cycles = [
            (["primary", "primary"], [polynomial(3), polynomial(6)]),
            (["cross_branch", "cross_branch"], [polynomial(9), OSCILLATION]),
        ]
        for cycle, (operators, sources) in enumerate(cycles):
            new = {f"noise-{cycle}": "research_a", f"forms-{cycle}": "research_b"}
            edges = [{"from": old, "to": name, "type": "provides"} for old in nodes for name in new]
            nodes |= new
            edges += [{"from": name, "to": "answer", "type": "requires"} for name in new]
            graph = {
                "nodes": [{"id": name, "type": "search", "task": f"Read on {name}"} for name in nodes]
                + [{"id": "answer", "type": "answer", "task": "Sum up"}],
                "edges": edges,
            }
            assert cast.flow_planner.plan_flow(graph=graph, assignments=new)["ready"] == list(new)
            found = list(pair.map(research, [cast.research_a, cast.research_b], new))
            ideas = [{"title": title, "sourceIds": found, "testPlan": "Score it"} for title in ("Bend", "Oscillate")]
            ideas = cast.generation.register_ideas(ideas=ideas)["ideaIds"]
            queued = cast.generation.evaluate_baseline(baselineArtifactId=task["baselineArtifactId"], **named)
            baseline = cast.generation.result(queued)["score"]
            tried = list(pair.map(optimise, [cast.optimizer_a, cast.optimizer_b], ideas, operators, sources))
            winner = min(tried, key=lambda one: one["score"])["candidateId"]
            queued = cast.verification.reevaluate_candidate(candidateId=winner, repeatPlanId="three-seeds", **named)
            verified = cast.verification.result(queued)
            assert len({one["score"] for one in verified["measurements"]}) == 3
            best.append(verified["score"])
            record = {"text": f"Cycle {cycle} reached {verified['score']:.3f}.", "evidenceIds": [queued["jobId"]]}
            saved = [cast.evolution.save_memory(memoryType=store, record=record) for store in ("TEM", "SKM")]
            objective = {"text": "Find a form that oscillates.", "prompt": f"Prompt {cycle}", "ideaIds": ideas}
            updated = cast.evolution.update_research_objective(objective=objective, evidenceIds=[saved[0]["memoryId"]])
            assert updated["promptVersion"] == cycle + 1

        assert [one["references"] for one in tried] == [{"optimizer_b"}, {"optimizer_a"}]
        assert best[1] < best[0] < baseline
        assert cast.evolution.get_state()["state"]["memories"]["TEM"] == 2
        assert cast.evolution.export_evidence(selection=[winner, *found])["entries"] == 3
        assert cast.check_evidence() > 50
        return cast
