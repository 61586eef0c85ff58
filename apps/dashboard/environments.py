"""Scientific environments, in the System settings: one Runner's environments, and the workspaces on it."""

from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods

from apps.accounts.users import Caller, caller_of
from apps.errors import Invalid, Refusal
from apps.projects import access as projects
from apps.projects.models import Role
from apps.projects.storage import locations
from apps.runners import access, transport
from apps.runners.arguments import NewEnvironment, PackageChange, Sources
from apps.runners.conda import environments
from apps.runners.models import LOCAL, Revision
from apps.runners.schemas import RevisionDetail
from apps.web.pages import form_values

REVISIONS_SHOWN = 10
WORKSPACES_SHOWN = 30


@require_http_methods(["GET", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    """The environments page. Its forms post back to it, so that a refused one keeps what was typed."""
    caller, status = caller_of(request), 200
    runner = access.usable_runner(caller, request.GET.get("runner") or LOCAL)
    if request.method == "POST":
        try:
            _act(request, caller, runner)
            return redirect(request.get_full_path())
        except Refusal as refusal:
            messages.error(request, refusal.message)
            status = refusal.http_status
    hosts = [host for host in access.hosts() if access.may_use(caller, host)]
    host = next((host for host in hosts if host.id == runner), None)
    tab = "workspaces" if request.GET.get("tab") == "workspaces" else "environments"
    context = {"hosts": hosts, "host": host, "runner": runner, "tab": tab, "typed": request.POST}
    context |= _workspaces(request, caller, runner) if tab == "workspaces" else _environments(caller, runner)
    return render(request, "runners/environments.html", context, status=status)


@require_GET
def revision(request: HttpRequest, revision_id: str) -> HttpResponse:
    """A revision's page. It stays after its environment is deleted, since Executions refer to it."""
    row = access.revision_by_id(caller_of(request), revision_id)
    return render(request, "runners/revision.html", {"revision": row, "log": RevisionDetail.of(row).log})


def _act(request: HttpRequest, caller: Caller, runner: str) -> None:
    given = form_values(request)
    action, subject = given.pop("action", ""), given.pop("subject", "")
    if action == "create":
        environments.create(caller, runner, NewEnvironment.parse(given))
    elif action == "sources":
        environments.set_sources(caller, Sources.parse(given))
        messages.success(request, "The package sources are saved. They hold for every Runner.")
    elif action == "delete-workspace":
        session = projects.get_session(caller, subject)
        locations.delete(caller, session, runner, confirmed="confirm" in given)
        messages.success(request, f"The workspace of “{session}” on {transport.name_of(runner)} is deleted.")
    elif action in ("install", "uninstall"):
        change = environments.install if action == "install" else environments.uninstall
        change(caller, access.get_environment(runner, subject), PackageChange.parse(given))
    elif action in ("cancel", "delete"):
        end = environments.cancel if action == "cancel" else environments.delete
        end(caller, access.get_environment(runner, subject))
    else:
        raise Invalid("invalid_arguments", "There is no such action.")


def _environments(caller: Caller, runner: str) -> dict[str, Any]:
    rows = access.listed_environments(runner)
    building = Revision.objects.filter(environment__in=rows, state=Revision.State.BUILDING)
    building = building.select_related("environment")
    return {
        "environments": [(row, row.revisions.all()[:REVISIONS_SHOWN], access.may_change(caller, row)) for row in rows],
        "building": [(row, RevisionDetail.of(row).log, access.may_change(caller, row.environment)) for row in building],
        "sources": environments.sources(),
    }


def _workspaces(request: HttpRequest, caller: Caller, runner: str) -> dict[str, Any]:
    shown = Paginator(locations.known_on(caller, runner), WORKSPACES_SHOWN).get_page(request.GET.get("page"))
    editable = {project.id for project in {row.project for row in shown} if projects.may(caller, project, Role.EDITOR)}
    return {"page": shown, "workspaces": [locations.describe(row, runner) for row in shown], "editable": editable}
