"""The steps that Coscientist's actors take for every experiment."""

from apps.accounts.users import Caller
from apps.methods import authorizations
from apps.methods.arguments import GrantArguments


def register(cast, plan, evidence="configuration"):
    return cast.planner.register_experiment_plan(plan=plan, evidenceIds=[evidence])["planId"]


def source(cast, code, device, plan_id):
    """The arguments of compile_protocol."""
    manuals = cast.documentation.search_device_docs(deviceId=device, query="protocol")["manuals"]
    return {"code": code, "deviceId": device, "planId": plan_id, "manualArtifactIds": [manuals[0]["artifactId"]]}


def compiled(cast, code, device, plan_id):
    """The arguments of submit_experiment."""
    result = cast.code.result(cast.code.compile_protocol(**source(cast, code, device, plan_id)))
    return submission(result, plan_id)


def submission(result, plan_id):
    return {"planId": plan_id} | {name: result[name] for name in ("compiledArtifactId", "deviceId", "authorizationId")}


def granted(cast, submitted, uses=1):
    """As a person would, in this process."""
    asked = cast.scope.authorizations.get(pk=submitted["authorizationId"])
    authorizations.grant(Caller(cast.scope.created_by), asked, GrantArguments(uses=uses))
    return submitted


def observed(cast, job):
    given = {"jobReceiptId": job["receiptId"], "interpretation": {"summary": "As planned."}}
    return cast.experiment.record_observation(**given)["observationId"]


def left(cast, device):
    return cast.planner.get_state()["state"]["suppliesLeft"][device]


def volumes(sample):
    return {reading["name"]: reading["value"] for reading in sample["readings"]}
