from tests.methods.cast import bridged

# Each of the two waits for the other, so neither can end unless both run at once.
MEET = """
import os, pathlib, time
pathlib.Path({folder!r}, {name!r}).touch()
while len(os.listdir({folder!r})) < 2:
    time.sleep(0.02)
"""


def raven(server, restart):
    """The calls that the stock workflow's prompts ask for. Needs a lab without the sandbox, for the meeting folder."""
    (meeting := server.lab.folder / "meeting").mkdir()
    with bridged(server, "raven-host") as cast:
        a, b = cast.specialist_a, cast.specialist_b
        slots = {actor: {"actor": actor.name, "instanceId": f"{actor.name}-1"} for actor in (a, b)}
        nodes = [
            {"id": "a", "task": "One", "role": "Code"},
            {"id": "b", "task": "Two", "role": "Code"},
            {"id": "c", "task": "Both", "dependsOn": ["a", "b"]},
        ]

        def step(actor, node, operation, **payload):
            instance = actor.get_node(nodeId=node)["instanceId"]
            return actor.specialist_step(nodeId=node, instanceId=instance, operation=operation, payload=payload)

        cast.main.record_host_plan(graph={"nodes": nodes}, assignments={"a": slots[a], "b": slots[b]})
        queued = {
            actor: step(actor, node, "run_python", code=MEET.format(folder=str(meeting), name=node))
            for actor, node in [(a, "a"), (b, "b")]
        }
        assert [actor.finish(job)["state"] for actor, job in queued.items()] == ["succeeded"] * 2

        for continuation in ("allowed", "allowed", "refused"):
            result = a.record_node_result(nodeId="a", result={"summary": "Not yet"})["resultArtifactId"]
            assert b.refused("read_artifact", artifactId=result) == ("failed", "evidence_hidden")
            judged = cast.judge.record_verdict(nodeId="a", verdict="incomplete", evidenceIds=[result], rationale="No.")
            assert judged["continuation"] == continuation
        fourth = {"nodeId": "a", "instanceId": "a", "operation": "run_python", "payload": {}}
        assert a.refused("specialist_step", **fourth) == ("failed", "attempts_exhausted")
        restart()
        assert a.refused("specialist_step", **fourth) == ("failed", "attempts_exhausted")

        result = b.record_node_result(nodeId="b", result={"summary": "Met"})["resultArtifactId"]
        cast.judge.record_verdict(nodeId="b", verdict="complete", evidenceIds=[result], rationale="Yes.")
        following = {"nodes": [{"id": "d", "task": "Look it up", "role": "Research", "dependsOn": ["b"]}]}
        stint = {"round": 1, "stopReason": "a is exhausted", "successorGraph": following}
        cast.main.record_stint(stint=stint, evidenceIds=[result])
        cast.main.record_host_plan(graph=following, assignments={"d": slots[b]})
        assert b.get_node(nodeId="d")["dependencies"][0]["summary"] == "Met"
        assert b.result(step(b, "d", "search_notes", words="list"))["paragraphs"]
        assert cast.check_evidence() > 10
        return cast
