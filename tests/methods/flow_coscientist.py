"""From the manual to the objective on Opentrons' real simulator, and then on a robot whose connection breaks."""

import hashlib

from tests import sample
from tests.lab import sign_in
from tests.methods import robot_mock, simulator
from tests.methods.cast import bridged
from tests.methods.chemist import compiled, left, observed, register, submission, volumes
from tests.methods.simulator import METHOD, PLAN

DILUTED = [{"water_ul": 150, "dye_ul": 50, "total_ul": 200}, {"water_ul": 100, "dye_ul": 100, "total_ul": 200}]


def coscientist(server, page):
    sign_in(page, server.lab.run("link")["sign_in_url"])
    with robot_mock.serving() as robot:
        config = simulator.configuration(server.lab.folder / "coscientist", robot.url)
        with bridged(server, METHOD, config) as cast:
            _run(cast, page, robot)
            assert cast.check_evidence() > 20
            assert robot.url not in str(cast.replies) + cast.planner.text("configuration")
            return cast


def _run(cast, page, robot):
    def grant(submitted):
        page.goto(f"{cast.server.url}/authorizations/{submitted['authorizationId']}")
        read = page.locator("main").inner_text()
        page.get_by_role("button", name="Grant").click()
        page.get_by_role("button", name="Revoke").wait_for()
        return read

    def refused(submitted, **changes):
        return cast.experiment.refused("submit_experiment", **submitted | changes)

    span = cast.documentation.search_device_docs(deviceId="ot2", query="writing a protocol to dilute dye")["spans"][0]
    code, plan = span["text"].split("```")[1].removeprefix("python\n"), register(cast, PLAN, span["artifactId"])
    named = {"planId": plan, "manualArtifactIds": [span["artifactId"]]}

    overfill = simulator.protocol("pipette.pick_up_tip()", 'pipette.aspirate(350, stock["A1"])')
    failed = cast.code.finish(cast.code.compile_protocol(code=overfill, deviceId="ot2", **named))
    (diagnostic,) = failed["receipt"]["result"]["diagnostics"]
    assert (failed["state"], diagnostic["code"]) == ("failed", "InvalidAspirateVolumeError")
    assert (diagnostic["line"], "350" in diagnostic["message"]) == (len(overfill.splitlines()), True)
    assert cast.planner.get_state()["authorizations"] == []

    simulated = compiled(cast, code, "ot2", plan)
    assert refused(simulated) == ("blocked", "authorization_pending")
    read = grant(simulated)
    for shown in (code.strip(), "aspirate at 2:A1 with left (volume_ul 150", PLAN["title"], "Simulation"):
        assert shown in read
    assert hashlib.sha256(code.encode()).hexdigest() in read

    on_robot = cast.code.finish(cast.code.compile_protocol(code=code, deviceId="bench", **named))["receipt"]
    robot.analyses[code] = cast.code.text(on_robot["stages"][0]["outputs"][0]["artifactId"])
    physical, allowed = submission(on_robot["result"], plan), {"authorizationId": simulated["authorizationId"]}
    assert refused(simulated, deviceId="bench") == ("failed", "device_mismatch")
    assert refused(physical, **allowed) == ("failed", "authorization_mismatch")
    assert robot.requests == []

    robot.cut["play"] = "after"
    assert "cannot be undone" in grant(physical)
    wet = cast.experiment.submit_experiment(**physical)  # it is polled while the simulator's part goes on

    one_byte = compiled(cast, code.replace("\n\n\n", "\n#\n", 1), "ot2", plan)
    why = cast.experiment.send("submit_experiment", **one_byte | allowed)["data"]
    assert (why["code"], why["differs"]) == ("authorization_mismatch", ["codeSha256"])
    hasty = compiled(
        cast, code.replace("    wells =", "    pipette.flow_rate.aspirate = 151\n    wells ="), "ot2", plan
    )
    assert "flow_rate_ul_s 151, and the device allows at most 150" in grant(hasty)
    assert refused(hasty) == ("failed", "parameter_out_of_range")

    job = cast.experiment.finish(cast.experiment.submit_experiment(**simulated))
    result = job["receipt"]["result"]
    assert (job["state"], result["mode"], result["physical"]) == ("succeeded", "simulation", False)
    assert [volumes(one) for one in result["samples"]] == DILUTED
    assert refused(simulated) == ("failed", "authorization_spent")
    assert left(cast, "ot2") == {"tips": 93, "water": 9750, "dye": 850}
    value = cast.planner.evaluate_objective(observationIds=[dry := observed(cast, job)], objectiveId="dye")
    assert (value["value"], value["uncertainty"], value["mode"]) == (10, None, "simulation")

    sample.eventually(lambda: "No answer" in (cast.experiment.get_job(jobId=wet["jobId"])["summary"] or ""), 120, 0.5)
    sample.eventually(lambda: robot.plays)
    robot.runs[0].work()
    robot.online = True
    job = cast.experiment.finish(wet)
    result = job["receipt"]["result"]
    assert (job["state"], result["mode"], result["disconnects"]) == ("succeeded", "physical", 1)
    assert [volumes(one) for one in result["samples"]] == DILUTED
    assert (robot.plays, [run.actions for run in robot.runs]) == (1, [["play"]])
    both = {"observationIds": [dry, observed(cast, job)], "objectiveId": "dye"}
    assert cast.planner.refused("evaluate_objective", **both) == ("failed", "devices_mixed")

    page.goto(cast.issued["url"])
    page.get_by_text("1 of 2 experiments ran on a robot.").wait_for()
    page.locator(".scatterlayer .point").nth(1).wait_for()
