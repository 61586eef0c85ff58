"""What the entry points say of machines and environments."""

import contextlib
from collections.abc import Callable
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from apps.accounts import vault
from apps.accounts.users import Caller
from apps.errors import Unavailable
from apps.runners import access, transport
from apps.runners.daemon.signing import WINDOW_SECONDS
from apps.runners.daemon.wire import Machine
from apps.runners.models import LOCAL, Environment, Execution, Host, Revision, Sharing
from apps.runners.running import isolation, logs
from apps.schemas import Document
from apps.version import __version__

LOG_CHARACTERS = 4000


class GpuRecord(Document):
    index: int
    name: str
    memory_bytes: int | None


class MachineRecord(Document):
    platform: str
    architecture: str
    cpus: int
    memory_bytes: int
    gpus: list[GpuRecord]
    disk_free_bytes: int
    disk_bytes: int
    data_dir: str
    sandbox_problem: str = Field(description="Why commands are not sandboxed there. Empty when they are.")

    @classmethod
    def of(cls, facts: Machine) -> Self:
        return cls.model_validate({**facts, "sandbox_problem": isolation.problem_with(facts)})


class SharingRecord(Document):
    read_only_folders: list[str] = Field([], description="Which every Project's work there may read.")
    allow_unsandboxed: bool = Field(False, description="With no sandbox, all users may run code, and not only staff.")

    @classmethod
    def of(cls, sharing: Sharing) -> Self:
        return cls(read_only_folders=list(sharing.read_only_folders), allow_unsandboxed=sharing.allow_unsandboxed)


class EndpointRecord(Document):
    protocol: str
    host: str
    port: int


class OfferedKey(Document):
    place: str
    type: str
    fingerprint: str


class LogLine(Document):
    at: datetime
    text: str


class RunnerRecord(Document):
    """Of a machine that the caller may not use, it gives little more than the name."""

    id: str
    name: str
    connection_kind: Literal["local", "ssh", "direct"]
    state: str
    available: bool
    may_use: bool = True
    restricted: bool = False
    problem: str = ""
    machine: MachineRecord | None = Field(None, description="As its last good probe found it.")
    sharing: SharingRecord = SharingRecord()
    version: str = ""
    clock_offset_ms: int | None = Field(None, description="Its clock less ours.")
    warnings: list[str] = []
    provisioner_problem: str = Field("", description="Why it has no micromamba, and so cannot build environments.")
    probed_at: datetime | None = None
    endpoint: EndpointRecord | None = None
    username: str = ""
    proxy_jump: str = ""
    python: str = ""
    data_dir: str = ""
    credentials: list[str] = Field([], description="Which are stored.")
    allowed_users: list[str] = []
    offered_host_key: OfferedKey | None = None
    log: list[LogLine] = []

    @classmethod
    def local(cls) -> Self:
        record = cls(
            id=LOCAL, name=LOCAL, connection_kind="local", state="connected", available=True, version=__version__
        )
        record.sharing = SharingRecord.of(Sharing.of(LOCAL))
        try:
            record.machine = MachineRecord.of(transport.connect(LOCAL).probe())
        except Unavailable as refusal:
            record.state, record.available, record.problem = Host.State.UNUSABLE, False, refusal.message
        return record

    @classmethod
    def of(cls, caller: Caller, host: Host, sharing: Sharing | None = None) -> Self:
        known = {name: getattr(host, name) for name in ("id", "name", "state", "available", "restricted")}
        known["connection_kind"] = host.kind
        if not access.may_use(caller, host):
            return cls(**known, may_use=False)
        same = ("problem", "version", "clock_offset_ms", "provisioner_problem", "probed_at")
        connection = ("username", "proxy_jump", "python", "data_dir")
        return cls(
            **known,
            **{name: getattr(host, name) for name in (*same, *connection)},
            machine=host.facts and MachineRecord.of(host.facts),
            sharing=SharingRecord.of(sharing or Sharing.of(host.id)),
            warnings=_warnings(host),
            endpoint=EndpointRecord(protocol=host.protocol, host=host.address, port=host.port),
            credentials=_credentials(host),
            allowed_users=sorted(user.username for user in host.allowed_users.all()),
            offered_host_key=host.offered_key,
            log=[LogLine(at=at, text=text) for at, text in host.log],
        )


class Runners(Document):
    runners: list[RunnerRecord]

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(runners=[RunnerRecord.local(), *map(describing(caller), access.hosts())])


class PackageRecord(Document):
    name: str
    version: str
    manager: Literal["conda", "pip"]
    source: str = Field(description="What installs exactly this again.")


class RevisionRecord(Document):
    id: str
    environment_id: str
    number: int
    action: Revision.Action
    asked: list[str]
    state: str = Field(description="building, ready or failed.")
    problem: str
    prefix: str
    on_disk: bool
    created_at: datetime

    @classmethod
    def of(cls, revision: Revision) -> Self:
        return cls.model_validate(revision, from_attributes=True)


class RevisionDetail(RevisionRecord):
    packages: list[PackageRecord]
    log: str = Field("", description="The end of what its build has printed, or what that waits for.")

    @classmethod
    def of(cls, revision: Revision) -> Self:
        record = super().of(revision)
        build = Execution.objects.defer("block").get(pk=revision.id)
        record.log = build.waiting_for or logs.tail_if_reachable(build, LOG_CHARACTERS)
        return record


class EnvironmentRecord(Document):
    id: str
    runner_id: str
    name: str
    language: Environment.Language
    state: str = Field(description="Of its latest revision, or lost after a restore. A failure leaves the current one.")
    current_revision: RevisionRecord | None
    latest_revision: RevisionRecord
    created_by: str

    @classmethod
    def of(cls, environment: Environment) -> Self:
        latest = RevisionRecord.of(environment.revisions.all()[0])
        return cls(
            id=environment.id,
            runner_id=environment.runner,
            name=environment.name,
            language=Environment.Language(environment.language),
            state="lost" if latest.state == Revision.State.READY and not latest.on_disk else latest.state,
            current_revision=environment.current and RevisionRecord.of(environment.current),
            latest_revision=latest,
            created_by=environment.created_by.username,
        )


def describing(caller: Caller) -> Callable[[Host], RunnerRecord]:
    """A function that describes each machine of a list, with no query for each."""
    shared = Sharing.objects.in_bulk()
    return lambda host: RunnerRecord.of(caller, host, shared.get(host.id, Sharing()))


def _warnings(host: Host) -> list[str]:
    offset = (host.clock_offset_ms or 0) / 1000
    if abs(offset) <= WINDOW_SECONDS:
        return []
    return [
        f"Its clock is {abs(offset):.0f} s {'ahead of' if offset > 0 else 'behind'} ours. The times that we record are "
        "corrected, but those in its logs and files are not. Turn on NTP there."
    ]


def _credentials(host: Host) -> list[str]:
    with contextlib.suppress(Unavailable):
        names = set(vault.unseal(host.sealed_secrets))
        return sorted(names - {"token"} if host.kind == Host.Kind.SSH else names & {"token"})
    return []
