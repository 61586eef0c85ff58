from tests.methods.cast import bridged, example

# Each of the two waits for the other, so neither can end unless both run at once.
MEET = """
import os, pathlib, time
pathlib.Path({folder!r}, {name!r}).touch()
while len(os.listdir({folder!r})) < 2:
    time.sleep(0.02)
"""


def raven(server, restart):
    """Needs a lab without the sandbox, for the folder in which the specialists meet."""
    folder = server.lab.folder
    tool = '[specialists.specialist_a.tools.run_python]\ndescription = "d"\nfiles = "run_python.py"\n'
    tool += 'command = "{python} run_python.py {payload}"\n[[memories]]'
    (meeting := folder / "meeting").mkdir()
    with bridged(server, "raven-host", example("raven-host", folder / "raven", ("[[memories]]", tool))) as cast:
        a, b = cast.specialist_a, cast.specialist_b
        nodes = [
            {"id": "a", "task": "One"},
            {"id": "b", "task": "Two"},
            {"id": "c", "task": "Both", "dependsOn": ["a"]},
        ]
        cast.main.record_host_plan(graph={"nodes": nodes}, assignments={"a": a.name, "b": b.name, "c": b.name})
        queued = {}
        for actor, node in [(a, "a"), (b, "b")]:
            payload = {"code": MEET.format(folder=str(meeting), name=node)}
            queued[actor] = actor.specialist_step(nodeId=node, instanceId=node, operation="run_python", payload=payload)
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
        assert cast.check_evidence() > 10
        return cast
