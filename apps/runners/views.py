"""The Machines page of the System settings, and its forms."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods

from apps.accounts.users import caller_of
from apps.runners import access, transport
from apps.runners.forms import HostForm, SharingForm
from apps.runners.machines import catalog, program, sharing
from apps.runners.models import Host, Sharing
from apps.runners.schemas import every_runner


@require_GET
def runners(request: HttpRequest) -> HttpResponse:
    return render(request, "runners/runners.html", {"runners": every_runner(caller_of(request))})


@never_cache
@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def new_host(request: HttpRequest) -> HttpResponse:
    access.require_human_staff(caller_of(request), catalog.ACTION)
    form = HostForm(request.POST or None, Host.Kind.DIRECT if request.GET.get("kind") == "direct" else Host.Kind.SSH)
    if form.is_valid():
        with form.showing_refusals():
            return redirect(catalog.register(caller_of(request), form.new()))
    return render(request, "runners/host.html", {"form": form}, status=400 if form.errors else 200)


@never_cache
@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def edit_host(request: HttpRequest, host_id: str) -> HttpResponse:
    access.require_human_staff(caller_of(request), catalog.ACTION)
    host = access.get_host(host_id)
    form, name = HostForm(request.POST or None, Host.Kind(host.kind), host), host.name
    if form.is_valid():
        with form.showing_refusals():
            catalog.change(caller_of(request), host, form.changes(), form.credentials())
            return redirect(host)
    context = {"form": form, "host_id": host.id, "name": name}
    return render(request, "runners/host.html", context, status=400 if form.errors else 200)


@require_http_methods(["GET", "POST"])
def edit_sharing(request: HttpRequest, runner: str) -> HttpResponse:
    caller = caller_of(request)
    access.require_human_staff(caller, sharing.ACTION)
    runner = access.usable_runner(caller, runner)
    form = SharingForm(request.POST if request.method == "POST" else None, Sharing.of(runner))
    if form.is_valid():
        with form.showing_refusals():
            sharing.change(caller, runner, form.changes())
            return redirect(f"{reverse('runners')}#{runner}")
    context = {"form": form, "name": transport.name_of(runner)}
    return render(request, "runners/sharing.html", context, status=400 if form.errors else 200)


@require_GET
def download_program(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="runner.pyz"'}
    return HttpResponse(program.zipapp(), content_type="application/octet-stream", headers=headers)
