"""Machines, and their managed environments."""

from typing import Literal

from pydantic import Field

from apps.api.declare import operation
from apps.runners import arguments
from apps.schemas import Arguments, Line

ENVIRONMENT = "runners/<runner>/environments/<environment>"


@operation("GET runners", role="user", command="runner list")
class ListRunners(Arguments):
    """The server's own machine, which is called `local`, and the catalog."""


@operation(tool="runners/runner_list", subject="session_or_task", read_only=True, role="editor")
class ListSessionRunners(Arguments):
    """The machines on which this Session can run work now, each with its managed environments."""


@operation("PATCH runners/<runner>/sharing", role="staff", administers=True)
class UpdateSharing(arguments.SharingChanges):
    """Say what a machine opens to every Project. What is left out stays as it is."""


@operation("GET remote-hosts", role="user")
class ListRemoteHosts(Arguments):
    """The catalog of remote machines."""


@operation("POST remote-hosts", role="staff", status=201)
class RegisterRemoteHost(arguments.NewHost):
    """Put a machine in the catalog, and connect. Its `state` says how that went."""


@operation("GET remote-hosts/<host>", role="user", command="runner show HOST")
class GetRemoteHost(Arguments):
    """How a machine stands."""


@operation("PATCH remote-hosts/<host>", role="staff")
class UpdateRemoteHost(arguments.HostChanges):
    """Change how a machine is reached, or who may use it. What is left out stays as it is."""


@operation("PUT remote-hosts/<host>/credentials", role="staff")
class SetCredentials(arguments.Credentials):
    """Replace a machine's credentials. Those that are left out stay as they are, and null removes one."""


@operation("POST remote-hosts/<host>/probe", role="staff", page=True, command="runner probe HOST")
class ProbeRemoteHost(Arguments):
    """Connect afresh.

    REST: 409 for a host key that is not trusted, and 503 for any other failure.
    """


@operation("POST remote-hosts/<host>/trust-host-key", role="staff", page=True, command="runner trust HOST FINGERPRINT")
class TrustHostKey(Arguments):
    """Accept the host key that a machine offers. Check its fingerprint there: ssh-keygen -lf /etc/ssh/KEY.pub."""

    fingerprint: Line


@operation("DELETE remote-hosts/<host>", role="staff", status=204, command="runner remove HOST", page=True)
class DeleteRemoteHost(Arguments):
    """Take a machine out of the catalog. Nothing on it is deleted."""


@operation("GET package-sources", role="user")
class GetPackageSources(Arguments):
    """Where packages come from, on every Runner."""


@operation("PUT package-sources", role="staff")
class SetPackageSources(arguments.Sources):
    """Say where packages come from, on every Runner."""


@operation("GET runners/<runner>/environments", role="user", command="environment list")
class ListEnvironments(Arguments):
    """The managed environments of one Runner."""


@operation("POST runners/<runner>/environments", role="user", status=202, command="environment create NAME PACKAGES")
class CreateEnvironment(arguments.NewEnvironment):
    """Build a Python or R environment."""


@operation(f"GET {ENVIRONMENT}", role="user")
class GetEnvironment(Arguments):
    """An environment, with its current and its latest revision."""


@operation(f"POST {ENVIRONMENT}/install", role="user", status=202, command="environment install ENVIRONMENT PACKAGES")
class InstallPackages(arguments.PackageChange):
    """Add or upgrade packages, as a new revision. For the environment's maker, and staff."""


@operation(
    f"POST {ENVIRONMENT}/uninstall", role="user", status=202, command="environment uninstall ENVIRONMENT PACKAGES"
)
class UninstallPackages(arguments.PackageChange):
    """Remove packages, as a new revision. For the environment's maker, and staff."""


@operation(f"POST {ENVIRONMENT}/cancel", role="user", status=202, command="environment cancel ENVIRONMENT")
class CancelBuild(Arguments):
    """Stop its build. For the environment's maker, and staff."""


@operation(f"DELETE {ENVIRONMENT}", role="user", status=204, command="environment delete ENVIRONMENT")
class DeleteEnvironment(Arguments):
    """Remove it from its machine. The record of its revisions stays. For the environment's maker, and staff."""


@operation(f"GET {ENVIRONMENT}/revisions", role="user")
class ListRevisions(Arguments):
    """Its revisions, newest first."""


@operation(f"GET {ENVIRONMENT}/revisions/<number>", role="user", waits=0)
class GetRevision(Arguments):
    """A revision, with its exact packages and its build's log so far."""


@operation(tool="runners/manage_environment", subject="session_or_task", destructive=True)
class ManageEnvironment(Arguments):
    """A Python or R environment on one Runner. Each change is a new revision. A call waits up to 20 s."""

    action: Literal["show", "create", "install", "uninstall", "delete"]
    runner: Line
    name: Line
    packages: list[Line] = []
    manager: Literal["conda", "pip"] | None = None
    language: Literal["python", "r"] | None = Field(None, description="To create. By default, python.")
    version: Line | None = Field(None, description="To create: of Python or R.")
