from pydantic import Field

from apps import deadlines
from apps.api.calls import Call, Page
from apps.api.operations import runners as ops
from apps.errors import Invalid
from apps.projects import organise, selection
from apps.projects.models import Session
from apps.projects.storage import locations
from apps.runners import access, schemas, transport
from apps.runners.arguments import HostChanges, NewEnvironment, PackageChange, Sources
from apps.runners.conda import environments, revisions
from apps.runners.machines import catalog, sharing
from apps.runners.models import LOCAL, Environment, Host, Revision
from apps.runners.schemas import LOG_CHARACTERS, EnvironmentRecord, RevisionDetail, RevisionRecord, RunnerRecord
from apps.schemas import Document


class RunnerEntry(Document):
    name: str
    id: str
    workspace: str
    cpus: int
    gpus: list[schemas.GpuRecord]
    environments: list[str]


class RunnerList(Document):
    runners: list[RunnerEntry]
    unavailable: list[str] = Field(description="Why others that the Session has selected cannot be used now.")


class EnvironmentState(Document):
    state: str
    revision: int | None = None
    packages: str = ""
    log: str = ""
    message: str = ""


def list_runners(call: Call[ops.ListRunners]) -> Page[RunnerRecord]:
    return Page(schemas.every_runner(call.caller))


def list_session_runners(call: Call[ops.ListSessionRunners], session: Session) -> RunnerList:
    hosts = [host for host in selection.chosen(session) if access.may_use(call.caller, host)]
    names = {LOCAL: LOCAL} | {host.id: host.name for host in hosts if host.available}
    return RunnerList(
        runners=[_entry(session, runner, name) for runner, name in names.items()],
        unavailable=[transport.absence(host.id) for host in hosts if not host.available],
    )


def update_sharing(call: Call[ops.UpdateSharing], runner: str) -> schemas.SharingRecord:
    return schemas.SharingRecord.of(sharing.change(call.caller, runner, call.arguments))


def list_remote_hosts(call: Call[ops.ListRemoteHosts]) -> Page[RunnerRecord]:
    return Page(access.hosts(), schemas.describing(call.caller))


def register_remote_host(call: Call[ops.RegisterRemoteHost]) -> RunnerRecord:
    return RunnerRecord.of(call.caller, catalog.register(call.caller, call.arguments))


def get_remote_host(call: Call[ops.GetRemoteHost], host: Host) -> RunnerRecord:
    return RunnerRecord.of(call.caller, host)


def update_remote_host(call: Call[ops.UpdateRemoteHost], host: Host) -> RunnerRecord:
    catalog.change(call.caller, host, call.arguments)
    return RunnerRecord.of(call.caller, host)


def set_credentials(call: Call[ops.SetCredentials], host: Host) -> RunnerRecord:
    catalog.change(call.caller, host, HostChanges(), call.arguments)
    return RunnerRecord.of(call.caller, host)


def probe_remote_host(call: Call[ops.ProbeRemoteHost], host: Host) -> RunnerRecord:
    catalog.probe(call.caller, host)
    return RunnerRecord.of(call.caller, host)


def trust_host_key(call: Call[ops.TrustHostKey], host: Host) -> RunnerRecord:
    catalog.trust_host_key(call.caller, host, call.arguments.fingerprint)
    return RunnerRecord.of(call.caller, host)


def delete_remote_host(call: Call[ops.DeleteRemoteHost], host: Host) -> None:
    catalog.delete(call.caller, host)


def get_package_sources(call: Call[ops.GetPackageSources]) -> Sources:
    return environments.sources()


def set_package_sources(call: Call[ops.SetPackageSources]) -> Sources:
    environments.set_sources(call.caller, call.arguments)
    return environments.sources()


def list_environments(call: Call[ops.ListEnvironments], runner: str) -> Page[EnvironmentRecord]:
    return Page(access.listed_environments(runner), EnvironmentRecord.of)


def create_environment(call: Call[ops.CreateEnvironment], runner: str) -> EnvironmentRecord:
    return _reread(environments.create(call.caller, runner, call.arguments).environment)


def get_environment(call: Call[ops.GetEnvironment], runner: str, environment: Environment) -> EnvironmentRecord:
    return EnvironmentRecord.of(environment)


def install_packages(call: Call[ops.InstallPackages], runner: str, environment: Environment) -> EnvironmentRecord:
    environments.install(call.caller, environment, call.arguments)
    return _reread(environment)


def uninstall_packages(call: Call[ops.UninstallPackages], runner: str, environment: Environment) -> EnvironmentRecord:
    environments.uninstall(call.caller, environment, call.arguments)
    return _reread(environment)


def cancel_build(call: Call[ops.CancelBuild], runner: str, environment: Environment) -> EnvironmentRecord:
    environments.cancel(call.caller, environment)
    return _reread(environment)


def delete_environment(call: Call[ops.DeleteEnvironment], runner: str, environment: Environment) -> None:
    environments.delete(call.caller, environment)


def list_revisions(call: Call[ops.ListRevisions], runner: str, environment: Environment) -> Page[RevisionRecord]:
    return Page(environment.revisions.defer("packages"), RevisionRecord.from_row)


def get_revision(call: Call[ops.GetRevision], runner: str, _: Environment, revision: Revision) -> RevisionDetail:
    return RevisionDetail.of(revisions.wait_briefly(revision, call.wait_seconds) if call.wait_seconds else revision)


def manage_environment(call: Call[ops.ManageEnvironment], session: Session) -> EnvironmentState:
    caller, given = call.caller, call.arguments
    runner = selection.reach(caller, organise.session_for_work(caller, session.id), given.runner)
    if given.action == "create":
        new = NewEnvironment.parse(given.model_dump(include=set(NewEnvironment.model_fields), exclude_none=True))
        return _built(environments.create(caller, runner, new))
    environment = access.get_environment(runner, given.name)
    if given.action == "show":
        return _built(environment.revisions.all()[0])
    if given.action == "delete":
        environments.delete(caller, environment)
        return EnvironmentState(state="deleted")
    if given.language or given.version:
        raise Invalid("invalid_arguments", "language and version are only for create.")
    change = PackageChange.parse({"packages": given.packages, "manager": given.manager})
    act = environments.install if given.action == "install" else environments.uninstall
    return _built(act(caller, environment, change))


def _reread(environment: Environment) -> EnvironmentRecord:
    return EnvironmentRecord.of(access.get_environment(environment.runner, environment.id))


def _entry(session: Session, runner: str, name: str) -> RunnerEntry:
    machine = transport.machine(runner)
    return RunnerEntry(
        name=name,
        id=runner,
        workspace=locations.root(session, runner),
        cpus=machine["cpus"],
        gpus=[schemas.GpuRecord.model_validate(gpu) for gpu in machine["gpus"]],
        environments=[environment.name for environment in access.environments_on(runner).exclude(current=None)[:50]],
    )


def _built(revision: Revision) -> EnvironmentState:
    detail = RevisionDetail.of(revisions.wait_briefly(revision, deadlines.MAX_WAIT_SECONDS))
    messages = {"building": "Call show to wait for it.", "failed": "The revision before it, if any, is still in use."}
    return EnvironmentState(
        state=detail.state,
        revision=detail.number,
        packages=" ".join(f"{package.name}={package.version}" for package in detail.packages)[:LOG_CHARACTERS],
        log=detail.problem or ("" if detail.packages else detail.log[-600:]),
        message=messages.get(detail.state, ""),
    )
