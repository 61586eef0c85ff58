from apps.agents.arguments import StartArguments
from apps.api.calls import Call, Page
from apps.api.operations import platforms as ops
from apps.experiments.setup import acceptance, setups
from apps.experiments.setup.platform_status import PlatformRecord, every_platform


class Checked(PlatformRecord):
    works: bool


def list_platforms(call: Call[ops.ListPlatforms]) -> Page[PlatformRecord]:
    return Page(every_platform(call.caller))


def get_platform(call: Call[ops.GetPlatform], name: str) -> PlatformRecord:
    return PlatformRecord.of(call.caller, name)


def update_platform(call: Call[ops.UpdatePlatform], name: str) -> PlatformRecord:
    setups.change(call.caller, name, call.arguments, call.spell)
    return PlatformRecord.of(call.caller, name)


def check_platform(call: Call[ops.CheckPlatform], name: str) -> Checked:
    works, _ = setups.check(call.caller, name, call.arguments.runner)
    return Checked(**dict(PlatformRecord.of(call.caller, name)), works=works)


def accept_platform(call: Call[ops.AcceptPlatform], name: str) -> acceptance.AcceptanceReport:
    given = call.arguments
    where = {"runner": given.runner, "directory": given.directory, "session_id": given.session}
    task = StartArguments.parse({"title": f"Acceptance of {name}"[:200], **where}, call.spell)
    trial = acceptance.Acceptance(call.caller, name, given.options, task, given.minutes * 60)
    return trial.run(call.progress) if given.run else trial.plan()
