"""The forms of the Project and Session pages. The pages themselves are the dashboard's."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.accounts.users import caller_of, user_named
from apps.projects import access, organise, webhooks
from apps.projects.arguments import MemberArguments, ProjectArguments, SessionArguments, WebhookArguments
from apps.projects.models import Role
from apps.web.forms import label
from apps.web.pages import form_values, refusal_as_message, render_secret


@require_POST
def create_project(request: HttpRequest) -> HttpResponse:
    with refusal_as_message(request):
        return redirect(organise.create_project(caller_of(request), ProjectArguments.parse(form_values(request))))
    return redirect("overview")


@require_POST
def create_session(request: HttpRequest, project_id: str) -> HttpResponse:
    caller = caller_of(request)
    project = access.get_project(caller, project_id)
    with refusal_as_message(request):
        return redirect(organise.create_session(caller, project, SessionArguments.parse(form_values(request))))
    return redirect(project)


@require_POST
def set_member(request: HttpRequest, project_id: str) -> HttpResponse:
    caller = caller_of(request)
    project = access.get_project(caller, project_id, Role.OWNER)
    with refusal_as_message(request):
        if "remove" in request.POST:
            organise.set_role(caller, project, user_named(request.POST["remove"], active_only=False), None)
        else:
            member = MemberArguments.parse(form_values(request))
            organise.set_role(caller, project, user_named(member.user), Role(member.role))
    return redirect(project if access.may(caller, project, Role.VIEWER) else "overview")


@require_POST
def invite(request: HttpRequest, project_id: str) -> HttpResponse:
    caller = caller_of(request)
    project = access.get_project(caller, project_id, Role.OWNER)
    with refusal_as_message(request):
        member = MemberArguments.parse(form_values(request), label)
        context = {"project": project, "member": member, "link": organise.invite(caller, project, member)}
        return render_secret(request, "projects/invitation.html", context, project.get_absolute_url())
    return redirect(project)


@require_POST
def rename(request: HttpRequest, project_id: str) -> HttpResponse:
    caller = caller_of(request)
    project = access.get_project(caller, project_id, Role.OWNER)
    with refusal_as_message(request):
        organise.change_project(caller, project, ProjectArguments.parse(form_values(request), label))
    return redirect(project)


@require_POST
def set_webhook(request: HttpRequest, project_id: str) -> HttpResponse:
    caller = caller_of(request)
    project = access.get_project(caller, project_id, Role.OWNER)
    with refusal_as_message(request):
        if "remove" in request.POST:
            webhooks.remove_webhook(caller, project)
        else:
            webhook = webhooks.set_webhook(caller, project, WebhookArguments.parse(form_values(request)))
            context = {"project": project, "webhook": webhook}
            return render_secret(request, "projects/webhook_secret.html", context, project.get_absolute_url())
    return redirect(project)
